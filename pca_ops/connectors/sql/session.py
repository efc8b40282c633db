"""What the SQL source, sink and store need of a database connection."""

from __future__ import annotations

import hashlib
from collections.abc import Generator, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from pca_ops.connectors.sql.text import TableName
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.spec.partition import value_text

Parameters = Mapping[str, Any]
PARTITION_INDEX = "pca_partition_"  # An index with this prefix records how the stage partitions a table.


@dataclass(frozen=True)
class Query:
    """A table, or a user's query with its parameters."""

    table: TableName | None
    sql: str
    parameters: Parameters


@dataclass(frozen=True)
class Column:
    """A column of an existing table."""

    type: str
    is_text: bool
    keeps_spelling: bool  # whether a date written to it as text stays that text
    holds_scores: bool  # whether a float written to it stays one, or a list a list
    time_type: Any  # date, timestamp or timestamptz, where the database has such types


class Session(Protocol):
    """One connection. Its errors are the package's own, and a stop cancels its running statement."""

    max_name_bytes: int
    max_columns: int

    def close(self) -> None: ...

    def quote(self, name: str | TableName) -> str: ...

    def as_text(self, name: str) -> str:
        """An expression for a list column's value as text."""

    def execute(self, sql: str, parameters: Parameters) -> None: ...

    def fetch(self, sql: str, parameters: Parameters, limit: int | None = None) -> list[tuple[Any, ...]]: ...

    def equals(self, name: str, column: Column, parameter: str) -> str:
        """A condition that holds only for exactly this value, whatever the column's collation."""

    def address(self, table: TableName) -> tuple[object, ...]:
        """Equal for one table however it is reached."""

    def describe(self, query: Query) -> pa.Schema:
        """The query's columns, typed as they would read as features, without running it."""

    def key_schema(self, keys: list[str]) -> pa.Schema | None:
        """The types of some columns of the query last described, or None where only their values tell."""

    def tables_read(self, query: Query) -> set[tuple[object, ...]]:
        """The addresses of the tables that the query reads, through views too."""

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]: ...

    def transaction(self, table: TableName) -> AbstractContextManager[None]:
        """One transaction, during which no other run writes this table."""

    def columns(self, table: TableName) -> dict[str, Column] | None:
        """None if there is no such table."""

    def partition_columns(self, table: TableName) -> list[str]: ...

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        """Call this before any change to rows: on MySQL it commits."""

    def index(self, table: TableName, columns: list[str]) -> None:
        """Add the index that `partition_columns` reads."""

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Where) -> None:
        """Add rows, which are then all that `scope` selects. Raises rather than change a value to fit its column."""


@dataclass(frozen=True)
class Where:
    sql: str
    parameters: Parameters

    @classmethod
    def matching(cls, session: Session, columns: Mapping[str, Column], values: Parameters) -> Where:
        names = {f"w{index}": name for index, name in enumerate(values)}
        conditions = [session.equals(name, columns[name], parameter) for parameter, name in names.items()]
        # Compared with text, MySQL would take the number 0 to equal every word.
        bound = {
            key: value_text(values[name]) if columns[name].is_text else values[name] for key, name in names.items()
        }
        return cls(" AND ".join(conditions) or "1 = 1", bound)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:15]
