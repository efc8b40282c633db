"""PostgreSQL through ADBC, in Arrow batches both ways."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.postgres_ranges import read_table
from pca_ops.connectors.sql.postgres_types import (
    PostgresType,
    as_read,
    declared_type,
    literal,
    unpack,
    wire_name,
    wire_type,
)
from pca_ops.connectors.sql.session import PARTITION_INDEX, Column, Parameters, Query, Where, digest
from pca_ops.connectors.sql.text import TableName, double_quoted, rewrite
from pca_ops.control import Control
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import KEY
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, PCAError, StorageError, TargetError, missing_extra

try:
    import adbc_driver_manager as adbc
    import adbc_driver_postgresql
except ImportError:
    raise missing_extra("PostgreSQL", "postgres") from None

_BATCH_BYTES = 6_000_000
_STAGE = "pca_ops_stage"
# SQLSTATE classes that a retry cannot mend: data, constraints, login, database, schema, syntax or rights, limits.
_PERMANENT = ("22", "23", "28", "3D", "3F", "42", "54", "0A")
_TYPE_COLUMNS = "format_type(t.oid, {modifier}), b.typname::text, t.typnamespace = 'pg_catalog'::regnamespace"
_TYPE_TABLES = "pg_type t ON t.oid = {oid} JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)"


def conninfo(settings: Mapping[str, object]) -> str:
    """libpq's keyword form, in which no value can be mistaken for syntax."""
    escaped = {key: str(value).replace("\\", "\\\\").replace("'", "\\'") for key, value in settings.items() if value}
    return " ".join(f"{key}='{value}'" for key, value in escaped.items())


def is_wrong_login(message: str) -> bool:
    """A failure to connect carries no SQLSTATE."""
    return "authentication failed" in message or "does not exist" in message


class PostgresSession:
    max_name_bytes = 63
    max_columns = 1000  # A row of more float8 columns does not fit in a page.

    def __init__(self, settings: str, where: str, control: Control) -> None:
        self._settings, self._where, self._control = settings, where, control
        self._types: dict[str, PostgresType] = {}  # of the query last described
        self._exits = ExitStack()
        with self._translated():
            database = self._exits.enter_context(
                adbc_driver_postgresql.connect(f"connect_timeout=30 {settings} client_encoding=UTF8")
            )
            self._connection = self._exits.enter_context(adbc.AdbcConnection(database))
        self.execute("SET standard_conforming_strings = on", {})

    def another(self) -> PostgresSession:
        return PostgresSession(self._settings, self._where, self._control)

    def close(self) -> None:
        with suppress(adbc.Error):
            self._exits.close()

    def quote(self, name: str | TableName) -> str:
        parts = [name] if isinstance(name, str) else filter(None, (name.schema, name.name))
        return ".".join(map(double_quoted, parts))

    def as_text(self, name: str) -> str:
        return f"{self.quote(name)}::text"

    def execute(self, sql: str, parameters: Parameters) -> None:
        with self._statement() as statement:
            statement.set_sql_query(_bound(sql, parameters))
            statement.execute_update()

    def fetch(self, sql: str, parameters: Parameters, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self._stream(_bound(sql, parameters) + (f"LIMIT {limit}" if limit else "")) as reader:
            return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))

    def equals(self, name: str, column: Column, parameter: str) -> str:
        exact = f' AND {self.quote(name)}::text COLLATE "C" = :{parameter}' if column.is_text else ""
        return f"{self.quote(name)} = :{parameter}{exact}"

    def address(self, table: TableName) -> tuple[object, ...]:
        sql = """SELECT current_database()::text, extract(epoch FROM pg_postmaster_start_time())::text,
                        to_regclass(:t)::oid::int8"""
        return self.fetch(sql, {"t": self.quote(table)})[0]

    def describe(self, query: Query) -> pa.Schema:
        sql = _bound(query.sql, query.parameters)
        with self._stream(f"SELECT * FROM ({sql}) q LIMIT 0") as reader:
            names = reader.read_all().schema.names
        if query.table:
            self._types = self._table_types(query.table)
        else:
            self._types = dict(zip(names, self._query_types(sql, len(names)), strict=True))
        return pa.schema([(name, self._types[name].feature_type()) for name in names])

    def key_schema(self, keys: list[str]) -> pa.Schema:
        return pa.schema([self._types[name].key_field(name) for name in keys])

    def tables_read(self, query: Query) -> set[tuple[object, ...]]:
        # Planning a query locks every table behind it, so the server can tell which they are.
        with self._rolled_back():
            self.execute(f"SELECT FROM ({_bound(query.sql, query.parameters)}) q LIMIT 0", {})
            held = self.fetch("SELECT relation::int8 FROM pg_locks WHERE pid = pg_backend_pid() AND relation > 0", {})
        server = self.address(TableName(None, "pg_class"))[:2]
        return {(*server, relation) for (relation,) in held}

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        target = "float4" if selection.float32 else "float8"
        features = ", ".join(self._types[name].as_float(self.quote(name), target) for name in selection.feature_columns)
        columns = [f"array_send({features})" if selection.list_columns else f"array_send(ARRAY[{features}])"]
        fields = list(self.key_schema(selection.other_columns))
        for index, name in enumerate(selection.other_columns):
            if name == selection.weight and name not in selection.keys:
                fields[index] = pa.field(name, pa.float64())
                columns.append(self._types[name].as_float(self.quote(name), "float8"))
            else:
                columns.append(self._types[name].as_key(self.quote(name)))
        packed = next(iter(selection.list_columns), PACKED)
        select = f"SELECT {', '.join(columns)} FROM"
        if query.table and not selection.list_columns:  # Long lists lie outside the table's pages.
            table = self.quote(query.table)
            batches = read_table(self, table, f"{select} {table}", selection.width, budget)
        else:
            batches = self.batches(f"{select} ({_bound(query.sql, query.parameters)}) q")
        with closing(batches):
            for batch in batches:
                others = map(as_read, batch.columns[1:], fields)
                lists = unpack(batch.column(0), selection.float_type, packed)
                yield pa.RecordBatch.from_arrays([lists, *others], [packed, *selection.other_columns])

    def batches(self, sql: str) -> Generator[pa.RecordBatch]:
        with self._stream(sql) as reader:
            yield from reader

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        # Under a stricter isolation, the DELETE would miss rows that were committed while the lock was awaited.
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED", {})
        self.execute("SELECT pg_advisory_xact_lock(:key)", {"key": int(digest(table.name), 16)})
        yield  # After an error, closing the connection rolls back.
        self._control.check()
        self.execute("COMMIT", {})

    def columns(self, table: TableName) -> dict[str, Column] | None:
        return {name: kind.column for name, kind in self._table_types(table).items()} or None

    def partition_columns(self, table: TableName) -> list[str]:
        sql = """SELECT a.attname::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
                 JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey)
                 WHERE i.indrelid = to_regclass(:t) AND starts_with(c.relname::text, :prefix)"""
        return [name for (name,) in self.fetch(sql, {"t": self.quote(table), "prefix": PARTITION_INDEX})]

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        columns = ", ".join(f"{self.quote(field.name)} {declared_type(field)}" for field in schema)
        self.execute(f"CREATE TABLE {self.quote(table)} ({columns})", {})
        if indexed:
            self.index(table, indexed)

    def index(self, table: TableName, columns: list[str]) -> None:
        index, names = PARTITION_INDEX + digest(self.address(table)), ", ".join(map(self.quote, columns))
        self.execute(f"CREATE INDEX {index} ON {self.quote(table)} ({names})", {})

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Where) -> None:
        # The driver sends bytes without a look at the column's type, so it may write only where the types are equal.
        wire = pa.schema([(field.name, wire_type(field)) for field in schema])
        types = self._table_types(table)
        unequal = [field for field in wire if not types[field.name].takes_unchanged(schema.field(field.name))]
        secured = self.fetch(
            "SELECT relrowsecurity FROM pg_class WHERE oid = to_regclass(:t)", {"t": self.quote(table)}
        )
        if not unequal and not secured[0][0]:  # COPY refuses a table with row security.
            self._copy(table, wire, batches)
            return

        columns = ", ".join(f"{self.quote(field.name)} {wire_name(field.type)}" for field in wire)
        self.execute(f"CREATE TEMPORARY TABLE {_STAGE} ({columns})", {})
        self._copy(TableName("pg_temp", _STAGE), wire, batches)
        for field in unequal:
            self._check_cast(table, schema.field(field.name), types[field.name])
        names = [self.quote(name) for name in wire.names]
        casts = [f"{self.quote(name)}::{types[name].declared}" for name in wire.names]
        self.execute(
            f"INSERT INTO {self.quote(table)} ({', '.join(names)}) SELECT {', '.join(casts)} FROM {_STAGE}", {}
        )
        self.execute(f"DROP TABLE pg_temp.{_STAGE}", {})

    def _check_cast(self, table: TableName, field: pa.Field, kind: PostgresType) -> None:
        own, name = declared_type(field), self.quote(field.name)
        rounds_only = own.startswith("float") and kind.holds_scores and KEY not in (field.metadata or {})
        if own == kind.declared or rounds_only:
            return
        changed = f"{name}::{kind.declared}::{own}::text IS DISTINCT FROM {name}::{own}::text"
        if own.startswith("numeric"):  # 1.5 and 1.50 are one value.
            changed = f"{name}::{kind.declared}::numeric IS DISTINCT FROM {name}::numeric"
        for (value,) in self.fetch(f"SELECT {name}::text FROM {_STAGE} WHERE {changed}", {}, limit=1):
            raise TargetError(
                f"Column {field.name!r} of table {table} is {kind.declared}, which would change the value {value!r}. "
                f"Make it {own}."
            )

    def _copy(self, table: TableName, wire: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        sql = """SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 WHERE c.oid = to_regclass(:t)"""
        ((namespace,),) = self.fetch(sql, {"t": self.quote(table)})
        failures: list[PCAError] = []

        def converted() -> Iterator[pa.RecordBatch]:
            try:
                for batch in batches:
                    self._control.check()
                    columns = [
                        pa.array(map(_text, c.to_pylist()), pa.string()) if c.type == pa.uuid() else c for c in batch
                    ]
                    yield pa.RecordBatch.from_arrays(list(map(cast_exactly, columns, wire)), schema=wire)
            except PCAError as error:  # Raised through the driver, it would lose its type.
                failures.append(error)

        with self._statement() as statement:
            options = {"target_table": table.name, "target_db_schema": namespace, "mode": "adbc.ingest.mode.append"}
            statement.set_options(**{f"adbc.ingest.{key}": value for key, value in options.items()})
            statement.bind_stream(pa.RecordBatchReader.from_batches(wire, converted()))
            statement.execute_update()
        if failures:
            raise failures[0]

    def _table_types(self, table: TableName) -> dict[str, PostgresType]:
        sql = f"""SELECT a.attname::text, {_TYPE_COLUMNS.format(modifier="a.atttypmod")}
                  FROM pg_attribute a JOIN {_TYPE_TABLES.format(oid="a.atttypid")}
                  WHERE a.attrelid = to_regclass(:t) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"""
        return {name: PostgresType(*kind) for name, *kind in self.fetch(sql, {"t": self.quote(table)})}

    def _query_types(self, sql: str, count: int) -> list[PostgresType]:
        aliases = [f"c{index}" for index in range(count)]
        renamed = f"SELECT * FROM ({sql}) q ({', '.join(aliases)}) LIMIT 0"
        # Only a view keeps precisions and lengths. A replica or a reader's role cannot make one.
        with suppress(PCAError), self._rolled_back():
            self.execute(f"CREATE TEMPORARY VIEW {_STAGE} AS {renamed}", {})
            return list(self._table_types(TableName("pg_temp", _STAGE)).values())
        oids = ", ".join(f"pg_typeof({alias})::oid" for alias in aliases)
        sql = f"""SELECT {_TYPE_COLUMNS.format(modifier=-1)} FROM (SELECT) one LEFT JOIN ({renamed}) q ON true
                  CROSS JOIN unnest(ARRAY[{oids}]) WITH ORDINALITY u (oid, place)
                  JOIN {_TYPE_TABLES.format(oid="u.oid")} ORDER BY u.place"""
        return [PostgresType(*kind) for kind in self.fetch(sql, {})]

    @contextmanager
    def _rolled_back(self) -> Iterator[None]:
        self.execute("BEGIN", {})
        try:
            yield
        finally:
            self.execute("ROLLBACK", {})

    @contextmanager
    def _stream(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        with self._statement() as statement:
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                try:
                    yield reader
                except BaseException:
                    with suppress(adbc.Error):
                        self._connection.cancel()
                    raise

    @contextmanager
    def _statement(self) -> Iterator[adbc.AdbcStatement]:
        with (
            self._translated(),
            self._control.interruptible(self._connection.cancel),
            adbc.AdbcStatement(self._connection) as statement,
        ):
            yield statement

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (adbc.Error, pa.ArrowException, OSError) as error:
            text = str(error).partition("\nQuery was")[0].partition("\nLINE ")[0].removeprefix("[libpq] ").strip()
            state = getattr(error, "sqlstate", None) or ""
            kind = DataError if state.startswith(_PERMANENT) or is_wrong_login(text) else StorageError
            raise kind(f"PostgreSQL, for {self._where}: {text}") from None


def _bound(sql: str, parameters: Parameters) -> str:
    return rewrite(sql, parameters, lambda name, follows_in: literal(parameters[name], follows_in))


def _text(value: object) -> str | None:
    return None if value is None else str(value)
