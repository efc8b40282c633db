"""PostgreSQL's catalog, locks and casts."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import pyarrow as pa

from pca_ops.connectors.sql.dialect import (
    PARTITION_INDEX,
    Address,
    Column,
    Query,
    WritableDialect,
    as_texts,
    batch_bytes,
    digest,
    index_name,
    unsafe_target,
    view_as_target,
)
from pca_ops.connectors.sql.postgres.driver import PostgresDriver
from pca_ops.connectors.sql.postgres.ranges import read_table
from pca_ops.connectors.sql.postgres.types import PostgresType, as_read, declared_type, wire_name, wire_type
from pca_ops.connectors.sql.statement import Sql, Value
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import KEY
from pca_ops.data.selection import Selection
from pca_ops.errors import PCAError, TargetError
from pca_ops.model.features import ListColumn, Part

_STAGE = TableName("pg_temp", "pca_ops_stage")
_TYPE_COLUMNS = "format_type(t.oid, {modifier}), b.typname::text, t.typnamespace = 'pg_catalog'::regnamespace"
_TYPE_TABLES = "pg_type t ON t.oid = {oid} JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)"
_ADDRESSES = """SELECT current_database()::text, extract(epoch FROM pg_postmaster_start_time())::text,
                       n.nspname::text, c.relname::text,
                       array(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped),
                       pg_is_in_recovery() OR c.oid IN (SELECT srrelid FROM pg_subscription_rel)
                FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid IN """
# The rows of a partition, or of a table that inherits, are also those of the tables above it.
_LOCKED = """(WITH RECURSIVE above (id) AS (
                  SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384
                  UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = id
              ) SELECT id FROM above)"""


class _Selected(NamedTuple):
    """An expression in a SELECT, and the field that its values become."""

    expression: str
    field: pa.Field


class Postgres(WritableDialect):
    """A query's types are known before it runs, and CREATE is part of a transaction."""

    driver: PostgresDriver
    syntax = "postgres"
    in_byte_order = 'CAST({} AS text) COLLATE "C"'
    max_name_bytes = 63
    max_columns = 1000  # A row of more float8 columns does not fit in a page.

    def __init__(self, driver: PostgresDriver) -> None:
        self.driver = driver
        self._types: dict[str, PostgresType] = {}  # of the query last described

    def describe(self, query: Query) -> pa.Schema:
        names = self.driver.column_names(query.sql)
        if query.table:
            self._types = self._table_types(query.table)
        else:
            self._types = dict(zip(names, self._query_types(query.sql, len(names)), strict=True))
        return pa.schema([(name, self._types[name].feature_type()) for name in names])

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema([self._read_as(name, selection).field for name in selection.keys])

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        columns = [self._packed(part, selection.float_type) for part in selection.features.parts]
        columns += [self._read_as(name, selection) for name in selection.other_columns]
        select = f"SELECT {', '.join(column.expression for column in columns)} FROM"
        if query.table and not selection.list_columns:  # Long lists lie outside the table's pages.
            table = self.quote_table(query.table)
            batches = read_table(self.driver, table, f"{select} {table}", len(selection.columns), budget)
        else:
            batches = self.driver.batches(Sql(f"{select} (", query.sql, ") q"), batch_bytes(budget))
        with closing(batches):
            for batch in batches:
                arrays = [as_read(sent, column.field) for sent, column in zip(batch.columns, columns, strict=True)]
                yield pa.RecordBatch.from_arrays(arrays, [column.field.name for column in columns])

    def _packed(self, part: Part, kind: pa.DataType) -> _Selected:
        """A part's features as one array a row."""
        features = ", ".join(self._types[name].as_float(self.quote(name), wire_name(kind)) for name in part.columns)
        if isinstance(part, ListColumn):
            return _Selected(f"array_send({features})", pa.field(part.column, pa.list_(kind)))
        return _Selected(f"array_send(ARRAY[{features}])", pa.field(PACKED, pa.list_(kind)))

    def _read_as(self, name: str, selection: Selection) -> _Selected:
        """A key, a column of categories or the weight."""
        kind, quoted = self._types[name], self.quote(name)
        if name not in selection.carried:
            return _Selected(kind.as_float(quoted, "float8"), pa.field(name, pa.float64()))
        lists = kind.feature_type()
        if not selection.feature_columns and kind.is_array and pa.types.is_floating(lists.value_type):
            # Rows that are only read, and go to no table, are of more use with a list than with its text.
            return _Selected(f"array_send({kind.as_float(quoted, wire_name(lists.value_type))})", pa.field(name, lists))
        return _Selected(kind.as_key(quoted), kind.key_field(name))

    def tables_read(self, query: Query) -> list[Address]:
        # Planning a query locks every table behind it, so the server can tell which they are.
        with self.driver.transaction(end="ROLLBACK"):
            self.driver.execute(Sql("SELECT FROM (", query.sql, ") q LIMIT 0"))
            return self._addresses(Sql(_LOCKED))

    def address(self, table: TableName) -> Address | None:
        return next(iter(self._addresses(Sql("(", self._oid(table), ")"))), None)

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        # Under a stricter isolation, the DELETE would miss rows that were committed while the lock was awaited.
        with self.driver.transaction("ISOLATION LEVEL READ COMMITTED"):
            self.driver.execute(f"SELECT pg_advisory_xact_lock({int(digest(table.name), 16)})")
            yield

    def check_rollback(self, table: TableName) -> None:
        query = Sql(
            "SELECT 1 FROM pg_foreign_table WHERE ftrelid = ",
            *(self._oid(table), " OR ftrelid IN (SELECT relid FROM pg_partition_tree(", self._oid(table), "))"),
        )
        if self.driver.fetch(query, limit=1):
            raise unsafe_target(f"{table} is a foreign table, which this server's lock and rollback may not reach")
        if self.driver.fetch(Sql("SELECT 1 FROM pg_class WHERE relkind = 'v' AND oid = ", self._oid(table))):
            raise view_as_target(table)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with self.driver.transaction():
            self.driver.execute("SAVEPOINT attempt")
            try:
                yield
            except PCAError:
                self.driver.execute("ROLLBACK TO attempt")
                raise

    def columns(self, table: TableName) -> dict[str, Column]:
        return {name: kind.column for name, kind in self._table_types(table).items()}

    def indexed_columns(self, table: TableName) -> list[str]:
        query = f"""SELECT a.attname::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey)
                    WHERE starts_with(c.relname::text, '{PARTITION_INDEX}') AND i.indrelid = """
        return [name for (name,) in self.driver.fetch(Sql(query, self._oid(table)))]

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        columns = ", ".join(f"{self.quote(field.name)} {declared_type(field)}" for field in schema)
        self.driver.execute(f"CREATE TABLE {self.quote_table(table)} ({columns})")
        if indexed:
            self.index(table, indexed)

    def index(self, table: TableName, columns: list[str]) -> None:
        names = ", ".join(map(self.quote, columns))
        self.driver.execute(f"CREATE INDEX {index_name()} ON {self.quote_table(table)} ({names})")

    def equals(self, name: str, column: Column, value: object) -> Sql:
        by_collation = super().equals(name, column, value)  # which can use the index
        if not column.is_text:
            return by_collation
        return Sql(by_collation, f' AND {self.quote(name)}::text COLLATE "C" = ', Value(value))

    def as_text(self, name: str) -> str:
        return f"{self.quote(name)}::text"

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        wire = pa.schema([(field.name, wire_type(field)) for field in schema])
        sent = (_as_sent(batch, wire) for batch in batches)
        types = self._table_types(table)
        unequal = [field for field in schema if not types[field.name].takes_unchanged(field)]
        namespace, refuses_copy = self._placement(table)
        if not unequal and not refuses_copy:
            self.driver.load(TableName(namespace, table.name), wire, sent)
            return

        stage = self.quote_table(_STAGE)
        columns = ", ".join(f"{self.quote(field.name)} {wire_name(field.type)}" for field in wire)
        self.driver.execute(f"CREATE TEMPORARY TABLE {stage} ({columns})")
        self.driver.load(TableName(self._placement(_STAGE)[0], _STAGE.name), wire, sent)
        for field in unequal:
            self._check_cast(table, field, types[field.name])
        names = ", ".join(map(self.quote, wire.names))
        casts = ", ".join(f"{self.quote(name)}::{types[name].declared}" for name in wire.names)
        self.driver.execute(f"INSERT INTO {self.quote_table(table)} ({names}) SELECT {casts} FROM {stage}")
        self.driver.execute(f"DROP TABLE {stage}")

    def _placement(self, table: TableName) -> tuple[str, bool]:
        """The table's schema, and whether it has row security, which COPY refuses."""
        query = """SELECT n.nspname::text, c.relrowsecurity FROM pg_class c
                   JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = """
        ((namespace, has_row_security),) = self.driver.fetch(Sql(query, self._oid(table)))
        return namespace, has_row_security

    def _check_cast(self, table: TableName, field: pa.Field, kind: PostgresType) -> None:
        own, name = declared_type(field), self.quote(field.name)
        rounds_only = own.startswith("float") and kind.holds_scores and KEY not in (field.metadata or {})
        if own == kind.declared or rounds_only:
            return
        changed = f"{name}::{kind.declared}::{own}::text IS DISTINCT FROM {name}::{own}::text"
        if own.startswith("numeric"):  # 1.5 and 1.50 are one value.
            changed = f"{name}::{kind.declared}::numeric IS DISTINCT FROM {name}::numeric"
        for (value,) in self.driver.fetch(f"SELECT {name}::text FROM {self.quote_table(_STAGE)} WHERE {changed}", 1):
            raise TargetError(
                f"Column {field.name!r} of table {table} is {kind.declared}, which would change the value {value!r}. "
                f"Make it {own}."
            )

    def _oid(self, table: TableName) -> Sql:
        return Sql("to_regclass(", Value(self.quote_table(table)), ")")

    def _addresses(self, oids: Sql) -> list[Address]:
        return [
            Address((database, started), TableName(schema, name), frozenset(columns), is_replica)
            for database, started, schema, name, columns, is_replica in self.driver.fetch(Sql(_ADDRESSES, oids))
        ]

    def _table_types(self, table: TableName) -> dict[str, PostgresType]:
        query = f"""SELECT a.attname::text, {_TYPE_COLUMNS.format(modifier="a.atttypmod")},
                           a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL
                    FROM pg_attribute a JOIN {_TYPE_TABLES.format(oid="a.atttypid")}
                    WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = """
        found = self.driver.fetch(Sql(query, self._oid(table), " ORDER BY a.attnum"))
        return {name: PostgresType(*kind) for name, *kind in found}

    def _query_types(self, query: Sql, count: int) -> list[PostgresType]:
        aliases = [f"c{index}" for index in range(count)]
        renamed = Sql("SELECT * FROM (", query, f") q ({', '.join(aliases)}) LIMIT 0")
        # Only a view keeps precisions and lengths. A replica or a reader's role cannot make one.
        with suppress(PCAError), self.driver.transaction(end="ROLLBACK"):
            self.driver.execute(Sql(f"CREATE TEMPORARY VIEW {_STAGE.name} AS ", renamed))
            return list(self._table_types(_STAGE).values())
        oids = ", ".join(f"pg_typeof({alias})::oid" for alias in aliases)
        types = Sql(
            f"SELECT {_TYPE_COLUMNS.format(modifier=-1)} FROM (SELECT) one LEFT JOIN (",
            renamed,
            f""") q ON true CROSS JOIN unnest(ARRAY[{oids}]) WITH ORDINALITY u (oid, place)
                JOIN {_TYPE_TABLES.format(oid="u.oid")} ORDER BY u.place""",
        )
        return [PostgresType(*kind) for kind in self.driver.fetch(types)]


def _as_sent(batch: pa.RecordBatch, wire: pa.Schema) -> pa.RecordBatch:
    columns = []
    for column, field in zip(batch.columns, wire, strict=True):
        is_uuid = column.type == pa.uuid()
        columns.append(pa.array(as_texts(column.to_pylist()), pa.string()) if is_uuid else cast_exactly(column, field))
    return pa.RecordBatch.from_arrays(columns, schema=wire)
