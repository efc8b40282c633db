"""Named pieces of bytes, in a folder. All that a model store needs of its storage."""

from __future__ import annotations

import io
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.failures import translating
from pca_ops.connectors.files.kinds import open_storage
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Promise, Storage
from pca_ops.errors import ModelError
from pca_ops.model.version import Version
from pca_ops.result import PublicLocation
from pca_ops.spec.locations import PathLocation


class BlobStore(Protocol):
    """Every write is atomic. Its `str` names it in messages."""

    def names(self, folder: str) -> list[str]:
        """The names that follow `folder/` in the keys."""

    def get(self, key: str) -> bytes:
        """Raises FileNotFoundError if there is no such key."""

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        """Without `overwrite`, exactly one of any racing writers gets True."""

    def delete(self, key: str) -> None: ...

    def has_table(self, kind: str, version: Version) -> bool: ...

    def put_table(self, kind: str, version: Version, rows: pa.Table) -> None: ...

    def delete_table(self, kind: str, number: int, version: Version | None) -> None:
        """`version` is None where its file cannot be read."""

    def table_location(self, kind: str, version: Version) -> PublicLocation:
        """In a form that `source` accepts."""


class FolderBlobStore:
    """A model's folder, on a disk or an object store. One that cannot be written to safely can still be read."""

    def __init__(self, folder: StoragePath, location: PathLocation) -> None:
        self._folder, self._location = folder, location
        with self._reading():
            details = folder.details()
        if details and details["type"] != "directory":
            raise ModelError(f"The model location {folder} is a file. Name the folder that holds the model's versions.")

    def __str__(self) -> str:
        return str(self._folder)

    def names(self, folder: str) -> list[str]:
        with self._reading():
            return (self._folder / folder).names()

    def get(self, key: str) -> bytes:
        with self._reading(), suppress(FileNotFoundError):
            return bytes(self._folder.fs.cat_file((self._folder / key).path))
        raise FileNotFoundError(key)

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        with self._writing():
            return self._storage.put(self._folder / key, content, overwrite)

    def delete(self, key: str) -> None:
        with self._writing():
            (self._folder / key).remove()

    def has_table(self, kind: str, version: Version) -> bool:
        with self._reading():
            return (self._folder / _table_key(kind, version.number)).details() is not None

    def put_table(self, kind: str, version: Version, rows: pa.Table) -> None:
        content = io.BytesIO()
        repeating = [field.name for field in rows.schema if not pa.types.is_floating(field.type)]
        pq.write_table(rows, content, use_dictionary=repeating)
        self.put(_table_key(kind, version.number), content.getvalue(), overwrite=True)

    def delete_table(self, kind: str, number: int, version: Version | None) -> None:
        self.delete(_table_key(kind, number))

    def table_location(self, kind: str, version: Version) -> PublicLocation:
        return self._location.public(path=f"{str(self._location.path).rstrip('/')}/{_table_key(kind, version.number)}")

    @cached_property
    def _storage(self) -> Storage:
        needs = {Promise.ATOMIC_PUBLISH, Promise.CREATE_IF_ABSENT}
        return open_storage(self._folder, is_file=False, needs=needs, refusal=ModelError)

    def _reading(self) -> AbstractContextManager[None]:
        return translating(self._folder, f"Cannot read the model store {self}", ModelError)

    def _writing(self) -> AbstractContextManager[None]:
        return translating(self._folder, f"Cannot write to the model store {self}", ModelError)


def _table_key(kind: str, number: int) -> str:
    return f"{kind}/{number:06}.parquet"
