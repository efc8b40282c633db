"""A blob store in a database, for workers that share no disk."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.databases import Connect, writable
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.table import Table
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import repeated
from pca_ops.data.groups import group_columns
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.version import Version
from pca_ops.result import PublicLocation
from pca_ops.spec.locations import StoreLocation

_FILES = TableName(None, "pca_model_files")
_FILE_SCHEMA = pa.schema({"model": pa.string(), "path": pa.string(), "part": pa.int64(), "content": pa.binary()})
_GROUPS_OWNER = "pca_model"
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

    def has_table(self, kind: str, version: Version) -> bool:
        return bool(self._select(["component"], _table(kind, version), {VERSION_COLUMN: version.number}, limit=1))

    def put_table(self, kind: str, version: Version, rows: pa.Table) -> None:
        owner = _owner_column(version)
        schema = rows.schema.insert(0, pa.field(owner, pa.string()))
        batches = (batch.add_column(0, owner, repeated(self._model, batch.num_rows)) for batch in rows.to_batches())
        with self._changing(_table(kind, version), schema, {VERSION_COLUMN: version.number}) as (table, where):
            table.replace(where, schema, batches)

    def delete_table(self, kind: str, number: int, version: Version | None) -> None:
        name = _table(kind, version)
        with closing(writable(self._connect())) as dialect, dialect.transaction(name):
            table = Table(dialect, name)
            if table.columns:
                table.delete(table.matching(self._scope(table.columns, {VERSION_COLUMN: number})))

    def table_location(self, kind: str, version: Version) -> PublicLocation:
        condition = f"{_owner_column(version)} = :model AND {VERSION_COLUMN} = :version"
        sql, parameters = f"SELECT * FROM {_table(kind, version)} WHERE {condition}", {"version": version.number}
        return self._location.public(name=None, sql=sql, parameters={"model": self._model, **parameters})

    def _select(self, what: list[str], name: TableName, values: dict[str, Any], limit: int | None = None) -> list[Any]:
        with closing(writable(self._connect())) as dialect:
            table = Table(dialect, name)
            if not table.columns:
                return []
            return table.values(what, table.matching(self._scope(table.columns, values)), limit)

    def _scope(self, columns: Collection[str], values: dict[str, Any]) -> dict[str, Any]:
        return {_GROUPS_OWNER if _GROUPS_OWNER in columns else "model": self._model, **values}

    @contextmanager
    def _changing(self, name: TableName, schema: pa.Schema, values: dict[str, Any]) -> Iterator[tuple[Table, Sql]]:
        """A transaction on a table, which is created if need be, and the condition for this model's rows in it."""
        scope = self._scope(schema.names, values)
        with closing(writable(self._connect())) as dialect, dialect.transaction(name):
            table = Table(dialect, name)
            table.create(schema, indexed=scope)
            yield table, table.matching(scope)


def _table(kind: str, version: Version | None) -> TableName:
    """Models share their tables with those that have the same group columns, of the same types."""
    if not version or not isinstance(model := version.projection, GroupedProjection):
        return TableName(None, f"pca_model_{kind}")
    types = [str(column.type) for column in group_columns(model.grouping, model.groups.labels)]
    digest = hashlib.sha256(json.dumps([model.grouping.columns, types]).encode()).hexdigest()[:8]
    return TableName(None, f"pca_model_{kind}_{digest}")


def _owner_column(version: Version) -> str:
    """The column that names a row's model. A group's column may well be called `model` itself."""
    return _GROUPS_OWNER if isinstance(version.projection, GroupedProjection) else "model"
