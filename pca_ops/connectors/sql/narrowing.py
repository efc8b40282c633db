"""A source's filters on a table: what its columns' types make of them, and the part that the database applies."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column, Dialect, Query
from pca_ops.connectors.sql.statement import Among, Sql, Value, all_of
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.filtering import Range, ranges_of, typed_values
from pca_ops.data.meanings import ORDERS, ByMeaning, as_number
from pca_ops.errors import OptionError
from pca_ops.spec.filters import Filter
from pca_ops.spec.values import moment

_TIMES = re.compile(r"(date|datetime|timestamp|timestamptz)\b", re.IGNORECASE)
_NUMBERS = re.compile(r"(numeric|decimal|uhugeint|varint|bignum)\b", re.IGNORECASE)
_STARTS_WITH_A_DATE = "GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'"


def as_declared(condition: Filter, column: Column, as_feature: pa.DataType) -> Filter:
    """The filter for a column whose values may arrive in another type than the table declares."""
    if _TIMES.match(column.type):
        return ByMeaning.of(condition, moment)
    if _NUMBERS.match(column.type):
        return ByMeaning.of(condition, as_number)
    if column.type.lower() == "uuid":
        return replace(condition, values=tuple(v.lower() if isinstance(v, str) else v for v in condition.values))
    if as_feature == pa.float32():  # MySQL's arrive as doubles, among which 0.1 is another number.
        return replace(condition, values=tuple(typed_values(condition, as_feature).to_pylist()))
    if column.type.lower().startswith(("interval", "money")) and condition.comparison in ORDERS:
        raise OptionError(
            f"Option 'filters' cannot order column {condition.column!r}, which is {column.type}. Use a query."
        )
    return condition


def narrowed_table(dialect: Dialect, table: TableName, filters: Sequence[Filter]) -> Query | None:
    """A query for the table's rows that the filters may keep, or None where the database can test none of them."""
    schema = pa.schema({name: _tested_as(column, dialect.syntax) for name, column in dialect.columns(table).items()})
    ordered = schema.names if dialect.in_byte_order else []
    declared = [condition for condition in filters if condition.column in schema.names]
    ranges = ranges_of(declared, schema, ordered)
    conditions = [condition for bounds in ranges for condition in _conditions(dialect, bounds)]
    if not conditions:
        return None
    return Query(Sql(f"SELECT * FROM {dialect.quote_table(table)} WHERE ", all_of(conditions)))


def _tested_as(column: Column, syntax: str) -> pa.DataType:
    if column.is_text:
        return pa.string()
    if column.is_integer:
        return pa.int64()
    if column.time_type == "date":
        return pa.date32()
    if column.time_type or (syntax == "sqlite" and _TIMES.match(column.type)):
        return pa.timestamp("us")
    return pa.null()


def _conditions(dialect: Dialect, bounds: Range) -> Iterator[Sql]:
    column, by_bytes = dialect.quote(bounds.column), dialect.in_byte_order or "{}"
    if bounds.among is not None:
        # MySQL refuses to compare a column with a letter that its character set lacks.
        if dialect.syntax == "mysql" and not all(str(value).isascii() for value in bounds.among):
            column = by_bytes.format(column)
        yield Sql(column, Among(bounds.among))
    if isinstance(bounds.lowest, str) or isinstance(bounds.highest, str):
        column = by_bytes.format(column)
    for sign, bound in ((">=", bounds.lowest), ("<=", bounds.highest)):
        if isinstance(bound, date) and dialect.syntax == "sqlite":  # Times are text, and only most sort by their date.
            yield Sql(f"{column} {sign} ", Value(str(bound)), f" OR {column} NOT {_STARTS_WITH_A_DATE}")
        elif bound is not None:
            yield Sql(f"{column} {sign} ", Value(bound))
