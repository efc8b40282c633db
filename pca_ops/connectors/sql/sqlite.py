"""SQLite, through Python's own driver."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.connectors.sql.alchemy.dialect import AlchemyDialect
from pca_ops.connectors.sql.alchemy.driver import AlchemyDriver
from pca_ops.connectors.sql.dialect import (
    LOCK_SECONDS,
    Column,
    Query,
    as_texts,
    index_name,
    is_binary,
    unsafe_target,
    view_as_target,
)
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import plain_type
from pca_ops.data.keys import cast_exactly
from pca_ops.errors import DataError, OptionError, PCAError, StorageError

_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_SCHEMA,
}
_AS_TIMES = "pca_ops_times"  # a collation
_COLUMN_TYPES = (
    (pa.types.is_null, ""),  # With no type, a column keeps whatever later runs bring.
    (pa.types.is_integer, "BIGINT"),
    (pa.types.is_floating, "DOUBLE"),
    (pa.types.is_boolean, "BOOLEAN"),
    (pa.types.is_date, "DATE"),
    (pa.types.is_timestamp, "DATETIME"),
    (pa.types.is_time, "TIME"),
    (is_binary, "BLOB"),
)


def connect(login: Login) -> Sqlite:
    """Open a database file. A mistyped path must not become an empty database."""
    path = (login.url.database or "").removeprefix("file:").partition("?")[0]
    if path in ("", ":memory:"):
        raise OptionError("An in-memory SQLite database ends with its connection. Give a file's path.")
    path = os.path.abspath(path)
    if not os.path.exists(path if login.must_exist else os.path.dirname(path)):
        what = "The SQLite database" if login.must_exist else "The folder of the SQLite database"
        raise DataError(f"{what} {path} does not exist. An absolute path is sqlite:////path.")
    driver = _Driver(login)
    driver.native.isolation_level = None  # The driver's own BEGIN comes too late to cover a CREATE.
    driver.native.create_collation(_AS_TIMES, _compare_times)
    driver.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")
    return Sqlite(driver)


class _Driver(AlchemyDriver):
    def error_type(self, error: sa.exc.DBAPIError) -> type[PCAError]:
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        return StorageError if primary_code in _OUTAGES else DataError

    def cancel(self) -> None:
        self.native.interrupt()


class Sqlite(AlchemyDialect):
    """Any column takes any value, and dates and decimals are text."""

    syntax = "sqlite"
    in_byte_order = "{} COLLATE BINARY"
    max_name_bytes = 9999
    max_columns = 2000
    may_be_replica = False
    has_decimals = False

    def with_exact_parameters(self, query: Query) -> Query:
        return replace(query, sql=Sql(*map(_compared_as_time, query.sql.parts)))

    def database_identity(self) -> object:
        file = os.stat(self.driver.fetch("PRAGMA database_list")[0][2])
        return file.st_dev, file.st_ino

    def result_columns(self, query: Query) -> list[tuple[str, pa.DataType]]:
        names = [name for name, _ in self.driver.description(query.sql)]
        columns = []
        for name in names:
            original, _, number = name.rpartition(":")  # SQLite renames a repeated column to name:1.
            columns.append((original if number.isdigit() and original in names else name, pa.null()))
        return columns

    def view_definition(self, table: TableName) -> str | None:
        query = Sql("SELECT sql FROM sqlite_master WHERE type = 'view' AND name = ", Value(table.name))
        found = self.driver.fetch(Sql(query, " COLLATE NOCASE"))
        return str(found[0][0]) if found else None

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        self.driver.execute("BEGIN IMMEDIATE")  # which takes the whole database's write lock
        yield
        self.driver.execute("COMMIT")

    def check_rollback(self, table: TableName) -> None:
        if self.driver.fetch("PRAGMA journal_mode") == [("off",)]:
            raise unsafe_target("This SQLite connection has journal_mode=OFF, and cannot roll back")
        if self.view_definition(table):
            raise view_as_target(table)

    def insert_verb(self, table: TableName) -> str:
        """Under ON CONFLICT REPLACE, a row would erase another partition's. Only then, since OR binds triggers too."""
        query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND sql LIKE '%CONFLICT%REPLACE%' AND name = "
        return "INSERT OR ABORT" if self.driver.fetch(Sql(query, Value(table.name), " COLLATE NOCASE")) else "INSERT"

    def columns(self, table: TableName) -> dict[str, Column]:
        if (table.schema or "main").lower() != "main" and not self._is_attached(table.schema):
            return {}
        query = Sql(
            "SELECT name, upper(type), dflt_value, pk, hidden FROM pragma_table_xinfo(",
            *(Value(table.name), ", ", Value(table.schema or "main"), ")"),
        )
        found = self.driver.fetch(query)
        key_size = sum(bool(place_in_key) for _, _, _, place_in_key, _ in found)
        columns = {}
        for name, kind, default, place_in_key, generated in found:
            is_row_id = kind == "INTEGER" and place_in_key == key_size == 1
            columns[name] = Column(
                kind,
                is_text=any(word in kind for word in ("CHAR", "CLOB", "TEXT")),
                is_integer="INT" in kind,
                keeps_spelling=True,
                holds_scores="INT" not in kind and "BOOL" not in kind,
                time_type=None,
                is_filled=bool(is_row_id or generated or (default or "NULL").upper() != "NULL"),
            )
        return columns

    def column_type(self, kind: pa.DataType, indexed: bool) -> str:
        return next((name for is_kind, name in _COLUMN_TYPES if is_kind(kind)), "TEXT")

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        super().create(table, schema, indexed)
        if indexed:
            self.index(table, indexed)

    def index(self, table: TableName, columns: list[str]) -> None:
        index, names = self.quote_table(TableName(table.schema, index_name())), ", ".join(map(self.quote, columns))
        self.driver.execute(f"CREATE INDEX {index} ON {self.quote(table.name)} ({names})")

    def equals(self, name: str, column: Column, value: object) -> Sql:
        return Sql(super().equals(name, column, value), " COLLATE BINARY")

    def driver_values(self, column: pa.Array, field: pa.Field) -> list[Any]:
        kind = plain_type(field.type)
        if kind == pa.uint64():
            column = cast_exactly(column, field.with_type(pa.int64()))
        values = super().driver_values(column, field)
        return as_texts(values) if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else values

    def _is_attached(self, schema: str | None) -> bool:
        return schema in (name for _, name, _ in self.driver.fetch("PRAGMA database_list"))


def _compared_as_time(part: str | Value | Among) -> str | Value | Among | Sql:
    """Times are text here, in many spellings. A datetime brings a collation under which they are all alike."""
    if isinstance(part, Value) and isinstance(part.value, datetime):
        return Sql("(", Value(_in_utc(part.value)), f" COLLATE {_AS_TIMES})")
    if isinstance(part, Among) and part.values:
        times = [_in_utc(value) for value in part.values if isinstance(value, datetime)]
        if len(times) == len(part.values):  # IN takes a collation from a subquery, but not from a list.
            operator = " NOT IN " if part.negated else " IN "
            return Sql(operator, f"(SELECT value COLLATE {_AS_TIMES} FROM json_each(", Value(json.dumps(times)), ")) ")
    return part


def _compare_times(first: str, second: str) -> int:
    first, second = _respelled(first), _respelled(second)
    return (first > second) - (first < second)


@lru_cache(maxsize=1024)
def _respelled(text: str) -> str:
    with suppress(ValueError, OverflowError):
        return _in_utc(datetime.fromisoformat(text))
    return text


def _in_utc(time: datetime) -> str:
    """SQLite's own functions also take a time with no zone to be in UTC."""
    if time.tzinfo:
        time = time.astimezone(UTC).replace(tzinfo=None)
    return time.isoformat(" ", "microseconds")
