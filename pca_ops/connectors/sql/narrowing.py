"""The part of a source's filters that a database applies itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column, Query, WritableDialect
from pca_ops.connectors.sql.statement import Among, Sql, Value, all_of
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.filtering import Range, ranges_of
from pca_ops.spec.filters import Filter

# A column's text in the order of its bytes, as Arrow has it, whatever the column's collation.
_BY_BYTES = {
    "postgres": 'CAST({} AS text) COLLATE "C"',
    "duckdb": 'CAST({} AS text) COLLATE "C"',
    "mysql": "CAST(CONVERT({} USING utf8mb4) AS BINARY)",
    "sqlite": "{} COLLATE BINARY",
}


def narrowed_table(dialect: WritableDialect, table: TableName, filters: Sequence[Filter]) -> Query | None:
    """A query for the table's rows that the filters may keep, or None where the database can test none of them."""
    schema = pa.schema({name: _tested_as(column) for name, column in dialect.columns(table).items()})
    ordered = schema.names if dialect.syntax in _BY_BYTES else []
    declared = [condition for condition in filters if condition.column in schema.names]
    ranges = ranges_of(declared, schema, ordered)
    conditions = [condition for bounds in ranges for condition in _conditions(dialect, bounds)]
    if not conditions:
        return None
    return Query(Sql(f"SELECT * FROM {dialect.quote_table(table)} WHERE ", all_of(conditions)))


def _tested_as(column: Column) -> pa.DataType:
    if column.is_text:
        return pa.string()
    if column.is_integer:
        return pa.int64()
    if column.time_type == "date":
        return pa.date32()
    if column.time_type:
        return pa.timestamp("us")
    return pa.null()


def _conditions(dialect: WritableDialect, bounds: Range) -> Iterator[Sql]:
    column = dialect.quote(bounds.column)
    if bounds.among is not None:
        yield Sql(column, Among(bounds.among))
    if isinstance(bounds.lowest, str) or isinstance(bounds.highest, str):
        column = _BY_BYTES[dialect.syntax].format(column)
    if bounds.lowest is not None:
        yield Sql(f"{column} >= ", Value(bounds.lowest))
    if bounds.highest is not None:
        yield Sql(f"{column} <= ", Value(bounds.highest))
