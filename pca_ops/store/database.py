"""A shelf in a database, for workers that share no disk."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.session import Session, Where
from pca_ops.connectors.sql.sink import Connect
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import repeated
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.result import PublicLocation
from pca_ops.spec.locations import StoreLocation

_FILES = TableName(None, "pca_model_files")
_FILE_SCHEMA = pa.schema({"model": pa.string(), "path": pa.string(), "part": pa.int64(), "content": pa.binary()})
_PART_BYTES = 1_000_000  # MySQL limits the size of a statement.


class DatabaseShelf:
    def __init__(self, connect: Connect, location: StoreLocation) -> None:
        self._connect, self._location, self._model = connect, location, str(location.name)

    def __str__(self) -> str:
        return str(self._location)

    def names(self, folder: str) -> list[str]:
        paths = self._select("path", _FILES, {"part": 0})
        return [path.removeprefix(f"{folder}/") for (path,) in paths if path.startswith(f"{folder}/")]

    def get(self, key: str) -> bytes:
        if not (parts := self._select("part, content", _FILES, {"path": key})):
            raise FileNotFoundError(key)
        return b"".join(content for _, content in sorted(parts))

    def put(self, key: str, content: bytes, overwrite: bool) -> bool:
        starts = range(0, max(len(content), 1), _PART_BYTES)
        parts = ([[self._model], [key], [n], [content[at : at + _PART_BYTES]]] for n, at in enumerate(starts))
        with self._changing(_FILES, _FILE_SCHEMA, {"path": key}) as (session, where):
            if not overwrite and session.fetch(f"SELECT part FROM {_FILES} WHERE {where.sql}", where.parameters):
                return False
            session.execute(f"DELETE FROM {_FILES} WHERE {where.sql}", where.parameters)
            session.insert(_FILES, _FILE_SCHEMA, (pa.record_batch(part, schema=_FILE_SCHEMA) for part in parts), where)
        return True

    def delete(self, key: str) -> None:
        with self._changing(_FILES, _FILE_SCHEMA, {"path": key}) as (session, where):
            session.execute(f"DELETE FROM {_FILES} WHERE {where.sql}", where.parameters)

    def has_table(self, kind: str, version: int) -> bool:
        return bool(self._select("component", _table(kind), {VERSION_COLUMN: version}, limit=1))

    def put_table(self, kind: str, version: int, rows: pa.RecordBatch) -> None:
        table, rows = _table(kind), rows.add_column(0, "model", repeated(self._model, rows.num_rows))
        with self._changing(table, rows.schema, {VERSION_COLUMN: version}) as (session, where):
            session.execute(f"DELETE FROM {table} WHERE {where.sql}", where.parameters)
            session.insert(table, rows.schema, [rows], where)

    def table_location(self, kind: str, version: int) -> PublicLocation:
        sql = f"SELECT * FROM {_table(kind)} WHERE model = :model AND {VERSION_COLUMN} = :version"
        return self._location.public(name=None, sql=sql, parameters={"model": self._model, "version": version})

    def _select(self, what: str, table: TableName, values: dict[str, Any], limit: int | None = None) -> list[Any]:
        with closing(self._connect()) as session:
            if not (columns := session.columns(table)):
                return []
            where = Where.matching(session, columns, {"model": self._model, **values})
            return session.fetch(f"SELECT {what} FROM {table} WHERE {where.sql}", where.parameters, limit)

    @contextmanager
    def _changing(self, table: TableName, schema: pa.Schema, values: dict[str, Any]) -> Iterator[tuple[Session, Where]]:
        scope = {"model": self._model, **values}
        with closing(self._connect()) as session, session.transaction(table):
            if not session.columns(table):
                session.create(table, schema, list(scope))
            yield session, Where.matching(session, session.columns(table) or {}, scope)


def _table(kind: str) -> TableName:
    return TableName(None, f"pca_model_{kind}")
