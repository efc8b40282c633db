"""Arrow to NumPy and back. `pa.array` and `to_numpy` import pandas, which takes longer than a small job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pca_ops.linalg.rows import Array

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionary encoding or an extension around it."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_list(kind: pa.DataType) -> bool:
    return isinstance(plain_type(kind), _LISTS)


def element_type(kind: pa.DataType) -> pa.DataType:
    return plain_type(plain_type(kind).value_type if is_list(kind) else kind)


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(element_type(kind)) for test in tests)


def fixed_bytes(kind: pa.DataType) -> int | None:
    """The bytes that any value of this type takes, or None where that depends on the value."""
    kind = plain_type(kind)
    if kind in (pa.null(), pa.bool_()):
        return 1
    if pa.types.is_fixed_size_list(kind):
        element = fixed_bytes(kind.value_type)
        return None if element is None else element * kind.list_size
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind):
        return int(kind.byte_width)
    return None


def decoded_bytes(column: pa.Array) -> int:
    """The bytes that a column takes. Categories of text count once for each row, as a writer spells them out."""
    if isinstance(column, pa.DictionaryArray) and column.type.value_type in (pa.string(), pa.binary()):
        import pyarrow.compute as pc

        lengths = pc.binary_length(column.dictionary).take(column.indices)
        return int(pc.sum(lengths, min_count=0).as_py() + column.indices.nbytes)
    return int(column.nbytes)


def sliced(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    """The batch in parts that hold at most this much, or one row."""
    if batch.num_rows <= 1 or batch.nbytes <= most_bytes:
        yield batch
        return
    step = max(1, batch.num_rows * most_bytes // batch.nbytes)
    for start in range(0, batch.num_rows, step):
        yield from sliced(batch.slice(start, step), most_bytes)


def to_matrix(batch: pa.RecordBatch, kind: pa.DataType) -> Array:
    """Numeric columns as one column-major matrix, with NaN for NULL."""
    columns = batch.columns
    if all(pa.types.is_integer(column.type) and not column.null_count for column in columns) and batch.num_rows:
        # NumPy converts as it copies, where Arrow would make two passes.
        values = np.concatenate(list(map(np.from_dlpack, columns)), dtype=f"f{kind.byte_width}")
        return values.reshape(batch.shape, order="F")
    joined = pa.concat_arrays([as_float(column, kind) for column in columns])
    valid, data = joined.buffers()
    values = np.frombuffer(data, f"f{kind.byte_width}", len(joined))
    if joined.null_count:  # `to_tensor` takes four times as long over NULLs.
        nulls = np.unpackbits(~np.frombuffer(valid, np.uint8), count=len(joined), bitorder="little")
        values[np.flatnonzero(nulls.view(bool))] = np.nan
    return values.reshape(batch.shape, order="F")


def as_float(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind else column.cast(kind, safe=False)


def to_vector(column: pa.Array, kind: pa.DataType) -> Array:
    """A numeric column, with NaN for NULL. Shares memory where it can."""
    if column.type == kind and not column.null_count and len(column):
        return np.from_dlpack(column)
    return to_matrix(pa.RecordBatch.from_arrays([column], ["value"]), kind)[:, 0] if len(column) else np.empty(0)


def from_vector(values: Array) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def from_rows(matrix: Array) -> pa.Array:
    """One list a row."""
    return pa.FixedSizeListArray.from_arrays(from_vector(matrix.ravel()), matrix.shape[1])


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def repeated(value: object, count: int) -> pa.Array:
    if type(value) is int:
        return from_vector(np.full(count, value))
    single = from_strings([value]) if isinstance(value, str) else pa.array([value])
    return pa.repeat(single[0], count)
