"""A table or a query as a source. It runs once; the engine spools it for any later pass."""

from __future__ import annotations

import copy
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Self

import pyarrow as pa

from pca_ops.connectors.source import Chunk
from pca_ops.connectors.sql.dialect import Address, Dialect, Query
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import OptionError
from pca_ops.spec.filters import Filter
from pca_ops.spec.locations import QueryLocation, TableLocation


class SqlSource:
    """The rows of one statement, over a connection that is the caller's to close."""

    row_count: int | None = None

    def __init__(self, dialect: Dialect, location: TableLocation | QueryLocation) -> None:
        self._dialect, self._name = dialect, str(location)
        self._query = _query(dialect, location)
        self.schema = dialect.describe(self._query)

    def __str__(self) -> str:
        return self._name

    def tables_read(self) -> list[Address]:
        """The tables behind the rows. Ask before reading them."""
        return self._dialect.tables_read(self._query)

    def interpreted(self, condition: Filter) -> Filter:
        from pca_ops.connectors.sql.narrowing import as_declared

        declared = self._dialect.columns(self._query.table) if self._query.table else {}
        if condition.column not in declared:
            return condition
        return as_declared(condition, declared[condition.column], self.schema.field(condition.column).type)

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        """The same source, with the filters that the database can apply to a table in its statement."""
        from pca_ops.connectors.sql.narrowing import narrowed_table

        narrow = copy.copy(self)
        if self._query.table:
            narrow._query = narrowed_table(self._dialect, self._query.table, filters) or self._query
        return narrow

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        return self._dialect.key_schema(selection)

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return False

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        with closing(self._dialect.read(self._query, selection, budget)) as batches:
            yield from (Chunk.of(batch) for batch in batches if batch.num_rows)

    def verify(self) -> None:
        """A read sees one snapshot."""


def _query(dialect: Dialect, location: TableLocation | QueryLocation) -> Query:
    if isinstance(location, TableLocation):
        table = TableName.parse(location.table)
        return Query(Sql(f"SELECT * FROM {dialect.quote_table(table)}"), table)
    if location.sql.endswith(".sql"):
        raise OptionError(f"Only the Airflow operator loads a file such as {location.sql}. Give the query's text.")
    from pca_ops.connectors.sql.parsing import parse_query  # A job on tables has no need of sqlglot.

    return dialect.with_exact_parameters(parse_query(location.sql, location.parameters, dialect.syntax))
