"""PostgreSQL's types and Arrow's."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column, is_binary, refuse_nested_key
from pca_ops.data.arrays import from_rows, is_list, plain_type, to_vector
from pca_ops.data.keys import cast_exactly
from pca_ops.errors import DataError
from pca_ops.spec.partition import TimeType

DECLARED = b"postgres_type"  # In a field's metadata: the type to create its column with.
_ARROW = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_NAMES = {kind: name for name, kind in _ARROW.items()}
_VECTORS = ("vector", "halfvec")
_EARLIEST_DAY = -2_500_000  # from 1970; PostgreSQL's dates begin in 4713 BC
_ARRAY_HEADER = 20  # bytes before the first element, in a one-dimensional array's binary form


@dataclass(frozen=True)
class PostgresType:
    """The type of a column of a table or a query."""

    declared: str  # as in CREATE TABLE, such as numeric(10,2)
    name: str  # as in pg_type, such as numeric; an array's starts with _
    built_in: bool
    is_filled: bool = False  # whether the column has a default, or is generated

    @property
    def is_array(self) -> bool:
        return self.name.startswith("_") or self.name in _VECTORS

    @property
    def is_text(self) -> bool:
        return self.name in ("text", "varchar", "bpchar", "citext")

    @property
    def holds_scores(self) -> bool:
        digits = self._digits()
        return self.name.lstrip("_") in ("float4", "float8", "numeric", "vector") and (not digits or digits[1] >= 6)

    @property
    def column(self) -> Column:
        time_type = next((kind for kind in get_args(TimeType) if kind == self.name), None)
        return Column(
            self.declared,
            is_text=self.is_text,
            is_integer=self.name in ("int2", "int4", "int8"),
            keeps_spelling=self.is_text,
            holds_scores=self.holds_scores,
            time_type=time_type,
            is_filled=self.is_filled,
        )

    def takes_unchanged(self, field: pa.Field) -> bool:
        """Whether the driver's bytes for the field are of this type, with no limit that could round or pad them."""
        sent = wire_name(wire_type(field))
        if sent.endswith("[]"):
            sent = "_" + sent.removesuffix("[]")
        same = self.name == sent or (sent, self.name) == ("text", "varchar")
        return same and ("(" not in self.declared or self.declared == declared_type(field))

    def feature_type(self) -> pa.DataType:
        """How the column reads as a feature."""
        element = "float4" if self.name in _VECTORS else self.name.lstrip("_")
        kind = pa.float64() if element in ("numeric", "money") else _ARROW.get(element, pa.string())
        return pa.list_(kind) if self.is_array else kind

    def key_field(self, name: str) -> pa.Field:
        """How the column reads as a key. What Arrow has no exact type for travels as text."""
        digits = self._digits()
        kind = _ARROW.get(self.name, pa.string())
        if digits and not self.is_array and 0 <= digits[1] <= digits[0] <= 38:
            kind = pa.decimal128(*digits)
        return pa.field(name, kind, metadata={DECLARED: self.declared} if self.built_in else None)

    def as_key(self, column: str) -> str:
        """An expression that gives the column as `key_field` says."""
        return column if self.name in _ARROW else f"{column}::text"

    def as_float(self, column: str, target: str) -> str:
        """An expression of type `target`, or an array of it, with NaN for each NULL number."""
        step = {"bool": "::int", "money": "::numeric", "_bool": "::int[]", "_money": "::numeric[]"}.get(self.name, "")
        if not self.is_array:
            return f"coalesce({column}{step}::{target}, 'NaN')"
        return f"array_replace({column}{'::real[]' if self.name in _VECTORS else step}::{target}[], NULL, 'NaN')"

    def _digits(self) -> tuple[int, int] | None:
        match = re.match(r"numeric\((\d+),(-?\d+)\)", self.declared)
        return (int(match[1]), int(match[2])) if match else None


def as_read(column: pa.Array, field: pa.Field) -> pa.Array:
    """A column as the driver gave it. Both infinite times come from it as dates long before the earliest."""
    if is_list(field.type):
        return _unpack(column, field.type.value_type, field.name)
    if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
        is_date = pa.types.is_date(field.type)
        counts = to_vector(column.view(pa.int32() if is_date else pa.int64()), pa.float64())
        if (counts < _EARLIEST_DAY * (1 if is_date else 86_400e6)).any():
            raise DataError(
                f"Column {field.name!r} holds an infinite date, which cannot be carried. In a query, turn it into "
                "NULL, a date such as 9999-12-31, or text."
            )
    return cast_exactly(column, field)


def _unpack(sent: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """Lists from what `array_send` gave. NumPy does this many times faster than the driver reads numbers."""
    present = sent.drop_null()
    if not len(present):
        return pa.nulls(len(sent), pa.list_(kind))
    offsets = np.frombuffer(present.buffers()[1], np.int32, len(present) + 1, 4 * present.offset)
    size, itemsize = int(offsets[1] - offsets[0]), kind.bit_width // 8
    data = present.buffers()[2]
    if (np.diff(offsets) != size).any() or (np.ndarray(len(present), ">i4", data, offsets[0], (size,)) != 1).any():
        raise DataError(f"Column {name!r} must hold one-dimensional arrays, all of the same length and none empty.")
    shape = (len(present), (size - _ARRAY_HEADER) // (4 + itemsize))  # Each element follows its own length.
    numbers = np.ndarray(shape, f">f{itemsize}", data, offsets[0] + _ARRAY_HEADER + 4, (size, 4 + itemsize))
    lists = from_rows(numbers.astype(f"f{itemsize}", order="C"))
    if not sent.null_count:
        return lists
    valid = to_vector(sent.is_valid(), pa.float64()) > 0
    return lists.take(pa.array(valid.cumsum() - 1, mask=~valid))


def wire_type(field: pa.Field) -> pa.DataType:
    """The Arrow type in which the driver can send the field."""
    kind = plain_type(field.type)
    if is_list(kind):
        return pa.list_(wire_type(kind.value_field))
    if kind in _NAMES and field.type != pa.uuid():
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64() if kind == pa.uint32() else pa.int32()
    refuse_nested_key(field, kind)
    if is_binary(kind) and field.type != pa.uuid():
        return pa.binary()
    if pa.types.is_time(kind):
        return pa.time64("us")
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(kind, pa.string())


def wire_name(kind: pa.DataType) -> str:
    """PostgreSQL's name for a type that the driver sends."""
    return f"{_NAMES[kind.value_type]}[]" if is_list(kind) else _NAMES[kind]


def declared_type(field: pa.Field) -> str:
    """The type of a new column: the source's own, where the field came from PostgreSQL."""
    kind = plain_type(field.type)
    declared = (field.metadata or {}).get(DECLARED, b"").decode()
    # Metadata can also come from a file, so it goes into SQL only if it is no more than a type.
    if re.fullmatch(r"[a-z ]+(\(\d+(,-?\d+)?\))?[a-z ]*(\[\])?", declared):
        return str(declared)
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    return {pa.uuid(): "uuid", pa.uint64(): "numeric(20,0)"}.get(field.type) or wire_name(wire_type(field))
