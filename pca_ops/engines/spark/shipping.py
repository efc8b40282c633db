"""What travels to executors: this package's code, and work that holds file systems."""

from __future__ import annotations

import atexit
import hashlib
import io
import pickle
import shutil
import tempfile
import zipfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

from fsspec import AbstractFileSystem
from fsspec.asyn import sync
from pyspark.cloudpickle import Pickler

from pca_ops.control import Control
from pca_ops.spec.secrets import secret_values

_PACKAGE = Path(__file__).parents[2]
_SHIPPED = ("connectors", "data", "engines", "fitting", "linalg", "model", "spec")


@cache
def code_archive() -> str:
    """A zip that lasts as long as the process, since an executor that joins later fetches it from the driver."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        patterns = ["*.py", *(f"{package}/**/*.py" for package in _SHIPPED)]
        for file in sorted(file for pattern in patterns for file in _PACKAGE.glob(pattern)):
            entry = zipfile.ZipInfo(file.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    folder = tempfile.mkdtemp(prefix="pca-spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, f"pca_ops-{hashlib.sha256(content.getvalue()).hexdigest()[:16]}.zip")
    path.write_bytes(content.getvalue())
    return str(path)


@dataclass(frozen=True)
class Pickled[T]:
    """A pickled value. Credentials travel only in here: Spark shows settings and plans, but not a task's bytes."""

    content: bytes = field(repr=False)
    secrets: list[str] = field(repr=False)

    @classmethod
    def of(cls, value: T) -> Self:
        content = io.BytesIO()
        pickler = _Pickler(content)
        pickler.dump(value)  # type: ignore[no-untyped-call]
        return cls(content.getvalue(), pickler.secrets)

    def open(self) -> T:
        return cast(T, pickle.loads(self.content))

    def scrub(self, text: str) -> str:
        control = Control()
        control.hide(*self.secrets)
        return control.scrub(text)


class _Pickler(Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self.secrets: list[str] = []

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, AbstractFileSystem):
            return super().reducer_override(value)  # type: ignore[no-untyped-call]
        options = _plain_options(value)
        self.secrets += secret_values(options)
        return _filesystem, (type(value), value.storage_args, options)


def _plain_options(fs: AbstractFileSystem) -> dict[str, Any]:
    """Airflow opens S3 with a live AWS session, which cannot travel. Its current keys go instead."""
    options = dict(fs.storage_options)
    if not hasattr(options.get("session"), "get_credentials"):
        return options
    session = options.pop("session")
    if region := session.get_config_variable("region"):
        options["client_kwargs"] = {"region_name": region, **(options.get("client_kwargs") or {})}
    if credentials := sync(fs.loop, session.get_credentials):
        frozen = sync(fs.loop, credentials.get_frozen_credentials)
        options |= {"key": frozen.access_key, "secret": frozen.secret_key, "token": frozen.token}
    return options


def _filesystem(kind: type[AbstractFileSystem], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    fs = kind(*arguments, **options)
    fs.dircache.use_listings_cache = False  # A Python worker outlives the run.
    return fs
