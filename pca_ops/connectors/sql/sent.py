"""The few Arrow types in which columns go to a database that takes Arrow or Parquet."""

from __future__ import annotations

import pyarrow as pa

from pca_ops.connectors.sql.dialect import is_binary, refuse_nested_key
from pca_ops.data.arrays import element_type, is_list, plain_type
from pca_ops.data.keys import cast_exactly

_DECIMAL_DIGITS = 38


def sent_type(field: pa.Field) -> pa.DataType:
    """The type in which a column is sent."""
    if field.type == pa.uuid():
        return field.type
    kind = plain_type(field.type)
    if is_list(kind):
        element = sent_type(field.with_type(element_type(kind)))
        return pa.list_(element, getattr(kind, "list_size", -1))
    refuse_nested_key(field, kind)
    if pa.types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if pa.types.is_floating(kind):
        return kind if kind == pa.float64() else pa.float32()
    if pa.types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, _DECIMAL_DIGITS), min(kind.scale, _DECIMAL_DIGITS))
    if pa.types.is_temporal(kind):
        return _sent_time(kind)
    if kind == pa.bool_():
        return kind
    return pa.large_binary() if is_binary(kind) else pa.large_string()


def _sent_time(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_date(kind):
        return pa.date32()
    if pa.types.is_time(kind):
        return pa.time64("us")
    if kind.tz:
        return pa.timestamp("us", "UTC")
    return kind if kind.unit == "ns" else pa.timestamp("us")


def as_sent(batch: pa.RecordBatch, sent: pa.Schema) -> pa.RecordBatch:
    """The batch under the types of `sent_type`."""
    return pa.RecordBatch.from_arrays(list(map(cast_exactly, batch.columns, sent)), schema=sent)
