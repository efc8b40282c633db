"""Snowflake's names, catalog, lock and bulk load."""

from __future__ import annotations

import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.alchemy.values import Checksum, changed_key
from pca_ops.connectors.sql.dbapi.dialect import DbApi
from pca_ops.connectors.sql.dbapi.driver import Result
from pca_ops.connectors.sql.dialect import LOCK_SECONDS, Address, Column, Query, WritableDialect, as_number
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.records import RECORDS_SUFFIX
from pca_ops.connectors.sql.side_tables import SIDE_COLUMNS
from pca_ops.connectors.sql.snowflake.driver import LockedError, SnowflakeDriver
from pca_ops.connectors.sql.snowflake.types import as_staged, declared_type, described, result_type
from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.connectors.sql.text import TableName, double_quoted
from pca_ops.connectors.sql.views import tables_behind
from pca_ops.data.output import KEY
from pca_ops.errors import DataError, PCAError

_LOCKS = "pca_locks"
_LOWER_CASE = re.compile(r"[a-z_][a-z0-9_$]*")
_SIDE_SUFFIX = re.compile(rf"(?<=_)({'|'.join([*SIDE_COLUMNS, RECORDS_SUFFIX])})$")
_NAME_IN_TEXT = re.compile(r"""\b(?:identifier|table)\s*\(\s*'((?:[\w$.]|"[^"']+")+)'\s*\)""", re.IGNORECASE)
_FORMAT = "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)"
_SURELY_KEPT = {("BIGINT", "NUMBER"), ("VARCHAR", "TEXT"), ("BOOLEAN", "BOOLEAN"), ("DATE", "DATE")}


class Snowflake(DbApi, WritableDialect):
    """Snowflake stores an unquoted name in upper case, so a plain name in lower case stands for that.

    The lock is a row of `pca_locks`. Every CREATE commits, so none may come while rows are being changed.
    """

    driver: SnowflakeDriver
    max_name_bytes = 255
    max_columns = 2000
    reflects_indexes = False
    glimpse = " LIMIT 10"  # Only its values tell that a VARIANT or a text holds lists.

    def __init__(self, driver: SnowflakeDriver, login: Login) -> None:
        super().__init__(driver, login)
        self._stored_columns: dict[str, str] = {}  # of the query last described
        self._stored_tables: dict[TableName, str] = {}
        self._catalog_rows: dict[TableName, list[tuple[Any, ...]]] = {}  # kept, since each look takes a second
        self._spellings: dict[str, str] = {}  # of the columns that a run writes, by their stored names
        self._locked: TableName | None = None
        self._stage = ""

    def for_writing(self) -> WritableDialect:
        return self

    def expect_columns(self, names: Iterable[str]) -> None:
        self._spellings |= {_stored(name): name for name in names}

    def spelled(self, column: str) -> str:
        return self._spellings.get(_stored(column)) or _shown(_stored(column))

    def quote(self, name: str) -> str:
        return double_quoted(self._stored_columns.get(name) or _stored(name))

    def quote_table(self, table: TableName) -> str:
        if table not in self._stored_tables:
            self.columns(table)
        return _beside(table, self._stored_tables[table])

    def describe(self, query: Query) -> pa.Schema:
        if query.table and self.columns(query.table):
            is_collated = any(collation for *_, collation in self._catalog_rows[query.table])
            self.in_byte_order = "COLLATE({}, 'utf8')" if is_collated else "{}"
        return super().describe(query)

    def names(self, result: Result) -> list[str]:
        stored = super().names(result)
        names = [name if _shown(name) in stored else _shown(name) for name in stored]
        self._stored_columns = dict(zip(names, stored, strict=True))
        return names

    def declared_type(self, column: Any) -> pa.DataType:
        return result_type(column)

    def columns(self, table: TableName) -> dict[str, Column]:
        if table not in self._catalog_rows:
            what = "table_name, column_name, data_type, numeric_scale, column_default, is_identity, collation_name"
            names = Sql("table_name", Among([_stored_table(table), table.name]), " ORDER BY ordinal_position")
            place = Sql(_catalog(what, "columns", table), "table_schema = ", _schema(table))
            self._catalog_rows[table] = self.driver.fetch(Sql(place, " AND ", names))
        found = self._catalog_rows[table]
        held = {name for name, *_ in found}
        # A table that was made with a quoted name in lower case counts only where there is no other.
        self._stored_tables[table] = held.pop() if len(held) == 1 else _stored_table(table)
        return {
            self._spellings.get(name) or _shown(name): described(kind, scale, default is not None or identity == "YES")
            for table_name, name, kind, scale, default, identity, _ in found
            if table_name == self._stored_tables[table]
        }

    def tables_read(self, query: Query) -> list[Address]:
        tables = tables_behind(replace(query, sql=_with_plain_names(query.sql)), self.syntax, self._view_definition)
        return [address for table in tables if (address := self.address(table))]

    def _view_definition(self, table: TableName) -> str | None:
        found = self._look_up("view_definition", "views", table)
        return _NAME_IN_TEXT.sub(r" \1 ", str(found[0][0] or "")) if found else None

    def address(self, table: TableName) -> Address | None:
        if not (found := self._look_up("table_catalog, table_schema, column_name", "columns", table)):
            return None
        name = TableName(found[0][1].upper(), table.name.upper(), found[0][0].upper())
        # One account has several names, so a table with the same name and columns counts as the same.
        return Address(self.driver.native.account, name, frozenset(row[2] for row in found), may_be_replica=True)

    def _look_up(self, what: str, view: str, table: TableName) -> list[tuple[Any, ...]]:
        """In any case of letters, since a name in lower case may have been quoted."""
        place = Sql(_catalog(what, view, table), "UPPER(table_schema) = UPPER(", _schema(table), ")")
        return self.driver.fetch(Sql(place, " AND UPPER(table_name) = ", Value(table.name.upper())))

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        self._locked, self._stage = table, _beside(table, f"PCA_OPS_{uuid.uuid4().hex.upper()}")
        self._in_turn(lambda: self.driver.execute(f"CREATE TEMPORARY STAGE {self._stage}"))
        try:
            self._in_turn(self._lock)
            yield
            self.driver.execute("COMMIT")
        except BaseException:
            with suppress(Exception):  # Past the driver, which runs nothing once the run is told to stop.
                self.driver.native.rollback()
            raise

    def _lock(self) -> None:
        assert self._locked, "a transaction has begun"
        locks, name = TableName(self._locked.schema, _LOCKS, self._locked.catalog), Value(self._locked.name.lower())
        quoted = _beside(locks, _stored(_LOCKS))
        try:
            has_row = bool(self.driver.fetch(Sql(f"SELECT 1 FROM {quoted} WHERE name = ", name)))
        except DataError:  # Creating it comes second, since a role that only writes may not.
            self.driver.execute(f"CREATE TABLE IF NOT EXISTS {quoted} (name VARCHAR, holder VARCHAR)")
            has_row = False
        if not has_row:
            self.driver.execute(Sql(f"INSERT INTO {quoted} (name, holder) VALUES (", name, ", '-')"))
            self.driver.execute("COMMIT")
        self.driver.execute("BEGIN")
        self.driver.execute(Sql(f"UPDATE {quoted} SET holder = ", Value(uuid.uuid4().hex), " WHERE name = ", name))
        # The last holder of the lock may have created a table.
        self._catalog_rows = {table: rows for table, rows in self._catalog_rows.items() if rows}

    def _in_turn(self, attempt: Callable[[], None]) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                return attempt()
            except LockedError:
                with suppress(PCAError):
                    self.driver.execute("ROLLBACK")
                if time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0.2, 1))

    def check_rollback(self, table: TableName) -> None:
        """Every table from which Snowflake deletes rows can roll back."""

    def indexed_columns(self, table: TableName) -> list[str]:
        return []

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        columns = ", ".join(f"{self.quote(field.name)} {declared_type(field)}" for field in schema)
        self.driver.execute("COMMIT")
        self._in_turn(lambda: self.driver.execute(f"CREATE TABLE IF NOT EXISTS {self.quote_table(table)} ({columns})"))
        self._in_turn(self._lock)

    def index(self, table: TableName, columns: list[str]) -> None:
        """Snowflake has no indexes."""

    def equals(self, name: str, column: Column, value: object) -> Sql:
        if column.type == "NUMBER":  # Snowflake would round '7.4' to the column's scale.
            value = as_number(name, column, value)
        by_collation = super().equals(name, column, value)  # which skips other partitions' files
        if not column.is_text:
            return by_collation
        return Sql(by_collation, f" AND MD5({self.quote(name)}) = MD5(", Value(value), ")")

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        self.expect_columns(schema.names)
        columns = self.columns(table)
        keys = [field for field in schema if KEY in (field.metadata or {})]
        doubtful = [field for field in keys if (declared_type(field), columns[field.name].type) not in _SURELY_KEPT]
        written = {field.name: Checksum() for field in doubtful}
        places = [f"c{place}" for place in range(len(schema))]

        def staged(batch: pa.RecordBatch) -> pa.RecordBatch:
            arrays = {field.name: as_staged(batch.column(field.name), field) for field in schema}
            for name, checksum in written.items():
                checksum.add(arrays[name].to_pylist())
            return pa.RecordBatch.from_arrays(list(arrays.values()), places)

        if not (folder := self.driver.upload(self._stage, map(staged, batches))):
            return
        into = f"{self.quote_table(table)} ({', '.join(map(self.quote, schema.names))})"
        values = ", ".join(f"$1:{place}::{declared_type(field)}" for place, field in zip(places, schema, strict=True))
        self.driver.execute(f"COPY INTO {into} FROM (SELECT {values} FROM {folder}) {_FORMAT} PURGE = TRUE")
        for field in doubtful:
            if not self._checksum(table, field.name, scope).matches(written[field.name]):
                raise changed_key(field, columns[field.name], table)

    def _checksum(self, table: TableName, name: str, scope: Sql) -> Checksum:
        stored = Checksum()
        query = Sql(f"SELECT {self.quote(name)} FROM {self.quote_table(table)} WHERE ", scope)
        for piece in self.driver.start(query).pieces:
            stored.add(piece.column(0).to_pylist() if isinstance(piece, pa.RecordBatch) else (row[0] for row in piece))
        return stored


def _stored(name: str) -> str:
    return name.upper() if _LOWER_CASE.fullmatch(name) else name


def _stored_table(table: TableName) -> str:
    """`SCORES` is the same table as `scores`, so `SCORES_variance` must be the same as `scores_variance`."""
    stem = _SIDE_SUFFIX.sub("", table.name)
    return table.name.upper() if _shown(stem) != stem else _stored(table.name)


def _shown(stored: str) -> str:
    return stored.lower() if _stored(stored.lower()) == stored else stored


def _beside(table: TableName, stored_name: str) -> str:
    """The quoted name of an object in the table's schema."""
    return ".".join(map(double_quoted, [*map(_stored, table.parts[:-1]), stored_name]))


def _catalog(what: str, view: str, table: TableName) -> str:
    """The start of a query of the information schema, which a condition on the table completes."""
    database = f"{double_quoted(_stored(table.catalog))}." if table.catalog else ""
    return f"SELECT {what} FROM {database}information_schema.{view} WHERE "


def _schema(table: TableName) -> Value | str:
    return Value(_stored(table.schema)) if table.schema else "CURRENT_SCHEMA()"


def _with_plain_names(query: Sql) -> Sql:
    """For a parser to read: `IDENTIFIER('ml.scores')` and `TABLE(:name)` become the names that they hold."""
    parts = [_as_literal(part) if isinstance(part, Value) else part for part in query.parts]
    return Sql(_NAME_IN_TEXT.sub(r" \1 ", Sql(*parts).without_values()))


def _as_literal(bound: Value) -> str:
    return " '" + re.sub(r"['\\]", "", str(bound.value)) + "' "
