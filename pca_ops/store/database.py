"""A blob store in a database, for workers that share no disk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.databases import Connect, writable
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.table import Table
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import repeated
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.result import PublicLocation
from pca_ops.spec.locations import StoreLocation

_FILES = TableName(None, "pca_model_files")
_FILE_SCHEMA = pa.schema({"model": pa.string(), "path": pa.string(), "part": pa.int64(), "content": pa.binary()})
_PART_BYTES = 1_000_000  # MySQL limits the size of a statement.


class DatabaseBlobStore:
    """A model's files as rows of one table, and its variances and loadings as rows of two more."""

    def __init__(self, connect: Connect, location: StoreLocation) -> None:
        self._connect, self._location, self._model = connect, location, str(location.name)

    def __str__(self) -> str:
        return str(self._location)

    def names(self, folder: str) -> list[str]:
        paths = self._select(["path"], _FILES, {"part": 0})
        return [path.removeprefix(f"{folder}/") for (path,) in paths if path.startswith(f"{folder}/")]

    def get(self, key: str) -> bytes:
        if not (parts := self._select(["part", "content"], _FILES, {"path": key})):
            raise FileNotFoundError(key)
        return b"".join(content for _, content in sorted(parts))

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        starts = range(0, max(len(content), 1), _PART_BYTES)
        parts = ([[self._model], [key], [n], [content[at : at + _PART_BYTES]]] for n, at in enumerate(starts))
        with self._changing(_FILES, _FILE_SCHEMA, {"path": key}) as (table, where):
            if not overwrite and table.has_rows(where):
                return False
            table.replace(where, _FILE_SCHEMA, (pa.record_batch(part, schema=_FILE_SCHEMA) for part in parts))
        return True

    def delete(self, key: str) -> None:
        with self._changing(_FILES, _FILE_SCHEMA, {"path": key}) as (table, where):
            table.delete(where)

    def has_table(self, kind: str, version: int) -> bool:
        return bool(self._select(["component"], _table(kind), {VERSION_COLUMN: version}, limit=1))

    def put_table(self, kind: str, version: int, rows: pa.RecordBatch) -> None:
        rows = rows.add_column(0, "model", repeated(self._model, rows.num_rows))
        with self._changing(_table(kind), rows.schema, {VERSION_COLUMN: version}) as (table, where):
            table.replace(where, rows.schema, [rows])

    def table_location(self, kind: str, version: int) -> PublicLocation:
        sql = f"SELECT * FROM {_table(kind)} WHERE model = :model AND {VERSION_COLUMN} = :version"
        return self._location.public(name=None, sql=sql, parameters={"model": self._model, "version": version})

    def _select(self, what: list[str], name: TableName, values: dict[str, Any], limit: int | None = None) -> list[Any]:
        with closing(writable(self._connect())) as dialect:
            table = Table(dialect, name)
            if not table.columns:
                return []
            return table.values(what, table.matching({"model": self._model, **values}), limit)

    @contextmanager
    def _changing(self, name: TableName, schema: pa.Schema, values: dict[str, Any]) -> Iterator[tuple[Table, Sql]]:
        """A transaction on a table, which is created if need be, and the condition for this model's rows in it."""
        scope = {"model": self._model, **values}
        with closing(writable(self._connect())) as dialect, dialect.transaction(name):
            table = Table(dialect, name)
            table.create(schema, indexed=scope)
            yield table, table.matching(scope)


def _table(kind: str) -> TableName:
    return TableName(None, f"pca_model_{kind}")
