"""MySQL and MariaDB, through any of their drivers."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC
from decimal import Decimal
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from pca_ops.connectors.sql.alchemy.dialect import AlchemyDialect
from pca_ops.connectors.sql.alchemy.driver import AlchemyDriver
from pca_ops.connectors.sql.dialect import (
    LOCK_SECONDS,
    PARTITION_INDEX,
    Column,
    Query,
    as_number,
    batch_bytes,
    digest,
    index_name,
    is_binary,
    unsafe_target,
)
from pca_ops.connectors.sql.driver import Login, PrivilegeError
from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.connectors.sql.text import TableName
from pca_ops.connectors.sql.views import tables_behind
from pca_ops.data.arrays import from_strings, plain_type
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, PCAError, StorageError, TargetError, missing_extra
from pca_ops.spec.partition import TimeType

# The server's errors that a retry may mend: disk and memory, connections, a shutdown, locks, a killed statement.
_OUTAGES = {
    *(3, 1021, 1026, 1030, 1037, 1038, 1041, 1114, 1135, 1180),
    *(1040, 1043, 1047, 1129, 1152, 1158, 1159, 1160, 1161, 1203, 1226, 4031),
    *(1053, 1020, 1205, 1206, 1213, 1412, 3101),
    *(1317, 1927, 1969, 3024),
}
_CLIENT_ERRORS = range(2000, 3000)
_DENIALS = {1044, 1142, 1143, 1227}
# By the protocol's codes. Text, bytes and JSON share theirs, so only their values tell.
_ARROW_TYPES: dict[object, pa.DataType] = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13), pa.int64()),
    **dict.fromkeys((7, 12), pa.timestamp("us")),
    4: pa.float32(),
    5: pa.float64(),
    10: pa.date32(),
}
_NUMBERS = (pa.int64(), pa.float32(), pa.float64())
_COLUMN_TYPES = (
    (pa.types.is_uint64, "BIGINT UNSIGNED"),
    (pa.types.is_integer, "BIGINT"),
    (pa.types.is_floating, "DOUBLE"),
    (pa.types.is_boolean, "BOOL"),
    (pa.types.is_date, "DATE"),
    (pa.types.is_timestamp, "DATETIME(6)"),
    (pa.types.is_time, "TIME(6)"),
    (is_binary, "LONGBLOB"),
)
_TIME_TYPES: dict[str, TimeType] = {"date": "date", "datetime": "timestamp", "timestamp": "timestamptz"}
_TEXT_TYPES = {"char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set"}
_OTHER_NUMBER_TYPES = ("decimal", "double", "float", "year", "bit")
_INDEXED_CHARACTERS = 255
# The column with which a text ends, before IN or before a test for equality.
_BEFORE_IN = re.compile(r"(?:`([^`]+)`|(?<![\w$])([\w$]+))\s*$")
_BEFORE_EQUALS = re.compile(r"(?:`([^`]+)`|(?<![\w$])([\w$]+))\s*(?:=|<>|!=|<=>)[\s(]*$")
_CONNECT_ARGS = {
    "mysqlconnector": {"buffered": False, "use_unicode": True},
    "mysqldb": {"use_unicode": True},
    "pymysql": {"use_unicode": True},
}
_COLUMNS_IN_AN_INDEX = 3  # An index holds 3,072 bytes, and a character takes up to four.


def connect(login: Login) -> MySql:
    """Open a session that gives every row, refuses a value which does not fit, and commits only when it is told to."""
    driver = _Driver(login, **_CONNECT_ARGS.get(login.url.get_driver_name(), {}))
    modes = "CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')"
    driver.execute(f"SET autocommit = 0, sql_mode = {modes}, net_write_timeout = 3600, sql_select_limit = {2**64 - 1}")
    ((driver.thread_id,),) = driver.fetch("SELECT CONNECTION_ID()")
    return MySql(driver)


class _Driver(AlchemyDriver):
    thread_id: int

    def not_installed(self, error: Exception) -> PCAError:
        return missing_extra(f"A URL that starts with mysql+pymysql:// ({error})", "mysql")

    def error_type(self, error: sa.exc.DBAPIError) -> type[PCAError]:
        code = next(iter(error.orig.args), None) if error.orig else None
        if not isinstance(code, int) or code <= 0:
            return super().error_type(error)
        if code in _DENIALS:
            return PrivilegeError
        return StorageError if code in _OUTAGES or code in _CLIENT_ERRORS else DataError

    def cancel(self) -> None:
        with closing(self.engine.connect()) as other:
            other.exec_driver_sql(f"KILL QUERY {int(self.thread_id)}")


class MySql(AlchemyDialect):
    """CREATE commits, a table's engine decides whether it can roll back, and most collations ignore case."""

    syntax = "mysql"
    in_byte_order = "CAST(CONVERT({} USING utf8mb4) AS BINARY)"
    max_name_bytes = 64

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def with_exact_parameters(self, query: Query) -> Query:
        """Beside a number, the server turns a text column into numbers, so that '012' is 12 and every word is 0."""
        parts = list(query.sql.parts)
        compared = [_beside_numbers(before, part) for before, part in pairwise(parts)]
        texts = self._text_columns(query) if any(compared) else set()
        for place, name in enumerate(compared, start=1):
            part = parts[place]
            if name in texts and isinstance(part, Among):
                parts[place] = replace(part, values=list(map(_number_as_text, part.values)))
            elif name in texts and isinstance(part, Value):
                parts[place] = Value(_number_as_text(part.value))
        return replace(query, sql=Sql(*parts))

    def _text_columns(self, query: Query) -> set[str]:
        tables = tables_behind(query, self.syntax, definition_of=lambda _: None)  # A view has columns of its own.
        return {name.lower() for table in tables for name, column in self.columns(table).items() if column.is_text}

    def database_identity(self) -> object:
        return self.driver.fetch("SELECT @@hostname, @@port")[0]

    def result_columns(self, query: Query) -> list[tuple[str, pa.DataType]]:
        return [(name, _ARROW_TYPES.get(code, pa.null())) for name, code in self.driver.description(query.sql)]

    def reading(self, query: Query, types: dict[str, pa.DataType]) -> Sql | None:
        if pa.float32() not in types.values():
            return super().reading(query, types)
        columns = ", ".join(map(self._whole, types))
        if query.table:
            return Sql(f"SELECT {columns} FROM {self.quote_table(query.table)}")
        limit = "" if query.has_limit else f" LIMIT {2**63 - 1}"  # MariaDB keeps a subquery's order only under one.
        return Sql(f"SELECT {columns} FROM (", query.sql, f"{limit}) q")

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        """A table's features come as one text a row, which Arrow parses many times faster than a driver does."""
        features = selection.feature_columns
        if not (query.table and features and all(self._types[name] in _NUMBERS for name in features)):
            return super().read(query, selection, budget)
        texts = ", ".join(f"COALESCE(CAST({self._whole(name)} AS CHAR), 'nan')" for name in features)
        others = selection.other_columns
        columns = ", ".join([f"CONCAT_WS(',', {texts})", *map(self._whole, others)])
        readers = {PACKED: _split_numbers, **{name: self._reader(name, selection) for name in others}}
        statement = Sql(f"SELECT {columns} FROM {self.quote_table(query.table)}")
        return self.driver.batches(statement, list(readers), readers, list(readers), batch_bytes(budget))

    def _whole(self, name: str) -> str:
        """A column with all of its digits. The server prints single precision with six."""
        return f"CAST({self.quote(name)} AS DOUBLE)" if self._types[name] == pa.float32() else self.quote(name)

    def view_definition(self, table: TableName) -> str | None:
        if not self.driver.fetch(Sql("SELECT 1 FROM information_schema.views WHERE ", _named(table))):
            return None
        return str(self.driver.fetch(f"SHOW CREATE VIEW {self.quote_table(table)}")[0][1])

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        schema = table.schema or self.driver.engine.dialect.default_schema_name or ""
        lock = Value(f"pca_ops_{digest((schema.lower(), table.name.lower()))}")
        if self.driver.fetch(Sql("SELECT GET_LOCK(", lock, f", {LOCK_SECONDS})")) != [(1,)]:
            raise StorageError(f"Another run has held table {table} for an hour.")
        self.driver.execute("COMMIT")  # A snapshot from before the lock would miss the last holder's rows.
        yield  # Closing the connection frees the lock.
        self.driver.execute("COMMIT")

    def check_rollback(self, table: TableName) -> None:
        query = Sql(
            "SELECT t.engine, e.transactions, @@autocommit FROM information_schema.tables t "
            "LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE ",
            _named(table),
        )
        for engine, transactions, autocommit in self.driver.fetch(query):
            if autocommit:
                raise unsafe_target("This connection stays in autocommit")
            if not engine:
                raise unsafe_target(f"{table} is a view, which does not tell whether it can roll back")
            if transactions != "YES":
                raise unsafe_target(f"Table {table} uses {engine}, which cannot roll back")

    def columns(self, table: TableName) -> dict[str, Column]:
        query = Sql(
            "SELECT column_name, CAST(column_type AS CHAR), CAST(data_type AS CHAR), numeric_scale, "
            "CAST(column_default AS CHAR), extra FROM information_schema.columns WHERE ",
            *(_named(table), " ORDER BY ordinal_position"),
        )
        return {
            name: Column(
                declared,
                is_text=kind in _TEXT_TYPES,
                is_integer=kind.endswith("int"),
                keeps_spelling=kind in _TEXT_TYPES,
                holds_scores=kind != "bit" and (scale is None or scale >= 6),
                time_type=_TIME_TYPES.get(kind),
                is_filled=default not in (None, "NULL") or "auto_increment" in extra or "GENERATED" in extra,
            )
            for name, declared, kind, scale, default, extra in self.driver.fetch(query)
        }

    def indexed_columns(self, table: TableName) -> list[str]:
        query = Sql("SELECT index_name, column_name FROM information_schema.statistics WHERE ", _named(table))
        return [column for index, column in self.driver.fetch(query) if index.startswith(PARTITION_INDEX)]

    def column_type(self, kind: pa.DataType, indexed: bool) -> str:
        if pa.types.is_decimal(kind):
            return f"DECIMAL({kind.precision}, {kind.scale})"
        text = f"VARCHAR({_INDEXED_CHARACTERS})" if indexed else "LONGTEXT"
        return next((name for is_kind, name in _COLUMN_TYPES if is_kind(kind)), f"{text} COLLATE utf8mb4_bin")

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        definitions = [*self.column_definitions(schema, indexed), *_indexes(list(map(self.quote, indexed)))]
        settings = "SHOW VARIABLES WHERE variable_name IN ('sql_require_primary_key', 'innodb_force_primary_key')"
        if any(value == "ON" for _, value in self.driver.fetch(settings)):
            definitions.append("pca_row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY")
        self.driver.execute(f"CREATE TABLE {self.quote_table(table)} ({', '.join(definitions)}) ENGINE = InnoDB")

    def index(self, table: TableName, columns: list[str]) -> None:
        types = self.columns(table)
        parts = [self.quote(name) + _indexed_length(types[name].type) for name in columns]
        additions = ", ".join(f"ADD {index}" for index in _indexes(parts))
        self.driver.execute("SET lock_wait_timeout = 1")  # While this waits for a transaction, so does every reader.
        try:
            self.driver.execute(f"ALTER TABLE {self.quote_table(table)} {additions}")
        finally:
            self.driver.execute("SET lock_wait_timeout = DEFAULT")

    def equals(self, name: str, column: Column, value: object) -> Sql:
        if column.is_integer or column.type.startswith(_OTHER_NUMBER_TYPES):
            value = as_number(name, column, value)  # The server would take 2026-01-31 for 2026, and a word for 0.
        if column.time_type == "timestamptz":
            self._refuse_shifted_times([name])
        by_collation = super().equals(name, column, value)  # which can use the index
        if not column.is_text:
            return by_collation
        return Sql(by_collation, " AND ", _as_bytes(self.quote(name)), " = ", _as_bytes(Value(value)))

    def driver_values(self, column: pa.Array, field: pa.Field) -> list[Any]:
        values = super().driver_values(column, field)
        if getattr(plain_type(field.type), "tz", None):
            return [None if value is None else value.astimezone(UTC).replace(tzinfo=None) for value in values]
        return values

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        if zoned := [field.name for field in schema if getattr(field.type, "tz", None)]:
            columns = self.columns(table)
            self._refuse_shifted_times([name for name in zoned if columns[name].time_type == "timestamptz"])
        super().insert(table, schema, batches, scope)

    def _refuse_shifted_times(self, timestamps: list[str]) -> None:
        """Times are sent in UTC, and a TIMESTAMP takes them to be in the session's zone."""
        if not timestamps:
            return
        ((zone,),) = self.driver.fetch("SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)")
        if zone not in ("UTC", "Etc/UTC", "+00:00"):
            raise TargetError(
                f"Column {timestamps[0]!r} of {self.driver.where} is a TIMESTAMP, which a session in the zone {zone} "
                "would shift. Make it DATETIME(6), to hold UTC."
            )


def _named(table: TableName) -> Sql:
    """The condition for a table's rows in information_schema."""
    schema = Value(table.schema) if table.schema else "DATABASE()"
    return Sql("table_schema = ", schema, " AND table_name = ", Value(table.name))


def _beside_numbers(before: object, part: object) -> str | None:
    """The column that a bound number, or a list with numbers, is tested against."""
    if isinstance(part, Among):
        pattern, values = _BEFORE_IN, part.values
    elif isinstance(part, Value):
        pattern, values = _BEFORE_EQUALS, [part.value]
    else:
        return None
    if not isinstance(before, str) or not any(isinstance(value, int | float | Decimal) for value in values):
        return None
    found = pattern.search(before)
    return (found[1] or found[2]).lower() if found else None


def _number_as_text(value: object) -> object:
    if isinstance(value, bool):
        value = int(value)
    return str(value) if isinstance(value, int | float | Decimal) else value


def _split_numbers(texts: Sequence[str]) -> pa.Array:
    return pc.split_pattern(from_strings(texts), ",").cast(pa.list_(pa.float64()))


def _as_bytes(text: str | Value) -> Sql:
    return Sql("CAST(CONVERT(", text, " USING utf8mb4) AS BINARY)")


def _indexes(parts: list[str]) -> list[str]:
    starts = range(0, len(parts), _COLUMNS_IN_AN_INDEX)
    return [f"INDEX {index_name()} ({', '.join(parts[at : at + _COLUMNS_IN_AN_INDEX])})" for at in starts]


def _indexed_length(declared: str) -> str:
    """How much of a long text column goes into an index."""
    kind, _, length = declared.removesuffix(")").partition("(")
    is_long = kind.endswith("text") or (kind == "varchar" and int(length) > _INDEXED_CHARACTERS)
    return f"({_INDEXED_CHARACTERS})" if is_long else ""
