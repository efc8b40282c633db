"""From an Arrow column of maps, or of Spark ML's vectors, to sparse rows."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import is_list, is_numeric, plain_type, to_vector
from pca_ops.data.budget import Budget
from pca_ops.data.levels import to_categories
from pca_ops.errors import DataError
from pca_ops.linalg.labels import Labels
from pca_ops.linalg.rows import Array
from pca_ops.linalg.sparse import SparseRows, starts_of
from pca_ops.model.features import SparseColumn
from pca_ops.spec.model_options import MAX_SPARSE_FEATURES

VECTOR_FIELDS = ["type", "size", "indices", "values"]
_DENSE_VECTOR = 1
_BLOCK_ROWS = 2**16
_VALUE_BYTES = 24  # with its column, and a copy of each


def is_vector(kind: pa.DataType) -> bool:
    """Whether it is the struct in which Spark stores an ML vector."""
    kind = plain_type(kind)
    return bool(pa.types.is_struct(kind) and kind.names == VECTOR_FIELDS)


def sparse_value_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a map or a vector; None for any other type."""
    kind = plain_type(kind)
    if is_vector(kind):
        return pa.float64()
    # Polars, which has no maps, reads one as a list of such pairs.
    is_pairs = is_list(kind) and pa.types.is_struct(kind.value_type) and kind.value_type.names == ["key", "value"]
    if not pa.types.is_map(kind) and not is_pairs:
        return None
    keys, values = (plain_type(field.type) for field in kind.field(0).type)
    return values if is_numeric(values) and not any(map(pa.types.is_nested, (keys, values))) else None


def block_bounds(starts: Array, budget: Budget) -> list[int]:
    """Where to cut rows into blocks, given where each one's values begin and the last one's end."""
    rows, values = len(starts) - 1, int(starts[-1])
    by_values = np.searchsorted(starts, np.linspace(0, values, 2 + values * _VALUE_BYTES // budget.largest_block)[:-1])
    bounds = [0]
    for stop in np.unique([*by_values, rows])[1:].tolist():
        count = -(-(stop - bounds[-1]) // _BLOCK_ROWS)
        bounds += np.linspace(bounds[-1], stop, count + 1).round().astype(int)[1:].tolist()
    return bounds


def to_sparse(column: pa.Array, part: SparseColumn, kind: pa.DataType, labels: Labels) -> SparseRows:
    """The rows, with NaN for a NULL value, and one NaN for a NULL row. A vector's places are added to `labels`."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    rows = _from_vectors(column, part.column, labels) if part.is_vector else _from_maps(column, kind)
    if column.null_count:
        is_null = to_vector(column.is_null(), pa.float64()) > 0
        places = rows.starts[:-1][is_null]
        values, columns = np.insert(rows.values, places, np.nan), np.insert(rows.columns, places, 0)
        rows = SparseRows.of(values, columns, starts_of(rows.lengths + is_null), rows.width, rows.labels)
    return rows


def _from_maps(column: pa.Array, kind: pa.DataType) -> SparseRows:
    """Under labels of their own, so that the order of a row's values depends on no other thread."""
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(column.type.field(0)))
    keys, values = column.flatten().flatten()
    found, own = to_categories(keys), Labels()
    codes = own.add(found.levels).take(found.codes)
    return SparseRows.of(to_vector(values, kind), codes, starts_of(_lengths(column)), len(own), own)


def _from_vectors(column: pa.Array, name: str, labels: Labels) -> SparseRows:
    kinds, sizes, indices, values = column.flatten()
    lengths, is_dense = _lengths(values), to_vector(kinds, pa.float64()) == _DENSE_VECTOR
    for size in np.unique(np.where(is_dense, lengths, to_vector(sizes, pa.float64()))):
        if not np.isnan(size):
            _label_places(int(size), name, labels)
    starts, listed = starts_of(lengths), to_vector(indices.flatten(), pa.float64())
    if (_lengths(indices) != np.where(is_dense, 0, lengths)).any() or not (
        (listed >= 0) & (listed < len(labels))
    ).all():
        raise DataError(f"The vector column {name!r} has a row whose indices do not fit its size or its values.")
    places = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    places[np.repeat(~is_dense, lengths)] = listed
    return SparseRows.of(to_vector(values.flatten(), pa.float64()), places, starts, len(labels), labels)


def _label_places(size: int, name: str, labels: Labels) -> None:
    """Every place of a vector is a feature, whether or not a row has a value in it."""
    if not 0 < size <= MAX_SPARSE_FEATURES:
        raise DataError(f"The vector column {name!r} has the size {size:,}. The limit is {MAX_SPARSE_FEATURES:,}.")
    if not len(labels):
        labels.add(list(map(str, range(size))))
    if len(labels) != size:
        raise DataError(
            f"The vector column {name!r} has the sizes {len(labels):,} and {size:,}. Every vector needs the same size."
        )


def _lengths(lists: pa.Array) -> Array:
    return np.nan_to_num(to_vector(lists.value_lengths(), pa.float64())).astype(np.int64)
