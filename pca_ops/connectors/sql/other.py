"""Any other database that SQLAlchemy knows. Nothing is declared of it, so it proves its rollback before a write."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.connectors.sql.alchemy.dialect import AlchemyDialect
from pca_ops.connectors.sql.alchemy.driver import AlchemyDriver
from pca_ops.connectors.sql.dialect import PARTITION_INDEX, Column, Query, digest, is_binary, unsafe_target
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.statement import Sql, Value
from pca_ops.connectors.sql.text import TableName
from pca_ops.errors import DataError, PCAError
from pca_ops.spec.partition import TimeType

_LOCKS = "pca_locks"
_COLUMN_TYPES: tuple[tuple[Callable[[pa.DataType], bool], sa.types.TypeEngine[Any]], ...] = (
    (pa.types.is_integer, sa.BigInteger()),
    (pa.types.is_floating, sa.Double()),
    (pa.types.is_boolean, sa.Boolean()),
    (pa.types.is_date, sa.Date()),
    (pa.types.is_time, sa.Time()),
    (is_binary, sa.LargeBinary()),
)


def connect(login: Login) -> OtherDatabase:
    """Open a connection as SQLAlchemy or the hook makes it."""
    return OtherDatabase(AlchemyDriver(login))


class OtherDatabase(AlchemyDialect):
    """The lock is a row of `pca_locks`: no database with transactions lets two of them change one row at once."""

    syntax = ""  # sqlglot's common ground
    reflects_indexes = False

    def __init__(self, driver: AlchemyDriver) -> None:
        super().__init__(driver)
        self.max_name_bytes = driver.engine.dialect.max_identifier_length
        self._locked: TableName | None = None
        self._has_proved_rollback = False

    def quote(self, name: str) -> str:
        dialect = self.driver.engine.dialect
        quoted = dialect.identifier_preparer.quote_identifier(name)
        # The preparer doubles % for some drivers, and so does the statement that this name goes into.
        return quoted.replace("%%", "%") if dialect.paramstyle in ("format", "pyformat") else quoted

    def quote_table(self, table: TableName) -> str:
        return ".".join(map(self.quote, table.parts))

    def database_identity(self) -> object:
        url = self.driver.engine.url
        return url.host, url.port, url.database

    def view_definition(self, table: TableName) -> str | None:
        with suppress(NotImplementedError), self.driver.inspector() as inspector:
            for view in inspector.get_view_names(table.schema):
                if view.lower() == table.name.lower():
                    return inspector.get_view_definition(view, table.schema)
        return None

    def tables_to_sample(self, query: Query) -> list[TableName]:
        """A warehouse may bill for each table that is touched, or end the transaction where one is denied."""
        table = query.table
        return [table] if table and not table.catalog and self.view_definition(table) is None else []

    @contextmanager
    def transaction(self, table: TableName) -> Iterator[None]:
        self.check_rollback(table)
        self._locked = table
        self._lock(table)
        yield
        self._commit()

    def check_rollback(self, table: TableName) -> None:
        super().quote_table(table)  # This refuses a target of three parts, whose columns SQLAlchemy cannot reflect.
        if self._has_proved_rollback:
            return
        self._turn_autocommit_off()
        try:
            self._prove_rollback(table)
        except DataError as error:
            raise unsafe_target(f"No lock can be taken in table {_LOCKS} ({error})") from None
        self._has_proved_rollback = True

    def columns(self, table: TableName) -> dict[str, Column]:
        with self.driver.inspector() as inspector:
            if not inspector.has_table(table.name, table.schema):
                return {}
            return {column["name"]: _described(column) for column in inspector.get_columns(table.name, table.schema)}

    def column_type(self, kind: pa.DataType, indexed: bool) -> str:
        chosen: sa.types.TypeEngine[Any] = sa.String(255) if indexed else sa.Text()
        if pa.types.is_decimal(kind):
            chosen = sa.Numeric(kind.precision, kind.scale)
        elif pa.types.is_timestamp(kind):
            chosen = sa.DateTime(timezone=bool(kind.tz))
        else:
            chosen = next((column for is_kind, column in _COLUMN_TYPES if is_kind(kind)), chosen)
        return chosen.compile(self.driver.engine.dialect)

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        with self._apart():
            super().create(table, schema, indexed)
        if indexed:
            with suppress(PCAError):  # Some databases have no indexes.
                self.index(table, indexed)

    def index(self, table: TableName, columns: list[str]) -> None:
        index, names = self.quote(PARTITION_INDEX + digest(table)), ", ".join(map(self.quote, columns))
        with self._apart():
            self.driver.execute(f"CREATE INDEX {index} ON {self.quote_table(table)} ({names})")

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """For a statement that may end the transaction by itself. The lock is taken again after it."""
        try:
            yield
            self._commit()
        finally:
            self._roll_back()
            if self._locked:
                self._lock(self._locked)

    def _turn_autocommit_off(self) -> None:
        """Drivers have it as a method, as an attribute, or not at all. Only the proof tells whether this worked."""
        self._roll_back()
        with suppress(Exception):
            if callable(self.driver.native.autocommit):
                self.driver.native.autocommit(False)
            else:
                self.driver.native.autocommit = False

    def _prove_rollback(self, table: TableName) -> None:
        locks = TableName(table.schema, _LOCKS)
        if not self.columns(locks):
            schema = pa.schema({"name": pa.string(), "holder": pa.string()})
            try:
                super().create(locks, schema, schema.names)
                self._commit()
            except PCAError:
                self._roll_back()
                if not self.columns(locks):  # Otherwise another run was faster.
                    raise
        if not self._holders(table):
            self.driver.execute(Sql(f"INSERT INTO {self.quote_table(locks)} VALUES (", _lock_name(table), ", '-')"))
            self._commit()
        holder = self._lock(table)
        self._roll_back()
        if holder in self._holders(table):
            raise unsafe_target(f"A rollback does not undo a write in {self.driver.where}")
        self._roll_back()

    def _lock(self, table: TableName) -> str:
        holder = uuid.uuid4().hex
        update = f"UPDATE {self.quote_table(TableName(table.schema, _LOCKS))} SET {self.quote('holder')} = "
        self.driver.execute(Sql(update, Value(holder), f" WHERE {self.quote('name')} = ", _lock_name(table)))
        if holder not in self._holders(table):
            raise unsafe_target(f"A transaction does not see its own write in {self.driver.where}")
        return holder

    def _holders(self, table: TableName) -> list[str]:
        query = f"SELECT {self.quote('holder')} FROM {self.quote_table(TableName(table.schema, _LOCKS))}"
        found = self.driver.fetch(Sql(query, f" WHERE {self.quote('name')} = ", _lock_name(table)))
        return [holder for (holder,) in found]

    def _commit(self) -> None:
        with self.driver.guarded():
            self.driver.connection.commit()

    def _roll_back(self) -> None:
        with self.driver.guarded():
            self.driver.connection.rollback()


def _lock_name(table: TableName) -> Value:
    return Value(table.name.lower())


def _described(column: sa.engine.interfaces.ReflectedColumn) -> Column:
    kind = column["type"]
    time_type: TimeType | None = None
    if isinstance(kind, sa.Date):
        time_type = "date"
    elif isinstance(kind, sa.DateTime):
        time_type = "timestamptz" if kind.timezone else "timestamp"
    scale = getattr(kind, "scale", None)
    filled_by = (column.get("default"), column.get("identity"), column.get("computed"), column.get("autoincrement"))
    return Column(
        repr(kind),
        is_text=isinstance(kind, sa.String),
        is_integer=isinstance(kind, sa.Integer),
        keeps_spelling=isinstance(kind, sa.String),
        holds_scores=not isinstance(kind, sa.Integer | sa.Boolean) and (scale is None or scale >= 6),
        time_type=time_type,
        is_filled=any(filled_by),
    )
