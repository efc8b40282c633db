"""Between Arrow's many types and the few that Delta and Iceberg have."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from pca_ops.data.arrays import is_list, plain_type
from pca_ops.errors import TargetError

_SAME_VALUES = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
_WIDER = {
    pa.null(): pa.string(),  # The first partition's types bind the later ones, which may have values.
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def with_fields(kind: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """A type with each of the fields directly inside it changed. Lists and texts become the ordinary kind."""
    if pa.types.is_struct(kind):
        return pa.struct(map(change, kind))
    if pa.types.is_map(kind):
        return pa.map_(change(kind.key_field).with_nullable(False), change(kind.item_field))
    if is_list(kind):
        return pa.list_(change(kind.value_field))
    return _SAME_VALUES.get(kind, kind)


def unannotated(kind: pa.DataType) -> pa.DataType:
    """A table's type as its rows are given: with no ids, and with NULL allowed at every depth."""
    return with_fields(kind, lambda field: pa.field(field.name, unannotated(field.type)))


def storable(kind: pa.DataType) -> pa.DataType:
    """The type of a new table's column for values of this type. Those that would change are refused as they arrive."""
    if kind == pa.uuid():
        return kind
    kind = plain_type(kind)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_time(kind):
        return pa.time64("us")
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if kind in _WIDER:
        return _WIDER[kind]
    return with_fields(kind, lambda field: pa.field(field.name, storable(field.type)))


def refuse_private_types(schema: pa.Schema, table: object) -> None:
    """Raise for a type such as a pandas period. A table would keep only its numbers, which mean nothing alone."""
    for column in schema:
        if name := _private_type(column):
            raise TargetError(f"Column {column.name!r} is a {name}, for which {table} has no type. Convert it first.")


def _private_type(field: pa.Field) -> str | None:
    """An extension that this process has not loaded lives in the field's metadata."""
    name = getattr(field.type, "extension_name", (field.metadata or {}).get(b"ARROW:extension:name", b"").decode())
    if name and not name.startswith("arrow."):
        return str(name)
    inner = (_private_type(field.type.field(index)) for index in range(field.type.num_fields))
    return next(filter(None, inner), None)


def holds_struct(kind: pa.DataType) -> bool:
    """Whether the type has named fields at any depth. A map's entries count."""
    return pa.types.is_struct(kind) or any(holds_struct(kind.field(index).type) for index in range(kind.num_fields))
