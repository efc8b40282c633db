"""Filters as PyIceberg's expressions, by which it skips manifests, hidden partitions and files."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

import pyarrow as pa
from pyiceberg import expressions

from pca_ops.data.filtering import typed_values
from pca_ops.spec.filters import Filter

_COMPARISONS: dict[str, Any] = {
    "==": expressions.EqualTo,
    "in": expressions.In,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
}


def row_filter(filters: Sequence[Filter], schema: pa.Schema) -> expressions.BooleanExpression:
    """An expression that holds for every row that the filters keep, and maybe for others."""
    expression: expressions.BooleanExpression = expressions.AlwaysTrue()
    for condition in filters:
        if condition.column in schema.names:
            expression &= _expression(condition, schema.field(condition.column).type)
    return expression


def _expression(condition: Filter, kind: pa.DataType) -> expressions.BooleanExpression:
    """Floats are left out, since Iceberg orders NaN and the two zeros otherwise than SQL does."""
    is_text = kind == pa.string() and not any(isinstance(value, date) for value in condition.values)
    is_time = kind == pa.date32() or (pa.types.is_timestamp(kind) and kind.unit == "us")
    if not (is_text or is_time or pa.types.is_integer(kind)) or condition.comparison not in _COMPARISONS:
        return expressions.AlwaysTrue()
    values = typed_values(condition, kind).drop_null().to_pylist()
    operand = values if condition.comparison == "in" else values[0]
    expression: expressions.BooleanExpression = _COMPARISONS[condition.comparison](condition.column, operand)
    return expression
