"""Filters applied to Arrow rows by SQL's rules, from which pyarrow's own differ for NULL and NaN."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pca_ops.data.arrays import from_strings, from_vector
from pca_ops.data.meanings import ORDERS, by_meaning
from pca_ops.errors import OptionError
from pca_ops.spec.filters import Filter
from pca_ops.spec.partition import value_text
from pca_ops.spec.values import moment

_MOST_LISTED = 900  # Some databases bind no more values in one statement.
_TEXT = (pa.string(), pa.large_string())
_PLAIN_TEXT = re.compile(r"[!-~]*")  # Neither an encoding nor padding with spaces changes how it compares.
_ZONES = timedelta(days=2)
_CACHED_FILTERS = 64
_BELOW_MICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]+)")
_KERNELS = {"==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


@dataclass(frozen=True)
class Range:
    """Where a column's wanted values lie, in terms that every database reads alike. The bounds are included."""

    column: str
    among: list[Any] | None = None
    lowest: Any = None
    highest: Any = None


def ranges_of(filters: Sequence[Filter], schema: pa.Schema, orders_text: Collection[str] = ()) -> Iterator[Range]:
    """What a database may test in advance. Text is only matched, except in the columns that it orders by bytes."""
    for condition in filters:
        kind = schema.field(condition.column).type
        is_exact = pa.types.is_integer(kind) or pa.types.is_date(kind) or kind in _TEXT
        if not (is_exact or pa.types.is_timestamp(kind)) or _is_by_meaning(condition, kind):
            continue
        try:
            values = typed_values(condition, kind).drop_null().to_pylist()
        except OptionError:
            continue  # The rows' own type decides, which may be wider than the one that was declared.
        if is_exact and condition.comparison in ("==", "in") and len(values) <= _MOST_LISTED:
            yield Range(condition.column, among=values)
        elif not values or condition.comparison in ("!=", "not in"):
            continue
        elif kind not in _TEXT or (condition.column in orders_text and all(map(_PLAIN_TEXT.fullmatch, values))):
            yield _range_around(condition, min(values), max(values))


def _range_around(condition: Filter, lowest: Any, highest: Any) -> Range:
    if isinstance(lowest, datetime):  # In whatever time zone a database reads these dates, the times lie between.
        lowest = max(lowest.date(), date.min + _ZONES) - _ZONES
        highest = min(highest.date(), date.max - _ZONES) + _ZONES
    if condition.comparison in (">", ">="):
        return Range(condition.column, lowest=lowest)
    if condition.comparison in ("<", "<="):
        return Range(condition.column, highest=highest)
    return Range(condition.column, lowest=lowest, highest=highest)


class Reach(Enum):
    """For which of some rows a filter holds, as far as is known without reading them."""

    NONE = auto()
    SOME = auto()
    ALL = auto()


@dataclass(frozen=True)
class Bounds:
    """A column's statistics over some rows, with None for what is unknown.

    Text is given as bytes, and a date or a time as the integer that Arrow stores. NaN is left out, as in Parquet.
    """

    rows: int
    nulls: int | None = None
    lowest: Any = None
    highest: Any = None


def reach(condition: Filter, kind: pa.DataType, bounds: Bounds) -> Reach:
    """How far a filter holds for rows with these statistics, in a column of this type."""
    if condition.comparison == "is":
        return _reach(some=bounds.nulls != 0, every=bounds.nulls == bounds.rows)
    if condition.comparison == "is not":
        return _reach(some=bounds.nulls != bounds.rows, every=bounds.nulls == 0)
    if not condition.values:
        return Reach.ALL if condition.comparison == "not in" else Reach.NONE
    if bounds.nulls == bounds.rows or (condition.comparison == "not in" and None in condition.values):
        return Reach.NONE
    values = _as_in_statistics(_Written(condition), kind)
    if bounds.lowest is None or values is None:
        return Reach.SOME
    some, every = _within(condition.comparison, values, bounds.lowest, bounds.highest)
    if pa.types.is_floating(kind):  # Any row may hold NaN.
        holds_for_nan = condition.comparison in (">", ">=", "!=", "not in")
        some, every = some or holds_for_nan, every and holds_for_nan
    return _reach(some, every and bounds.nulls == 0)


def _reach(some: bool, every: bool) -> Reach:
    if every:
        return Reach.ALL
    return Reach.SOME if some else Reach.NONE


def _within(comparison: str, values: list[Any], lowest: Any, highest: Any) -> tuple[bool, bool]:
    """Whether the comparison may hold for some value between these two, and whether it holds for every one."""
    if compare := ORDERS.get(comparison):
        at_the_ends = [compare(lowest, values[0]), compare(highest, values[0])]
        return any(at_the_ends), all(at_the_ends)
    some_match = bisect_left(values, lowest) < bisect_right(values, highest)
    all_match = some_match and lowest == highest
    if comparison in ("==", "in"):
        return some_match, all_match
    return not all_match, not some_match


@dataclass(frozen=True)
class _Written:
    """A filter as a cache's key. To Python, 1, 1.0 and True are one value, and in a column of text they are three."""

    condition: Filter

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Written) and other.condition is self.condition

    def __hash__(self) -> int:
        return id(self.condition)


@lru_cache(_CACHED_FILTERS)
def _as_in_statistics(written: _Written, kind: pa.DataType) -> list[Any] | None:
    """A filter's values in order, and as `Bounds` has them; None for a type whose statistics are not used."""
    condition = written.condition
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if kind in _TEXT and not _is_by_meaning(condition, kind):
        comparable = pa.large_binary()
    elif kind == pa.date32():
        comparable = pa.int32()
    elif pa.types.is_timestamp(kind):
        comparable = pa.int64()
    elif pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()):
        comparable = kind
    else:
        return None
    return sorted(typed_values(condition, kind).drop_null().cast(comparable).to_pylist())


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
        return from_vector(np.ones(len(column), bool))
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), pa.bool_())
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())  # Arrow compares no half floats.
    if column.type == pa.string_view():
        column = column.cast(pa.large_string())
    if column.type in _TEXT and (meant := by_meaning(condition)):
        texts = column.dictionary_encode()
        return from_vector(np.array(meant.holds_for(texts.dictionary.to_pylist()), bool)).take(texts.indices)

    values = typed_values(condition, column.type)
    if column.type == pa.uuid():
        column, values = column.storage, values.storage
    if pa.types.is_floating(column.type) and condition.comparison in ("in", "not in"):
        values = pa.concat_arrays([values, pc.negate(values.filter(pc.invert(values.cast(pa.bool_()))))])  # -0 is 0.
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


def _is_by_meaning(condition: Filter, kind: pa.DataType) -> bool:
    return kind in _TEXT and by_meaning(condition) is not None


def typed_values(condition: Filter, kind: pa.DataType) -> pa.Array:
    """The condition's values in the column's type. One that the type cannot hold is refused, and never rounded."""
    return _typed_values(_Written(condition), kind)


@lru_cache(_CACHED_FILTERS)
def _typed_values(written: _Written, kind: pa.DataType) -> pa.Array:
    typed = [pa.nulls(0, kind)]
    for value in written.condition.values:
        try:
            typed.append(_typed(value, kind))
        except (pa.ArrowException, ValueError, OverflowError):
            raise OptionError(
                f"Option 'filters' compares column {written.condition.column!r} with {value!r}, "
                f"which is no value of its type, {kind}."
            ) from None
    return pa.concat_arrays(typed)


def _typed(value: Any, kind: pa.DataType) -> pa.Array:
    """An array of this one value."""
    if value is None:
        return pa.nulls(1, kind)
    if pa.types.is_floating(kind) and str(value).strip().lower().lstrip("+-") == "nan":
        raise ValueError(value)
    if pa.types.is_date(kind) and moment(value).time() != time():
        raise ValueError(value)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _time(value).cast(kind)
    if pa.types.is_time(kind):
        return pa.array([time.fromisoformat(str(value))]).cast(kind)
    if isinstance(value, bytes):
        return pa.array([value]).cast(kind)
    if kind == pa.uuid():
        return pa.array([UUID(str(value)).bytes], kind)
    if pa.types.is_binary(kind) and not isinstance(value, str):  # The digit 1 is not the byte of MySQL's BIT(1).
        raise ValueError(value)
    if pa.types.is_integer(kind) and isinstance(value, float | bool):  # SQLite and MySQL hold true as 1.
        return from_vector(np.array([value])).cast(kind)
    if pa.types.is_integer(kind) and str(value).lower() in ("true", "false"):
        return _typed(str(value).lower() == "true", kind)
    # Through text, 0.1 stays one tenth in a decimal, and 2 does not become true.
    return from_strings([value_text(value)]).cast(kind)


def _time(value: Any) -> pa.Array:
    """In microseconds, or in nanoseconds where its text has them."""
    count, unit = int(np.datetime64(moment(value).replace(tzinfo=None), "us").view(np.int64)), "us"
    if (finer := _BELOW_MICROSECONDS.search(str(value))) and int(finer[1]):
        count, unit = count * 1000 + int(finer[1].ljust(3, "0")[:3]), "ns"
    return from_vector(np.array([count], np.int64)).cast(pa.timestamp(unit, "UTC"))
