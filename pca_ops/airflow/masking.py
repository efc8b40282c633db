"""Tell Airflow of the secrets in an operator's options, so that it masks them in logs and rendered fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from airflow.sdk.log import mask_secret

from pca_ops.control import spellings
from pca_ops.spec.base import from_text
from pca_ops.spec.secrets import catalog_secrets, secret_values, url_secrets

_LOGIN = re.compile(r"://([^:/]*:.*)@", re.DOTALL)
_SPARK_TOKEN = re.compile(r";token=([^;]+)")


def mask_options(values: Iterable[Any]) -> None:
    for secret in {found for value in values for found in _secrets(value)}:
        for spelling in spellings(secret):
            mask_secret(spelling)


def _secrets(value: Any) -> Iterator[str]:
    """Options are not validated yet, and a wrong one is shown as readily as a right one."""
    if isinstance(value, str):
        yield from url_secrets(value)
        # Airflow does not mask a short password, nor the word "airflow", but does mask either with its user name.
        yield from _LOGIN.findall(value)
        yield from _SPARK_TOKEN.findall(value)
        value = from_text(value)
    if isinstance(value, Mapping):
        settings = {str(name): entry for name, entry in value.items() if name != "parameters"}
        for secret in secret_values({name: entry for name, entry in settings.items() if name != "catalog"}):
            yield from (secret, repr(secret)[1:-1])  # A mapping that was rendered as text holds it escaped.
        for name, entry in settings.items():
            if name == "catalog" and isinstance(entry, Mapping):
                yield from catalog_secrets({str(key): setting for key, setting in entry.items()})
                yield from _secrets(entry.get("uri"))
            elif name != "sql":
                yield from _secrets(entry)
