"""Named pieces of bytes, in a folder. All that a model store needs of its storage."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.place import Place
from pca_ops.connectors.files.staging import put
from pca_ops.errors import ModelError, StorageError
from pca_ops.result import PublicLocation
from pca_ops.spec.locations import PathLocation


class Shelf(Protocol):
    """Every write is atomic. Its `str` names it in messages."""

    def names(self, folder: str) -> list[str]:
        """The names that follow `folder/` in the keys."""

    def get(self, key: str) -> bytes: ...

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        """Without `overwrite`, exactly one of any racing writers gets True."""

    def delete(self, key: str) -> None: ...

    def has_table(self, kind: str, version: int) -> bool: ...

    def put_table(self, kind: str, version: int, rows: pa.RecordBatch) -> None: ...

    def table_location(self, kind: str, version: int) -> PublicLocation:
        """In a form that `source` accepts."""


class FolderShelf:
    def __init__(self, place: Place, location: PathLocation) -> None:
        self.place, self._location = place, location
        if place.fs.isfile(place.path):
            raise ModelError(f"The model location {place} is a file. Name the folder that holds the model's versions.")

    def __str__(self) -> str:
        return str(self.place)

    def names(self, folder: str) -> list[str]:
        path = (self.place / folder).path
        try:
            found = os.listdir(path) if self.place.is_local else self.place.fs.ls(path, detail=False)
        except FileNotFoundError:
            return []
        return [name.rpartition("/")[2] for name in found]

    def get(self, key: str) -> bytes:
        return bytes(self.place.fs.cat_file((self.place / key).path))

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        try:
            # All are staged under one name, so that the files that complete a version also remove what it left.
            return put(self.place / key, self.place / "versions", content, overwrite)
        except OSError as error:
            raise StorageError(f"Cannot write to the model store {self}: {error}") from None

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self.place.fs.rm_file((self.place / key).path)

    def has_table(self, kind: str, version: int) -> bool:
        return bool(self.place.fs.exists((self.place / _table_key(kind, version)).path))

    def put_table(self, kind: str, version: int, rows: pa.RecordBatch) -> None:
        content = io.BytesIO()
        pq.write_table(pa.Table.from_batches([rows]), content, use_dictionary=rows.schema.names[:3])
        self.put(_table_key(kind, version), content.getvalue(), overwrite=True)

    def table_location(self, kind: str, version: int) -> PublicLocation:
        return self._location.public(path=f"{str(self._location.path).rstrip('/')}/{_table_key(kind, version)}")


def _table_key(kind: str, version: int) -> str:
    return f"{kind}/{version:06}.parquet"
