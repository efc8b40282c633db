"""Filters applied to Arrow rows by SQL's rules, from which pyarrow's own differ for NULL and NaN."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pca_ops.errors import OptionError
from pca_ops.spec.filters import Filter
from pca_ops.spec.partition import value_text
from pca_ops.spec.values import moment

_MOST_LISTED = 900  # Some databases bind no more values in one statement.
_TEXT = (pa.string(), pa.large_string())
_KERNELS = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


@dataclass(frozen=True)
class Range:
    """Where a column's wanted values lie, in terms that every database reads alike. The bounds are included."""

    column: str
    among: list[Any] | None = None
    lowest: Any = None
    highest: Any = None


def ranges_of(filters: Sequence[Filter], schema: pa.Schema) -> Iterator[Range]:
    """What a database may test in advance. Its collation could order text otherwise, so text is only matched."""
    for condition in filters:
        kind = schema.field(condition.column).type
        is_ordered = pa.types.is_integer(kind) or pa.types.is_date(kind)
        if not (is_ordered or kind in _TEXT) or _compares_text_with_times(condition, kind):
            continue
        try:
            values = typed_values(condition, kind).drop_null().to_pylist()
        except OptionError:
            continue  # The rows' own type decides, which may be wider than the one that was declared.
        if condition.comparison in ("==", "in") and len(values) <= _MOST_LISTED:
            yield Range(condition.column, among=values)
        elif is_ordered and condition.comparison in (">", ">="):
            yield Range(condition.column, lowest=values[0])
        elif is_ordered and condition.comparison in ("<", "<="):
            yield Range(condition.column, highest=values[0])


def all_hold(filters: Sequence[Filter], rows: pa.RecordBatch, is_typed: bool = True) -> pa.Array:
    """True for the rows that every filter keeps. Unless they are typed, only their values gave the columns' types."""
    test = holds if is_typed else _holds_untyped
    return reduce(pc.and_, (test(condition, rows[condition.column]) for condition in filters))


def _holds_untyped(condition: Filter, column: pa.Array) -> pa.Array:
    """In SQLite, one batch of a column's numbers may all be whole."""
    try:
        return holds(condition, column)
    except OptionError:
        if not pa.types.is_integer(column.type):
            raise
        return holds(condition, column.cast(pa.float64(), safe=False))


def holds(condition: Filter, column: pa.Array) -> pa.Array:
    """True where the condition holds, and false or null elsewhere."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if condition.comparison == "is":
        return column.is_null()
    if condition.comparison == "is not":
        return column.is_valid()
    if condition.comparison == "not in" and not condition.values:
        return pa.repeat(True, len(column))
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), pa.bool_())
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())  # Arrow compares no half floats.
    if _compares_text_with_times(condition, column.type):
        column = _as_times(column, condition.column)

    values = typed_values(condition, column.type)
    if condition.comparison == "in":
        return pc.is_in(column, values, skip_nulls=True)
    if condition.comparison == "not in":
        if values.null_count:
            return pa.nulls(len(column), pa.bool_())
        return pc.and_(column.is_valid(), pc.invert(pc.is_in(column, values)))
    mask = pc.call_function(_KERNELS[condition.comparison], [column, values[0]])
    if pa.types.is_floating(column.type) and condition.comparison in (">", ">="):
        return pc.or_(mask, pc.is_nan(column))  # In PostgreSQL, DuckDB and Spark, NaN is above every number.
    return mask


def _compares_text_with_times(condition: Filter, kind: pa.DataType) -> bool:
    """A time has many spellings, and SQLite and folders' names hold times as text."""
    return kind in _TEXT and any(isinstance(value, datetime) for value in condition.values)


def _as_times(column: pa.Array, name: str) -> pa.Array:
    encoded = column.dictionary_encode()
    try:
        times = [moment(text) for text in encoded.dictionary.to_pylist()]
    except ValueError as error:
        raise OptionError(f"Option 'filters' compares column {name!r} with a time, so its text {error}.") from None
    return pa.array(times, pa.timestamp("us", "UTC")).take(encoded.indices)


def typed_values(condition: Filter, kind: pa.DataType) -> pa.Array:
    """The condition's values in the column's type. One that the type cannot hold is refused, and never rounded."""
    scalars = []
    for value in condition.values:
        try:
            scalars.append(_scalar(value, kind))
        except (pa.ArrowException, ValueError, OverflowError):
            raise OptionError(
                f"Option 'filters' compares column {condition.column!r} with {value!r}, "
                f"which is no value of its type, {kind}."
            ) from None
    return pa.array(scalars, kind)


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    if value is None:
        return pa.scalar(None, kind)
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(value)
    if pa.types.is_date(kind) and moment(value).time() != time():
        raise ValueError(value)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return pa.scalar(moment(value)).cast(kind)
    if isinstance(value, bytes):
        return pa.scalar(value).cast(kind)
    if pa.types.is_integer(kind) and isinstance(value, float | bool):  # SQLite and MySQL hold true as 1.
        return pa.scalar(value).cast(kind)
    # Through text, 0.1 stays one tenth in a decimal, and 2 does not become true.
    return pa.scalar(value_text(value)).cast(kind)
