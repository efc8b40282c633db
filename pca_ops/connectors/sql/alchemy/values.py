"""A driver's Python values to Arrow, and back."""

from __future__ import annotations

import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column, as_texts
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import from_strings, from_vector, is_list, plain_type
from pca_ops.data.keys import cast_exactly
from pca_ops.data.selection import Selection, not_numeric
from pca_ops.errors import DataError, TargetError

LISTS = pa.list_(pa.float64())

ToArrow = Callable[[Sequence[Any]], pa.Array]


def value_reader(feature: pa.Field, declared: pa.DataType, selection: Selection, where: str) -> ToArrow:
    """How a column's values become Arrow, given its type as a feature and the type that its database declares."""
    name = feature.name
    if feature.type == LISTS and (name not in selection.carried or not selection.feature_columns):
        return partial(list_column, name=name, where=where)
    if name not in selection.carried:
        return partial(number_column, name=name, where=where)
    read_key = partial(key_column, name=name, where=where, if_all_null=declared)
    if feature.type == pa.date32() and name in selection.partition:
        return lambda values: as_dates(read_key(values))
    return read_key


def number_column(values: Sequence[Any], name: str, where: str) -> pa.Array:
    """A feature or a weight. A driver's types can change from row to row, so every value counts."""
    with suppress(TypeError):  # Several times as fast, and it takes neither text nor NULL.
        return from_vector(np.frombuffer(array("d", values)))
    kinds = set(map(type, values))
    if {str, bytes} & kinds:
        text = next(value for value in values if isinstance(value, str | bytes))
        raise not_numeric({name: f"it holds the text {text!r:.40}"}, where)
    # NumPy would read a buffer as digits, and each member of a list as a row.
    if others := [kind.__name__ for kind in kinds if not issubclass(kind, (Real, Decimal, np.bool_, NoneType))]:
        raise not_numeric({name: f"it holds {min(others)} values"}, where)
    return from_vector(np.array(values, dtype=float))


def list_column(values: Sequence[Any], name: str, where: str) -> pa.Array:
    """A feature whose values are lists of numbers, or those in JSON."""
    try:
        return pa.array(list(map(_floats, values)), LISTS)
    except (TypeError, ValueError, RecursionError):
        raise not_numeric({name: "only some of its values are JSON lists of numbers"}, where) from None


def _floats(value: Any) -> Any:
    if isinstance(value, list):
        return [float(item) if isinstance(item, int | Decimal) else item for item in value]
    return None if value is None else json.loads(value, parse_int=float)


def key_column(values: Sequence[Any], name: str, where: str, if_all_null: pa.DataType) -> pa.Array:
    """A key, in the type that its values have."""
    kinds = set(map(type, values))
    with suppress(OverflowError):  # The common keys do without `pa.array`, which imports pandas.
        if kinds == {int}:
            return from_vector(np.array(values, np.int64))
    if kinds == {str}:
        return from_strings(values)
    kinds.discard(NoneType)
    if not kinds:
        return pa.nulls(len(values), if_all_null)
    if kinds == {time} and any(value and value.tzinfo for value in values):  # Arrow's time of day has no zone.
        return pa.array(as_texts(values), pa.string())
    try:
        if len(kinds) > 1 and kinds != {int, float}:  # Arrow would turn text into bytes, or a time into its date.
            raise TypeError(" and ".join(sorted(kind.__name__ for kind in kinds)))
        if kinds == {datetime} and len({value.tzinfo is None for value in values if value}) > 1:
            raise TypeError("times with a zone and without")
        try:
            column = pa.array(values)
        except OverflowError:
            column = pa.array(values, pa.uint64())
        if kinds == {dict} and column.to_pylist() != list(values):  # Arrow gives each the fields of all others.
            raise TypeError("objects of several shapes")
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise DataError(f"Column {name!r} of {where} mixes types ({error}). Cast it to one in the query.") from None
    if pa.types.is_decimal128(column.type):  # A precision taken from the values would differ from day to day.
        return column.cast(pa.decimal128(38, column.type.scale))
    return column


def as_dates(column: pa.Array) -> pa.Array:
    """A DATE column of a database that stores dates as text. One that holds anything else stays as it is."""
    if column.type == pa.string():
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.date32())
    return column


def type_in_text(value: object) -> pa.DataType | None:
    """The type that a text stands for in a database that lacks it: a list of numbers, or a date."""
    if not isinstance(value, str):
        return None
    with suppress(ValueError, RecursionError):
        items = json.loads(value)
        if isinstance(items, list) and {int, float} & set(map(type, items)):
            return LISTS
    with suppress(ValueError):
        if date.fromisoformat(value).isoformat() == value:
            return pa.date32()
    return None


def python_values(column: pa.Array, field: pa.Field) -> list[Any]:
    """A column as drivers take it, with a list as JSON and a UUID as text."""
    kind = plain_type(field.type)
    if pa.types.is_timestamp(kind):
        column = cast_exactly(column, field.with_type(pa.timestamp("us", kind.tz)))
    if pa.types.is_time(kind):
        column = cast_exactly(column, field.with_type(pa.time64("us")))
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    values: list[Any] = np.from_dlpack(column).tolist() if is_number and not column.null_count else column.to_pylist()
    if is_list(kind):
        return [None if value is None else json.dumps(value) for value in values]
    return as_texts(values) if field.type == pa.uuid() else values


class Checksum:
    """Of a column, in any order. A date that went in as text may come back as a date, and 1 as 1.0."""

    def __init__(self) -> None:
        self._by_value = self._by_text = 0

    def add(self, values: Iterable[Any]) -> None:
        """Take in more of the column's values."""
        for value in map(_comparable, values):
            self._by_value += hash((value,))
            self._by_text += hash(str(value))

    def matches(self, other: Checksum) -> bool:
        """Whether the two columns hold the same values, or the same texts."""
        return self._by_value == other._by_value or self._by_text == other._by_text


def changed_key(field: pa.Field, column: Column, table: TableName) -> TargetError:
    """The error for a key whose checksum differs once it is stored."""
    return TargetError(
        f"Column {field.name!r} of table {table} is {column.type}, and does not keep the values written to it "
        f"({field.type}). Check its type and the table's triggers, or write to Parquet."
    )


def _comparable(value: object) -> object:
    if isinstance(value, timedelta) and value.days == 0:  # MySQL's drivers give a time of day as a duration.
        return (datetime.min + value).time()
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
