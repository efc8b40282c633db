"""Every database but PostgreSQL, through one streaming SQLAlchemy path."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, cast

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.connectors.sql.generic_types import (
    column_type,
    described,
    driver_values,
    key_column,
    number_column,
    partition_indexes,
)
from pca_ops.connectors.sql.session import PARTITION_INDEX, Column, Parameters, Query, Where, digest
from pca_ops.connectors.sql.text import TableName, names_read, rewrite
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.output import KEY
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, OptionError, StorageError, TargetError, missing_extra, suggestion

_MYSQL_FLOAT = 4  # The protocol's code for single precision, which the server prints with six digits.
_LOCK_SECONDS = 3600
_VALUES_AT_ONCE = 200_000  # As Python objects, each takes some 40 bytes.
# Mistakes that drivers report in the same class as an outage.
_PERMANENT = re.compile(
    r"no such|syntax error|not a database|readonly|ambiguous|denied|Unknown (column|database)|(?i:duplicate) column"
    r"|Incorrect \w+ value|doesn't (exist|have a default)"
)


class GenericSession:
    def __init__(self, url: sa.URL, where: str, control: Control, creator: Callable[[], Any] | None = None) -> None:
        self._where, self._control = where, control
        options: dict[str, Any] = {"creator": creator} if creator else {}
        try:
            if url.get_driver_name() == "mysqlconnector":
                options["connect_args"] = {"buffered": False}
            self._engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **options)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            if url.get_backend_name() in ("mysql", "mariadb"):
                raise missing_extra(f"A URL that starts with mysql+pymysql:// ({error})", "mysql") from None
            raise OptionError(f"No driver is installed for {where}: {error}") from None
        self._dialect = self._engine.dialect.name
        self._mysql, self._sqlite = self._dialect in ("mysql", "mariadb"), self._dialect == "sqlite"
        self.max_name_bytes = 64 if self._mysql else self._engine.dialect.max_identifier_length
        self.max_columns = 2000 if self._sqlite else 1000
        self._described = pa.schema([])
        self._thread_id: int | None = None
        with self._guarded():
            self._connection = self._engine.connect()
        self._driver = cast(Any, self._connection.connection.driver_connection)
        if self._sqlite:
            self._driver.isolation_level = None  # The driver's own BEGIN comes too late to cover a CREATE.
            self.execute(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000}", {})
        if self._mysql:
            self.execute("SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), net_write_timeout = 3600", {})
            ((self._thread_id,),) = self.fetch("SELECT CONNECTION_ID()", {})

    def close(self) -> None:
        with suppress(Exception):
            self._connection.close()

    def quote(self, name: str | TableName) -> str:
        parts = [name] if isinstance(name, str) else filter(None, (name.schema, name.name))
        quoted = ".".join(map(self._engine.dialect.identifier_preparer.quote_identifier, parts))
        # The preparer doubles % for some drivers, and so does the text() that this name goes into.
        return quoted.replace("%%", "%") if self._engine.dialect.paramstyle in ("format", "pyformat") else quoted

    def as_text(self, name: str) -> str:
        return self.quote(name)

    def execute(self, sql: str, parameters: Parameters) -> None:
        with self._guarded():
            self._connection.execute(self._text(sql, parameters))

    def fetch(self, sql: str, parameters: Parameters, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self._guarded():
            statement = self._first(sql, parameters, limit) if limit else self._text(sql, parameters)
            return [tuple(row) for row in self._connection.execute(statement)]

    def equals(self, name: str, column: Column, parameter: str) -> str:
        quoted = self.quote(name)
        if self._mysql and column.is_text:
            exact = "CAST(CONVERT({} USING utf8mb4) AS BINARY)".format
            return f"{quoted} = :{parameter} AND {exact(quoted)} = {exact(f':{parameter}')}"
        return f"{quoted} = :{parameter}{' COLLATE BINARY' * self._sqlite}"

    def address(self, table: TableName) -> tuple[object, ...]:
        if self._sqlite:
            server: object = os.path.realpath(self.fetch("PRAGMA database_list", {})[0][2])
        else:
            url = self._engine.url
            server = (
                self.fetch("SELECT @@hostname, @@port", {})[0] if self._mysql else (url.host, url.port, url.database)
            )
        return server, (table.schema or self._engine.dialect.default_schema_name or "").lower(), table.name.lower()

    def describe(self, query: Query) -> pa.Schema:
        if query.table and not self._exists(query.table):
            with self._guarded():
                known = sa.inspect(self._connection).get_table_names(query.table.schema)
            raise DataError(f"There is no {self._where}.{suggestion(query.table.name, known)}")
        with self._guarded(), self._connection.execute(self._first(query.sql, query.parameters, 0)) as result:
            columns = [(name, self._mysql and code == _MYSQL_FLOAT) for name, code, *_ in result.cursor.description]
        names = {name for name, _ in columns}
        # SQLite renames a repeated column to name:1.
        columns = [(re.sub(r":\d+$", "", name) if name.rpartition(":")[0] in names else name, s) for name, s in columns]
        # An unknown type must not pass for float32 among columns that are.
        self._described = pa.schema([(name, pa.float32() if single else pa.float64()) for name, single in columns])
        return self._described

    def key_schema(self, keys: list[str]) -> pa.Schema | None:
        return None

    def tables_read(self, query: Query) -> set[tuple[object, ...]]:
        names, pending = set(), {query.table} if query.table else names_read(query.sql)
        with self._guarded():
            inspector = sa.inspect(self._connection)
            views = {name.lower(): name for name in inspector.get_view_names()}
            while pending:
                names.add(table := pending.pop())
                if view := views.get(table.name.lower()):
                    pending |= names_read(inspector.get_view_definition(view)) - names
        return set(map(self.address, names))

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        names, sql = self._described.names, query.sql
        singles = {name for name in selection.columns if self._described.field(name).type == pa.float32()}
        if query.table or singles:  # Otherwise the query runs as written, which keeps its ORDER BY.
            names = selection.columns
            columns = (f"CAST({self.quote(name)} AS DOUBLE)" if name in singles else self.quote(name) for name in names)
            origin = self.quote(query.table) if query.table else f"({self._whole(query)} LIMIT {2**63}) q"
            sql = f"SELECT {', '.join(columns)} FROM {origin}"
        rows = min(budget.block_rows(selection.width), max(1, _VALUES_AT_ONCE // len(names)))
        carried = {*selection.keys, *selection.partition}
        with self._guarded():
            result = self._connection.execute(
                self._text(sql, query.parameters), execution_options={"stream_results": True}
            )
            try:
                codes = [code if self._mysql else None for _, code, *_ in result.cursor.description]
                readers = {
                    name: partial(key_column, mysql_code=code) if name in carried else number_column
                    for name, code in zip(names, codes, strict=True)
                }
                while part := result.fetchmany(rows):
                    values = dict(zip(names, zip(*part, strict=True), strict=True))
                    yield pa.record_batch({n: readers[n](values[n], n, self._where) for n in selection.columns})
            except BaseException:
                with suppress(Exception):  # Or closing the cursor would first read every row that is left.
                    self._cancel()
                    result.close()
                raise

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        with self._guarded():
            if self._mysql:
                lock = {"name": f"pca_ops_{digest(self.address(table)[1:])}", "seconds": _LOCK_SECONDS}
                if self.fetch("SELECT GET_LOCK(:name, :seconds)", lock) != [(1,)]:
                    raise StorageError(f"Another run has held table {table} for an hour.")
            self._connection.commit()  # A snapshot from before the lock would miss the last holder's rows.
            if self._sqlite:
                self.execute("BEGIN IMMEDIATE", {})
            yield  # Closing the connection frees the lock, and after an error rolls back.
            self._control.check()
            self._connection.commit()

    def columns(self, table: TableName) -> dict[str, Column] | None:
        if not self._exists(table):
            return None
        with self._guarded():
            inspector = sa.inspect(self._connection)
            options = inspector.get_table_options(table.name, table.schema) if self._mysql else {}
            columns = inspector.get_columns(table.name, table.schema)
        if (engine := options.get(f"{self._dialect}_engine", "")).lower() in ("myisam", "aria", "memory", "csv"):
            raise TargetError(f"Table {table} uses {engine}, which cannot roll back a failed run. Make it InnoDB.")
        return {column["name"]: described(column["type"], self._sqlite) for column in columns}

    def partition_columns(self, table: TableName) -> list[str]:
        with self._guarded():
            indexes = sa.inspect(self._connection).get_indexes(table.name, table.schema)
        ours = (index for index in indexes if str(index["name"]).startswith(PARTITION_INDEX))
        return [str(name) for index in ours for name in index["column_names"]]

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        columns = [sa.Column(field.name, column_type(field, field.name in indexed), quote=True) for field in schema]
        created = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema, quote=True)
        partition_indexes(created, indexed)
        with self._guarded():
            created.create(self._connection)

    def index(self, table: TableName, columns: list[str]) -> None:
        if self._mysql:  # While this waits for an open transaction to end, so does every new reader.
            self.execute("SET lock_wait_timeout = 1", {})
        with self._guarded():
            found = sa.Table(table.name, sa.MetaData(), schema=table.schema, autoload_with=self._connection)
            for index in partition_indexes(found, columns):
                index.create(self._connection)

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Where) -> None:
        if self._mysql:
            self._refuse_shifted_times(table, schema)
        binds = [f"p{index}" for index in range(len(schema))]
        names = ", ".join(map(self.quote, schema.names))
        sql = f"INSERT INTO {self.quote(table)} ({names}) VALUES ({', '.join(f':{bind}' for bind in binds)})"
        compiled = self._text(sql, dict.fromkeys(binds)).compile(self._engine)
        checksums = {name: _Checksum() for name in self._retyped_keys(table, schema)}
        step = max(1, _VALUES_AT_ONCE // len(schema))
        for batch in (whole.slice(start, step) for whole in batches for start in range(0, whole.num_rows, step)):
            values = {field.name: driver_values(batch.column(field.name), field, self._dialect) for field in schema}
            for name, checksum in checksums.items():
                checksum.add(values[name])
            rows = zip(*values.values(), strict=True)
            bound: Any = list(rows) if compiled.positional else [dict(zip(binds, row, strict=True)) for row in rows]
            with self._guarded():
                self._connection.exec_driver_sql(str(compiled).strip(), bound)

        for name, written in checksums.items():
            stored = _Checksum()
            text = self._text(f"SELECT {self.quote(name)} FROM {self.quote(table)} WHERE {scope.sql}", scope.parameters)
            with self._guarded():
                for part in (
                    self._connection.execute(text, execution_options={"yield_per": step}).scalars().partitions()
                ):
                    stored.add(part)
            if stored.by_value != written.by_value and stored.by_text != written.by_text:
                raise TargetError(
                    f"Column {name!r} of table {table} has a type that changes the values written to it "
                    f"({schema.field(name).type}). Change its type, or let the run create the table."
                )

    def _refuse_shifted_times(self, table: TableName, schema: pa.Schema) -> None:
        """Times are sent in UTC, and MySQL's TIMESTAMP takes them to be in the session's zone."""
        if not (zoned := [field.name for field in schema if getattr(field.type, "tz", None)]):
            return
        ((zone,),) = self.fetch("SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)", {})
        if zone in ("UTC", "Etc/UTC", "+00:00"):
            return
        columns = self.columns(table) or {}
        for name in zoned:
            if columns[name].time_type == "timestamptz":
                raise TargetError(
                    f"Column {name!r} of table {table} is a TIMESTAMP, which a session in the zone {zone} would shift. "
                    "Make it DATETIME(6), to hold UTC."
                )

    def _retyped_keys(self, table: TableName, schema: pa.Schema) -> list[str]:
        """The keys whose columns have a type that the stage would not have chosen."""
        with self._guarded():
            found = sa.inspect(self._connection).get_columns(table.name, table.schema)
        types = {column["name"]: column["type"] for column in found}

        def spelled(kind: sa.types.TypeEngine[Any]) -> str:
            text = "" if isinstance(kind, sa.types.NullType) else kind.compile(self._engine.dialect)
            return re.sub(r"(?<=INT)\(\d+\)| (CHARACTER SET|COLLATE) .*", "", text)

        keys = (field for field in schema if KEY in (field.metadata or {}))
        return [
            field.name
            for field in keys
            if spelled(types[field.name]) not in {spelled(column_type(field, indexed)) for indexed in (False, True)}
        ]

    def _exists(self, table: TableName) -> bool:
        with self._guarded():
            return sa.inspect(self._connection).has_table(table.name, table.schema)

    def _whole(self, query: Query) -> str:
        """The query without its semicolon. MariaDB keeps a subquery's order only under a LIMIT, which may follow."""
        sql = rewrite(query.sql, query.parameters, lambda name, _: f":{name}", mysql=self._mysql)
        return f"SELECT * FROM ({sql}) limited" if re.search(r"\blimit\b", sql, re.IGNORECASE) else sql

    def _text(self, sql: str, parameters: Parameters) -> sa.TextClause:
        binds: dict[str, sa.BindParameter[Any]] = {}

        def bind(name: str, follows_in: bool) -> str:
            binds[name] = sa.bindparam(name, parameters[name], expanding=follows_in)
            return f":{name}"

        text = rewrite(sql, parameters, bind, lambda piece: piece.replace(":", "\\:"), self._mysql)
        return sa.text(text).bindparams(*binds.values())

    def _first(self, sql: str, parameters: Parameters, limit: int) -> sa.Select[Any]:
        return sa.select(sa.text("*")).select_from(self._text(sql, parameters).columns().subquery("q")).limit(limit)

    def _cancel(self) -> None:
        if self._thread_id:
            with closing(self._engine.connect()) as other:
                other.exec_driver_sql(f"KILL QUERY {int(self._thread_id)}")
        else:
            (self._driver.interrupt if self._sqlite else self._driver.cancel)()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._control.interruptible(self._cancel):
                yield
        except sa.exc.DBAPIError as error:
            by_class = isinstance(error, sa.exc.ProgrammingError | sa.exc.IntegrityError | sa.exc.DataError)
            kind = DataError if by_class or _PERMANENT.search(str(error.orig)) else StorageError
            raise kind(f"The database, for {self._where}: {error.orig}") from None


class _Checksum:
    """Of a column, in any order. A date that went in as text may come back as a date, and 1 as 1.0."""

    def __init__(self) -> None:
        self.by_value = self.by_text = 0

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            self.by_value += hash((value,))
            self.by_text += hash(str(value))
