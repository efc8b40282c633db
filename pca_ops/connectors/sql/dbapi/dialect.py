"""Reading a database of which little is known but how it quotes a name."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import pyarrow as pa
import sqlglot

from pca_ops.connectors.sql import other
from pca_ops.connectors.sql.alchemy.values import LISTS, ToArrow, value_reader
from pca_ops.connectors.sql.dbapi.driver import DbApiDriver, Piece, Result
from pca_ops.connectors.sql.dbapi.types import POSTGRES_CODES, named_type, shown_type
from pca_ops.connectors.sql.dialect import Address, Column, Dialect, Query, WritableDialect, batch_bytes, unsafe_target
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import is_numeric, sliced
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, OptionError, TargetError

# sqlglot's names, where they are not SQLAlchemy's.
_SYNTAXES = {"awsathena": "athena", "cockroachdb": "postgres", "impala": "hive", "mssql": "tsql"}
# Their connections have no rollback that spans statements, or no lock for which a second run would wait.
_ONLY_SOURCES = {"athena", "bigquery", "clickhouse", "databricks", "hive", "presto", "redshift", "trino"}


class DbApi(Dialect):
    """A query runs as it is written and starts when it is described, since not every database can nest one."""

    driver: DbApiDriver
    glimpse = " WHERE 1 = 0"  # of a table, to learn its columns. Some warehouses bill a LIMIT as a whole scan.

    def __init__(self, driver: DbApiDriver, login: Login) -> None:
        self.driver, self._login = driver, login
        kind = login.url.get_backend_name()
        self.syntax = _SYNTAXES.get(kind) or (kind if sqlglot.Dialect.get(kind) else "")
        if self.syntax in ("presto", "trino"):  # They have no collations.
            self.in_byte_order = "{}"
        self._types: dict[str, pa.DataType] = {}  # of the query last described; null where unknown
        self._features = pa.schema([])
        self._running: Iterator[Piece] | None = None  # a user's query
        self._table: TableName | None = None

    def quote(self, name: str) -> str:
        return sqlglot.exp.to_identifier(name, quoted=True).sql(self.syntax)

    def for_writing(self) -> WritableDialect:
        """A second connection, through SQLAlchemy, which must then prove its lock and its rollback."""
        self.close()
        if self.syntax in _ONLY_SOURCES:
            raise unsafe_target(f"The database of {self.driver.where} is not known to have a lock and a rollback")
        try:
            return other.connect(self._login)
        except (OptionError, DataError) as error:
            raise unsafe_target(f"SQLAlchemy cannot use this connection to take a lock ({error})") from None

    def describe(self, query: Query) -> pa.Schema:
        self._table = query.table
        result = self.driver.start(Sql(query.sql, self.glimpse) if query.table else query.sql)
        first = next(result.pieces, None)
        if not query.table:
            self._running = chain([] if first is None else [first], result.pieces)
        names = self.names(result)
        self._types = dict(zip(names, map(self.declared_type, result.description), strict=True))
        features = []
        for place, name in enumerate(names):
            shown = None if first is None else shown_type(first, place)
            declared = self._types[name]
            features.append((name, shown or (pa.float64() if declared == pa.null() else declared)))
        self._features = pa.schema(features)
        return self._features

    def names(self, result: Result) -> list[str]:
        """The names by which a job knows a result's columns."""
        return [str(name) for name, *_ in result.description]

    def declared_type(self, column: Sequence[Any]) -> pa.DataType:
        """The type of a column in a cursor's description, or the null type."""
        if self.syntax in ("postgres", "redshift"):
            return POSTGRES_CODES.get(column[1], pa.null())
        return named_type(column[1])

    def columns(self, table: TableName) -> dict[str, Column]:
        """Known only for the table last described, and only as far as a filter needs."""
        return {name: _column(kind) for name, kind in self._types.items()}

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        names, pieces = self._features.names, self._running
        if pieces is None:
            assert self._table, "a query was started when it was described"
            names = selection.columns
            select = f"SELECT {', '.join(map(self.quote, names))} FROM "
            rows = Sql(self.quote_table(self._table)) if query.table else Sql("(", query.sql, ") q")
            pieces = self.driver.start(Sql(select, rows)).pieces
        places = {name: names.index(name) for name in selection.columns}
        readers = {name: self._reader(name, selection) for name in places}
        for piece in pieces:
            if isinstance(piece, pa.RecordBatch):
                columns = [self._from_arrow(piece.column(places[n]), n, selection, readers[n]) for n in places]
            else:
                values = list(zip(*piece, strict=True))
                columns = [readers[name](values[place]) for name, place in places.items()]
            yield from sliced(pa.RecordBatch.from_arrays(columns, list(places)), batch_bytes(budget))

    def _reader(self, name: str, selection: Selection) -> ToArrow:
        return value_reader(self._features.field(name), self._types[name], selection, self.driver.where)

    def _from_arrow(self, column: pa.Array, name: str, selection: Selection, from_values: ToArrow) -> pa.Array:
        if name not in selection.carried or self._features.field(name).type == LISTS:
            return column if is_numeric(column.type) else from_values(column.to_pylist())
        if pa.types.is_signed_integer(column.type):  # Snowflake sends each batch in the narrowest type that holds it.
            return column.cast(pa.int64())
        return column

    def tables_read(self, query: Query) -> list[Address]:
        """Asked of the connection that could write here. Where there is none, no target is among them."""
        try:
            writer = DbApi(DbApiDriver(self._login), self._login).for_writing()
        except TargetError:
            return []
        with closing(writer):
            return writer.tables_read(query)


def _column(kind: pa.DataType) -> Column:
    is_text = kind == pa.string()
    return Column(
        str(kind),
        is_text=is_text,
        is_integer=kind == pa.int64(),
        keeps_spelling=is_text,
        holds_scores=False,
        time_type="date" if kind == pa.date32() else None,
        is_filled=False,
    )
