"""What differs between databases. A source needs a `Dialect`; a target or a model store a `WritableDialect`."""

from __future__ import annotations

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pyarrow as pa

from pca_ops.connectors.sql.driver import Driver
from pca_ops.connectors.sql.statement import Sql, Value
from pca_ops.connectors.sql.text import TableName, double_quoted
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.errors import OptionError, TargetError
from pca_ops.spec.partition import TimeType

PARTITION_INDEX = "pca_partition_"  # The prefix of the index on a table's partition columns.
LOCK_SECONDS = 3600
_BATCH_BYTES = 6_000_000
_NUMBER = re.compile(r"\s*[-+]?[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    """A user's query, or all of a table."""

    sql: Sql
    table: TableName | None = None
    has_limit: bool = False


@dataclass(frozen=True)
class Column:
    """A column of an existing table."""

    type: str
    is_text: bool
    is_integer: bool
    keeps_spelling: bool  # whether a date written to it as text stays that text
    holds_scores: bool  # whether a float written to it stays one, or a list a list
    time_type: TimeType | None  # where the database has such types
    is_filled: bool  # whether the database gives it a value when a row has none

    @property
    def is_boolean(self) -> bool:
        return self.type.lower() in ("bool", "boolean", "tinyint(1)")


@dataclass(frozen=True)
class Address:
    """Which table a name leads to."""

    database: object  # equal for one database, however it is reached
    table: TableName
    columns: frozenset[str]
    may_be_replica: bool

    def shows(self, target: Address) -> bool:
        """Whether reading this table gives the target's rows. A replica's table has the same name and columns."""
        is_copy = self.may_be_replica and self.columns == target.columns
        return self.table == target.table and (self.database == target.database or is_copy)


class Dialect(ABC):
    """How to read one kind of database, over one connection."""

    driver: Driver
    syntax: str  # sqlglot's name for the dialect
    in_byte_order: str | None = None  # turns the column {} into text that sorts as in Arrow, whatever its collation

    def close(self) -> None:
        """End the connection."""
        self.driver.close()

    def quote(self, name: str) -> str:
        """A column's name, or one part of a table's, as SQL."""
        return double_quoted(name)

    def quote_table(self, table: TableName) -> str:
        """A table's name as SQL."""
        return ".".join(map(self.quote, table.parts))

    def with_exact_parameters(self, query: Query) -> Query:
        """A user's query, with its values bound so that they mean here what they mean in other databases."""
        return query

    def for_writing(self) -> WritableDialect:
        """A connection that can write here, in place of this one. Refuses a database that is only a source."""
        self.close()
        raise unsafe_target("This database is not known to have a lock and a rollback")

    @abstractmethod
    def columns(self, table: TableName) -> dict[str, Column]:
        """Empty if there is no such table."""

    @abstractmethod
    def describe(self, query: Query) -> pa.Schema:
        """The query's columns, typed as they would read as features, without running it."""

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        """The types of the keys in the query last described, or None where only their values tell."""
        return None

    @abstractmethod
    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        """The selected columns of the query last described, in batches of at most about `batch_bytes`."""

    @abstractmethod
    def tables_read(self, query: Query) -> list[Address]:
        """The tables that the query reads, through views too."""


class WritableDialect(Dialect):
    """A database in which a run can take a lock, and a rollback undoes its writes."""

    max_name_bytes: int
    max_columns = 1000
    reflects_indexes = True
    has_decimals = True

    def for_writing(self) -> WritableDialect:
        return self

    def expect_columns(self, names: Iterable[str]) -> None:
        """Learn how a run spells the columns that it writes, for a database that changes their case."""

    def spelled(self, column: str) -> str:
        """The name under which `columns` lists a column that another run may have spelled in another case."""
        return column

    @abstractmethod
    def transaction(self, table: TableName) -> AbstractContextManager[None]:
        """One transaction, during which no other run writes this table. After an error, close the connection."""

    @abstractmethod
    def check_rollback(self, table: TableName) -> None:
        """Refuse a table, which need not exist yet, in which a rollback would not undo a write."""

    def savepoint(self) -> AbstractContextManager[None]:
        """A block after whose refusal by the server the transaction can go on."""
        return nullcontext()

    @abstractmethod
    def address(self, table: TableName) -> Address | None:
        """None if there is no such table."""

    @abstractmethod
    def indexed_columns(self, table: TableName) -> list[str]:
        """The columns of the indexes that `index` added. Empty where the database does not tell."""

    @abstractmethod
    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        """Create a table and its index. This may commit, so it comes before any change to rows."""

    @abstractmethod
    def index(self, table: TableName, columns: list[str]) -> None:
        """Index a table's partition columns. This may commit too."""

    @abstractmethod
    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        """Add rows, which are then all that `scope` selects. Raises rather than change a key to fit its column."""

    def equals(self, name: str, column: Column, value: object) -> Sql:
        """A condition that holds only for exactly this value, whatever the column's collation."""
        return Sql(f"{self.quote(name)} = ", Value(value))

    def as_text(self, name: str) -> str:
        """An expression for a column's value as text, or as it is where the driver's own form will do."""
        return self.quote(name)


def batch_bytes(budget: Budget) -> int:
    """How much one batch may hold."""
    return min(_BATCH_BYTES, budget.largest_block)


def digest(value: object) -> str:
    """A short name for a value, for a lock or an index."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:15]


def index_name() -> str:
    """A name that stays unique when its table is renamed."""
    return PARTITION_INDEX + digest(os.urandom(8))


def unsafe_target(reason: str) -> TargetError:
    """The refusal of a write that could lose rows."""
    return TargetError(
        f"{reason}, so a run that fails or overlaps with another could lose rows. Nothing was written. Write to "
        "Parquet, Delta or Iceberg, or to PostgreSQL, DuckDB, Snowflake, SQLite, or MySQL or MariaDB with InnoDB."
    )


def view_as_target(view: TableName) -> TargetError:
    """The refusal of a view, through which a run would see neither its table's lock nor its records."""
    return TargetError(
        f"{view} is a view, which hides how its table is partitioned and who else writes it, so a run could erase "
        "other rows. Nothing was written. Name the table itself."
    )


def as_number(name: str, column: Column, value: object) -> object:
    """A partition's value for a column of numbers. Left to convert a text, a database could select other rows."""
    if not isinstance(value, str | date):
        return value
    if not _NUMBER.fullmatch(str(value)):
        raise TargetError(
            f"Column {name!r} is {column.type}, which cannot hold the partition's value {str(value)!r}. "
            "Check 'partition', or make the column text."
        )
    return Decimal(str(value))


def refuse_nested_key(field: pa.Field, kind: pa.DataType) -> None:
    """Refuse a key of a type that no column holds."""
    if pa.types.is_nested(kind) or pa.types.is_duration(kind) or pa.types.is_interval(kind):
        raise OptionError(f"Column {field.name!r} is {kind}, which cannot be a table's key. Use a Parquet target.")


def is_binary(kind: pa.DataType) -> bool:
    """Whether the type is one of Arrow's four for bytes."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def as_texts(values: Iterable[object]) -> list[str | None]:
    """Each value as text, and NULL as NULL."""
    return [None if value is None else str(value) for value in values]
