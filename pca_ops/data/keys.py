"""The rule that a key arrives unchanged or the run fails: which type holds a key, and how it is cast to that type."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa

from pca_ops.data.arrays import element_type, is_list, plain_type
from pca_ops.errors import DataError

_DECIMAL_DIGITS = 38  # Polars cannot open a wider decimal, and DuckDB rounds it.
_EXTENSION = b"ARROW:extension:"
# Arrow cannot select rows of a view, and other readers do not know it.
_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class _NoCommonTypeError(Exception):
    """A value of one type would mean something else as the other."""


def common_field(fields: Sequence[pa.Field], where: str) -> pa.Field:
    """The output's field for a key that the parts of a source hold as `fields`.

    An extension that this process has not loaded, such as a pandas period, lives in a field's metadata. It is kept,
    since the stored numbers mean nothing without it.
    """
    name = fields[0].name
    extensions = {_extension_of(field) for field in fields if field.type != pa.null()}
    if len(extensions) > 1:
        described = [b" ".join(value for _, value in found).decode(errors="replace") for found in extensions]
        raise _mixed(name, [text or "a plain one" for text in described], where)
    metadata = dict(next(iter(extensions), ()))
    return pa.field(name, common_type([field.type for field in fields], name, where), metadata=metadata or None)


def common_type(kinds: Sequence[pa.DataType], name: str, where: str) -> pa.DataType:
    """The type to write a key as, given its types in the parts of a source.

    Types that differ in kind, such as text and numbers, are refused. Where only the values can tell, as with integers
    beside floats, `cast_exactly` decides.
    """
    try:
        return reduce(_common, map(_portable, kinds))
    except _NoCommonTypeError:
        raise _mixed(name, [str(kind) for kind in kinds], where) from None


def holds(existing: pa.DataType, kind: pa.DataType) -> bool:
    """Whether a target's column of the type `existing` can take values of `kind`, given that each is cast exactly."""
    if kind in (existing, pa.null()):
        return True
    if existing == pa.null():
        return False
    if pa.types.is_floating(element_type(kind)):
        same_shape = is_list(kind) == is_list(existing) and _list_size(kind) == _list_size(existing)
        theirs = element_type(existing)
        return same_shape and pa.types.is_floating(theirs) and theirs.bit_width >= element_type(kind).bit_width
    try:
        _common(_portable(existing), _portable(kind))
    except _NoCommonTypeError:
        return False
    return True


def cast_exactly(column: pa.Array, field: pa.Field) -> pa.Array:
    """The column under the field's type. Raises DataError if that would change any value."""
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    try:
        before = _decoded(column)
        if pa.types.is_integer(before.type) and pa.types.is_decimal(field.type):
            # Arrow would ask for room for the largest integer. Of a decimal, it looks at the values.
            before = before.cast(pa.decimal128(20, 0))
        after = before.cast(plain_type(field.type))
        if _may_round(before.type, after.type):
            _refuse_changes(before, after, field)
        if pa.types.is_dictionary(field.type):
            after = after.dictionary_encode()
        return after.cast(field.type)
    except pa.ArrowException as error:
        raise _changed(field, str(error)) from None


def _portable(kind: pa.DataType) -> pa.DataType:
    """The type in a form that holds any number of rows, and that every reader opens."""
    if pa.types.is_dictionary(kind):
        # Each file has categories of its own, so their number can outgrow a small index, and they have no one order.
        return pa.dictionary(pa.int32(), _portable(kind.value_type))
    if pa.types.is_decimal(kind) and kind.precision <= _DECIMAL_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    return _VIEWS.get(kind, kind)


def _common(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or second == pa.null():
        return first
    if first == pa.null():
        return second
    if _is_foreign_extension(first) or _is_foreign_extension(second):
        raise _NoCommonTypeError
    first, second = _portable(plain_type(first)), _portable(plain_type(second))
    if first == second:
        return first
    if is_list(first) and is_list(second):
        return pa.list_(_common(_portable(first.value_type), _portable(second.value_type)))
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        if first.names != second.names:
            raise _NoCommonTypeError
        return pa.struct({field.name: _common(field.type, second.field(field.name).type) for field in first})
    if pa.types.is_map(first) and pa.types.is_map(second):
        return pa.map_(_common(first.key_type, second.key_type), _common(first.item_type, second.item_type))
    return _common_scalar(first, second)


def _common_scalar(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    families = {_family(first), _family(second)}
    if families == {"integer", "float"}:
        return pa.float64()
    if families in ({"decimal"}, {"integer", "decimal"}):
        scale = max(kind.scale for kind in (first, second) if pa.types.is_decimal(kind))
        return pa.decimal128(_DECIMAL_DIGITS, min(scale, _DECIMAL_DIGITS))
    if len(families) > 1:
        raise _NoCommonTypeError
    if families == {"instant"} and first.tz != second.tz:
        first, second = pa.timestamp(first.unit, "UTC"), pa.timestamp(second.unit, "UTC")
    schemas = [pa.schema({"key": first}), pa.schema({"key": second})]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise _NoCommonTypeError from None


def _family(kind: pa.DataType) -> str:
    """Types of one family differ only in range or precision."""
    if pa.types.is_integer(kind):
        return "integer"
    if pa.types.is_floating(kind):
        return "float"
    if pa.types.is_decimal(kind):
        return "decimal"
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if pa.types.is_timestamp(kind) and kind.tz:
        return "instant"
    return "other"


def _may_round(before: pa.DataType, after: pa.DataType) -> bool:
    """Whether to check a cast by undoing it. Arrow's own checks let 0.1 into a float32, and '007' become 7."""
    if _family(before) == "text":
        return _family(after) in ("integer", "float")
    return before != after and _family(after) != "text"


def _refuse_changes(before: pa.Array, after: pa.Array, field: pa.Field) -> None:
    restored = after.cast(before.type, safe=False)
    if restored.equals(before):
        return
    for old, new, back in zip(before, after, restored, strict=True):
        if not old.equals(back) and str(old) != str(back):  # NaN equals nothing, but reads the same.
            raise _changed(field, f"{old} would become {new}.")


def _decoded(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return _decoded(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return _decoded(column.dictionary).take(column.indices)
    return column.cast(_VIEWS.get(column.type, column.type))


def _is_foreign_extension(kind: pa.DataType) -> bool:
    """Arrow's own extensions, such as a UUID, mean what their storage does. A pandas period does not."""
    return isinstance(kind, pa.ExtensionType)


def _extension_of(field: pa.Field) -> tuple[tuple[bytes, bytes], ...]:
    entries = (field.metadata or {}).items()
    return tuple(sorted((key, value) for key, value in entries if key.startswith(_EXTENSION)))


def _list_size(kind: pa.DataType) -> int | None:
    return getattr(kind, "list_size", None)


def _mixed(name: str, kinds: list[str], where: str) -> DataError:
    return DataError(f"Column {name!r} has the types {' and '.join(sorted(set(kinds)))} in {where}. Give it one type.")


def _changed(field: pa.Field, why: str) -> DataError:
    return DataError(f"Column {field.name!r} cannot be written as {field.type} unchanged: {why}")
