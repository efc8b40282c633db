"""Finding the secrets in URLs and in mappings of settings, to hide them or to leave them out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

_LOGIN = re.compile(r"(?<=://)([^:/]*):(.*)@(?=[^@]*$)", re.DOTALL)
_QUERY_START = re.compile(r"\?(?=[\w.-]+=)")
_HOST_AND_PATH = re.compile(r"[^:]*://(\[[^]]*]|[^:/]*)(:\d*)?(/.*)?", re.DOTALL)
_SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|key$|sig|credential|odbc_connect|connection.string|authorization", re.IGNORECASE
)
_PUBLIC_SETTINGS = {"endpoint_url", "region_name", "anon", "account_name", "project", "client_kwargs"}
_HARMLESS_CATALOG_SETTING = re.compile(r"enabled$|signing-|signer|Access-Delegation|Content-Type", re.IGNORECASE)
_PUBLIC_CATALOG_SETTINGS = {"name", "type", "uri", "warehouse", "s3.endpoint", "s3.region", "glue.id", "glue.region"}


def split_query(url: str) -> tuple[str, str]:
    """A URL's address and its query. A password may hold a ? and a query an @, so neither alone tells them apart."""
    for start in _QUERY_START.finditer(url):
        address = url[: start.start()]
        if "@" in address or "@" not in url or _HOST_AND_PATH.fullmatch(address):
            return address, url[start.end() :]
    return url, ""


def url_secrets(url: str) -> Iterator[str]:
    """The password and the secret query values of a URL."""
    address, query = split_query(url)
    if login := _LOGIN.search(address):
        yield from (login[2], unquote(login[2]))
    yield from secret_values(dict(parse_qsl(query)))


def without_secrets(url: str) -> str:
    """The URL, less its password and its secret query values."""
    address, query = split_query(url)
    address = _LOGIN.sub(r"\1@", address)
    pairs = parse_qsl(query)
    kept = [(name, value) for name, value in pairs if not _SECRET_NAME.search(name)]
    if kept != pairs:
        query = urlencode(kept)
    return f"{address}?{query}" if query else address


def secret_values(settings: Mapping[str, Any]) -> Iterator[str]:
    """The texts, at any depth, whose names say that they are secret."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from secret_values(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Only the storage options that are known to hold no secret."""
    return {
        name: public_settings(value) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if name in _PUBLIC_SETTINGS
    }


def catalog_secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    """The secrets among an Iceberg catalog's settings."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from catalog_secrets(value)
        elif isinstance(value, str) and not _HARMLESS_CATALOG_SETTING.search(name):
            yield from url_secrets(value)
            if _SECRET_NAME.search(name) or name.startswith("header."):
                yield value
                yield re.split(r"[: ]", value, maxsplit=1)[-1]  # as in 'client:secret' and 'Bearer token'


def public_catalog(settings: Mapping[str, Any]) -> dict[str, str]:
    """Only the settings of an Iceberg catalog that are known to hold no secret."""
    return {name: without_secrets(str(value)) for name, value in settings.items() if name in _PUBLIC_CATALOG_SETTINGS}
