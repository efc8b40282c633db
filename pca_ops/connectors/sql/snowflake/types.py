"""Snowflake's types and Arrow's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.alchemy.values import LISTS
from pca_ops.connectors.sql.dialect import Column, as_texts
from pca_ops.connectors.sql.sent import sent_type
from pca_ops.data.arrays import is_list
from pca_ops.data.keys import cast_exactly
from pca_ops.spec.partition import TimeType

_DECLARED = {
    pa.bool_(): "BOOLEAN",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP_NTZ",
    pa.timestamp("us", "UTC"): "TIMESTAMP_TZ",
    pa.large_binary(): "BINARY",
    pa.large_string(): "VARCHAR",
}
_STAGED = {
    pa.uuid(): pa.large_string(),
    pa.uint64(): pa.decimal128(38, 0),
    pa.float32(): pa.float64(),
    pa.timestamp("ns"): pa.timestamp("us"),
}
# By the connector's codes for text, a date, an array and a vector.
_BY_CODE: dict[object, pa.DataType] = {2: pa.string(), 3: pa.date32(), 10: LISTS, 16: LISTS}
_NUMBER_CODE = 0
_TIME_TYPES: dict[str, TimeType] = {
    "DATE": "date",
    "TIMESTAMP_NTZ": "timestamp",
    "TIMESTAMP_LTZ": "timestamptz",
    "TIMESTAMP_TZ": "timestamptz",
}


def result_type(column: Sequence[Any]) -> pa.DataType:
    """The type of a column in a cursor's description, or the null type."""
    _, code, _, _, _, scale, _ = column
    return pa.int64() if code == _NUMBER_CODE and not scale else _BY_CODE.get(code, pa.null())


def described(declared: str, scale: int | None, is_filled: bool) -> Column:
    """A column of an existing table."""
    return Column(
        declared,
        is_text=declared == "TEXT",
        is_integer=declared == "NUMBER" and not scale,
        keeps_spelling=declared == "TEXT",
        holds_scores=declared in ("FLOAT", "TEXT", "ARRAY", "VARIANT") or (scale or 0) >= 6,
        time_type=_TIME_TYPES.get(declared),
        is_filled=is_filled,
    )


def staged_type(field: pa.Field) -> pa.DataType:
    """A column's type in the Parquet files that Snowflake loads."""
    kind = sent_type(field)
    if is_list(kind):
        return pa.list_(staged_type(field.with_type(kind.value_type)))
    return _STAGED.get(kind, kind)


def as_staged(column: pa.Array, field: pa.Field) -> pa.Array:
    """The column under `staged_type`."""
    if column.type == pa.uuid():
        return pa.array(as_texts(column.to_pylist()), pa.large_string())
    return cast_exactly(column, field.with_type(staged_type(field)))


def declared_type(field: pa.Field) -> str:
    """The type of a new column."""
    kind = staged_type(field)
    if is_list(kind):
        return "ARRAY"
    if pa.types.is_decimal(kind):
        return f"NUMBER({kind.precision}, {kind.scale})"
    return _DECLARED[kind]
