"""DuckDB's catalog, types and casts."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.dialect import Address, Column, Query, WritableDialect, as_number, batch_bytes
from pca_ops.connectors.sql.duckdb.driver import DuckDriver
from pca_ops.connectors.sql.duckdb.types import as_key, declared_type, described, key_type
from pca_ops.connectors.sql.sent import as_sent, sent_type
from pca_ops.connectors.sql.statement import Sql, Value
from pca_ops.connectors.sql.text import TableName, name_parts
from pca_ops.data.arrays import fixed_bytes, is_list, sliced
from pca_ops.data.budget import Budget
from pca_ops.data.output import KEY
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, TargetError

_COLUMN_BYTES = 800_000  # of DuckDB's memory, for one thread to scan one column
_LEAST_MEMORY = 128_000_000
_WRITTEN_COLUMN_BYTES = 4_000_000
_VECTOR_ROWS = 2048  # DuckDB makes so many at a time.
_ROUNDING_TYPES = ("FLOAT", "DOUBLE", "TIME")
_CHANGED = "pca_ops would change"


class DuckDb(WritableDialect):
    """A writer has the whole file to itself, CREATE is part of a transaction, and names ignore case."""

    driver: DuckDriver
    syntax = "duckdb"
    in_byte_order = 'CAST({} AS text) COLLATE "C"'
    max_name_bytes = 9999
    max_columns = 2000
    reflects_indexes = False

    def __init__(self, driver: DuckDriver) -> None:
        self.driver = driver
        self._declared: dict[str, str] = {}  # the columns' types in the query last described
        self._schema = pa.schema([])
        self._is_scan = False  # whether that query reads one table, and not a view

    def describe(self, query: Query) -> pa.Schema:
        found = self.driver.fetch(Sql("DESCRIBE ", query.sql))
        types = self.driver.schema(query.sql).types
        self._declared = {name: declared for name, declared, *_ in found}
        self._schema = pa.schema(zip((name for name, *_ in found), types, strict=True))
        self._is_scan = query.table is not None and self.address(query.table) is not None
        return self._schema

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema([self._key_field(name) for name in selection.keys])

    def _key_field(self, name: str) -> pa.Field:
        return pa.field(name, key_type(self._declared[name], self._schema.field(name).type))

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        columns = ", ".join(f"{self._read_as(name, selection)} AS {self.quote(name)}" for name in selection.columns)
        statement = Sql(f"SELECT {columns} FROM (", query.sql, ")")
        keys = {name: self._key_field(name).type for name in selection.carried}
        rows = _VECTOR_ROWS
        if not selection.list_columns and all(map(fixed_bytes, keys.values())):
            rows = max(rows, batch_bytes(budget) // (8 * len(selection.columns)) // rows * rows)
        with closing(self.driver):  # Until then, no run can write to the file.
            self._limit_reading(len(selection.columns), budget)
            with closing(self.driver.batches(statement, rows)) as batches:
                for batch in batches:
                    for name, kind in keys.items():
                        place = batch.schema.get_field_index(name)
                        batch = batch.set_column(place, name, batch.column(place).cast(kind))
                    yield from sliced(batch, batch_bytes(budget))

    def _read_as(self, name: str, selection: Selection) -> str:
        # By its place, since in a subquery DuckDB renames columns whose names are alike in any case.
        column = f"#{self._schema.get_field_index(name) + 1}"
        if name in selection.carried:
            return as_key(column, self._declared[name])
        number = "FLOAT" if selection.float32 and name != selection.weight else "DOUBLE"
        brackets = "[]" if is_list(self._schema.field(name).type) else ""
        return f"CAST({column} AS {number}{brackets})"

    def _limit_reading(self, columns: int, budget: Budget) -> None:
        """Left alone, DuckDB keeps all that it has read, up to most of the machine's memory."""
        needed = max(_LEAST_MEMORY, columns * _COLUMN_BYTES)
        if self._is_scan:
            # Further threads would only wait their turn, since the rows must come in order.
            self.driver.limit(memory_limit=f"{needed}B", threads=1, read_ahead_depth=0)
        else:
            memory = max(needed, budget.memory)
            self.driver.limit(memory_limit=f"{memory}B", threads=min(budget.threads, memory // needed))

    def tables_read(self, query: Query) -> list[Address]:
        # The plan before it is optimised names every table, behind views and macros too.
        self.driver.execute("SET explain_output = 'all'")
        plans = dict(self.driver.fetch(Sql("EXPLAIN (FORMAT JSON) ", query.sql)))
        names = {tuple(name_parts(text)) for text in _tables_in(json.loads(plans["logical_plan"]))}
        return [address for parts in names if (address := self.address(TableName.of(parts)))]

    def address(self, table: TableName) -> Address | None:
        query = Sql("SELECT path, schema_name, table_name FROM duckdb_tables() JOIN duckdb_databases()")
        for path, schema, name in self.driver.fetch(Sql(query, " USING (database_name) WHERE ", _named(table))):
            if path and os.path.exists(path):
                file = os.stat(path)
                return Address((file.st_dev, file.st_ino), TableName(schema, name), frozenset(), may_be_replica=False)
        return None

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        self.driver.open_for_writing()
        self.driver.execute("BEGIN")
        yield
        self.driver.execute("COMMIT")

    def check_rollback(self, table: TableName) -> None:
        self.driver.require_file()

    def columns(self, table: TableName) -> dict[str, Column]:
        query = Sql(
            "SELECT column_name, data_type, column_default IS NOT NULL FROM duckdb_columns() WHERE ",
            *(_named(table), " ORDER BY column_index"),
        )
        return {name: described(declared, is_filled) for name, declared, is_filled in self.driver.fetch(query)}

    def indexed_columns(self, table: TableName) -> list[str]:
        return []

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        columns = ", ".join(f"{self.quote(field.name)} {declared_type(field)}" for field in schema)
        self.driver.execute(f"CREATE TABLE {self.quote_table(table)} ({columns})")

    def index(self, table: TableName, columns: list[str]) -> None:
        """DuckDB finds a partition by the range of values in each row group, and an index would only slow it."""

    def equals(self, name: str, column: Column, value: object) -> Sql:
        if column.is_text:
            return Sql(f'CAST({self.quote(name)} AS VARCHAR) COLLATE "binary" = ', Value(value))
        if column.is_integer or column.type.startswith("DECIMAL"):  # DuckDB would round '7.4' to 7.
            value = as_number(name, column, value)
        if column.type in _ROUNDING_TYPES:  # Cast to one of these, another partition's value could match.
            undone = Sql("cast_to_type(TRY_CAST(", Value(value), f" AS {column.type}), ", Value(value), ")")
            return Sql(super().equals(name, column, value), " AND ", undone, " = ", Value(value))
        return super().equals(name, column, value)

    def as_text(self, name: str) -> str:
        return f"CAST({self.quote(name)} AS VARCHAR)"

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        columns = self.columns(table)
        sent = pa.schema([(field.name, sent_type(field)) for field in schema])
        into = f"{self.quote_table(table)} ({', '.join(map(self.quote, schema.names))})"
        values = ", ".join(self._stored_as(field, columns[field.name], place) for place, field in enumerate(schema))
        self._limit_writing(table, schema)
        try:
            with self.driver.as_table(sent, (as_sent(batch, sent) for batch in batches)) as rows:
                self.driver.execute(f"INSERT INTO {into} SELECT {values} FROM {rows}")
        except DataError as error:
            if not (changed := re.search(f"{_CHANGED} ([0-9]+) (.*)", str(error))):
                raise
            field = schema.field(int(changed[1]))
            raise TargetError(
                f"Column {field.name!r} of table {table} is {columns[field.name].type}, which would change the value "
                f"{changed[2]!r}. Make it {declared_type(field)}."
            ) from None

    def _limit_writing(self, table: TableName, schema: pa.Schema) -> None:
        """DuckDB would keep every row that it writes in memory. An index cannot do with less than it needs."""
        if not self.driver.fetch(Sql("SELECT 1 FROM duckdb_tables() WHERE index_count > 0 AND ", _named(table))):
            width = sum(getattr(field.type, "list_size", 1) for field in schema)
            self.driver.limit(memory_limit=f"{max(_LEAST_MEMORY, width * _WRITTEN_COLUMN_BYTES)}B")

    def _stored_as(self, field: pa.Field, column: Column, place: int) -> str:
        """A value as its column's type. For a key, the expression raises unless the cast can be undone."""
        name, own = self.quote(field.name), declared_type(field)
        if own == column.type or KEY not in (field.metadata or {}):
            return name
        stored = f"TRY_CAST({name} AS {column.type})"
        is_kept = f"TRY_CAST({stored} AS {own}) IS NOT DISTINCT FROM {name}"
        return f"CASE WHEN {is_kept} THEN {stored} ELSE error(concat('{_CHANGED} {place} ', {name})) END"


def _named(table: TableName) -> Sql:
    """The condition for a table's rows in DuckDB's catalog."""
    catalog = Value(table.catalog) if table.catalog else "current_database()"
    schema = Value(table.schema) if table.schema else "current_schema()"
    place = Sql("(lower(database_name), lower(schema_name)) IN ((lower(", catalog, "), lower(", schema, "))")
    if table.schema and not table.catalog:  # The first of two parts may also name the database.
        place = Sql(place, ", (lower(", schema, "), 'main')")
    return Sql(place, ") AND lower(table_name) = lower(", Value(table.name), ")")


def _tables_in(plan: list[dict[str, Any]]) -> Iterator[str]:
    for step in plan:
        if step["name"] == "READ_DUCKDB":
            raise TargetError(
                "The source calls read_duckdb, which does not tell whether it reads the target. Give that file as the "
                "source's database instead."
            )
        if "Table" in step["extra_info"]:
            yield step["extra_info"]["Table"]
        yield from _tables_in(step["children"])
