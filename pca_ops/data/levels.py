"""From an Arrow column of any scalar type to categories. A level is text, so that every source gives the same."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_strings, from_vector
from pca_ops.linalg.categories import Categories, Level


def to_categories(column: pa.Array) -> Categories:
    """Only the distinct values become Python objects."""
    if isinstance(column, pa.ExtensionArray) and column.type != pa.uuid():
        column = column.storage
    if column.type == pa.null():
        return Categories(np.zeros(len(column), np.int32), [None])
    if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > len(column):
        column = column.dictionary_decode()  # It has the dictionary of a whole row group, or of a whole table.
    if isinstance(column, pa.DictionaryArray):
        indices, values = column.indices, column.dictionary
        if indices.type != pa.int32():  # Even a cast that does nothing imports pyarrow.compute.
            indices = indices.cast(pa.int32())
    else:
        encoded = (column.storage if column.type == pa.uuid() else column).dictionary_encode()
        indices, values = encoded.indices, encoded.dictionary.cast(column.type)
    levels = _levels(values)
    if indices.null_count:
        indices = indices.fill_null(from_vector(np.array([len(levels)], np.int32))[0])
        levels.append(None)
    return Categories(np.from_dlpack(indices), levels)


def from_categories(categories: Categories) -> pa.Array:
    """A column of text."""
    texts = [level for level in categories.levels if level is not None]
    levels = from_strings(texts)
    if len(texts) < len(categories.levels):  # NULL is always a model's last level.
        levels = pa.concat_arrays([levels, pa.nulls(1, pa.string())])
    return levels.take(from_vector(categories.codes))


def _levels(values: pa.Array) -> list[Level]:
    if pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string()):
        return list(values.cast(pa.string()).to_pylist())  # the same as below, sooner
    if values.type == pa.float32():  # Its 0.1 is that of a float64 only as text.
        values = values.cast(pa.string()).cast(pa.float64())
    return [_level(value) for value in values.to_pylist()]


def _level(value: object) -> Level:
    """Equal numbers are one level whatever their types, since pandas turns integers into floats at the first NULL."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return str(int(value)) if math.isfinite(value) and value == int(value) else _without_zeros(value)
    if isinstance(value, datetime):
        text = (value.astimezone(UTC) if value.tzinfo else value).isoformat()
        return text.removesuffix("T00:00:00")  # pandas holds a date as its midnight.
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _without_zeros(number: float | Decimal) -> str:
    return f"{Decimal(str(number)):f}".rstrip("0")
