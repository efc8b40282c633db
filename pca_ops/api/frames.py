"""Tables in memory: pandas, Arrow, Polars, NumPy and SciPy, in and out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.api.sparse import WHERE, HeldRows, matrix_rows, pandas_matrix, table_rows
from pca_ops.data.arrays import from_vector, to_vector
from pca_ops.data.blocks import checked, encode, never_sized, sized_by
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.levels import to_categories
from pca_ops.data.selection import MAX_FEATURES, Selection, check_width
from pca_ops.data.sparse import VECTOR_FIELDS
from pca_ops.engines.threads import in_order, merge_all
from pca_ops.errors import DataError, listed
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.features import positions
from pca_ops.spec.model_options import MAX_SPARSE_FEATURES

_LABELLED_PAIRS = pa.list_(pa.struct({"key": pa.string(), "value": pa.float64()}))  # A map could have no NULL key.


class Frame:
    """A table or a matrix. `names` stand for the columns of one that has none."""

    def __init__(self, data: Any, names: list[str] | None = None) -> None:
        self._data, self._library = data, type(data).__module__.partition(".")[0]
        self._matrix: Any = None  # NumPy's, or SciPy's in CSR form
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            self._library = "pandas"
            self.names = [str(name) for name in data.columns.tolist()]
        elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc"):
            self._data = pa.table(data)
            self.names = self._data.column_names
        elif hasattr(data, "tocsr"):
            self._library, self._matrix = "scipy", _as_sparse_matrix(data, names)
            self.names = names or [f"x{index}" for index in range(self._matrix.shape[1])]
        else:
            self._library, self._matrix = "numpy", _as_matrix(_by_label(data, names) if names else data, names)
            self.names = names or [f"x{index}" for index in range(self._matrix.shape[1])]
        self.length = len(self._data) if self._matrix is None else int(self._matrix.shape[0])

    @property
    def labels(self) -> dict[str, Hashable]:
        """A pandas frame's own column labels, by their text."""
        return dict(zip(self.names, self._data.columns, strict=True)) if self._library == "pandas" else {}

    @property
    def is_matrix(self) -> bool:
        return self._matrix is not None

    @property
    def is_float32(self) -> bool:
        """Whether a matrix's numbers are."""
        return bool(self._matrix.dtype == np.float32)

    def is_sparse(self, names: list[str]) -> bool:
        """Whether any of these columns is held without its zeros."""
        if self._library != "pandas":
            return self._library == "scipy"
        return not self._sparse_columns.isdisjoint(names)

    def sparse_matrix(self, selection: Selection) -> Any:
        """The features as a CSR matrix, where they are sparse."""
        names = selection.features.names
        if self._library == "pandas":
            return pandas_matrix(self._pandas_columns(names), selection)
        return self._matrix if names == self.names else self._matrix[:, positions(self.names, names)]

    def sparse_rows(self, selection: Selection, budget: Budget) -> HeldRows:
        """The rows of columns that are sparse, as they are."""
        weights = None
        if selection.weight:
            weights = to_vector(self.table([selection.weight]).column(0).combine_chunks(), pa.float64())
        return matrix_rows(self.sparse_matrix(selection), weights, selection, budget)

    def numbers(self, names: list[str]) -> Array | None:
        """These columns as one matrix, where they are plain numbers that need no reading through Arrow."""
        if self._library == "scipy":
            return None
        if self._matrix is not None:
            position = None if names == self.names else {name: index for index, name in enumerate(self.names)}
            return np.asarray(self._matrix[:, [position[name] for name in names]] if position else self._matrix)
        if self._library != "pandas" or not (self._data.columns.is_unique and set(self.names).issuperset(names)):
            return None
        part = self._data if names == self.names else self._pandas_columns(names)
        kinds = set(part.dtypes.tolist())
        if not all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return None
        return np.asarray(part.to_numpy(_float_type(kinds)))

    def columns(self) -> Columns:
        return Columns(self.schema(), WHERE, MAX_SPARSE_FEATURES if self.is_sparse(self.names) else MAX_FEATURES)

    def schema(self) -> pa.Schema:
        if self._matrix is not None:
            kinds = [pa.from_numpy_dtype(self._matrix.dtype)] * len(self.names)
        elif self._library == "pandas":
            kinds = [_pandas_type(self._data, index, kind) for index, kind in enumerate(self._data.dtypes)]
        else:
            kinds = self._data.schema.types
        return pa.schema(list(zip(self.names, kinds, strict=True)))

    def rows(self, selection: Selection, budget: Budget, values: Array | None = None) -> FrameRows | HeldRows:
        """`values` are the features' `numbers`, where the caller has them already. Sparse columns are made dense."""
        if selection.features.sparse:
            return table_rows(self.table((selection.long if selection.pivot else selection).columns), selection, budget)
        if self._library == "scipy" and not selection.other_columns:
            return FrameRows(
                self.length, selection, budget, partial(_densified, self.sparse_matrix(selection), selection)
            )
        if values is None and not selection.list_columns and not selection.carried:
            values = self.numbers(selection.feature_columns)
        if values is not None:
            weights = self.numbers([selection.weight]) if selection.weight else None
            if weights is not None or not selection.weight:
                return FrameRows(self.length, selection, budget, partial(_matrix_block, values, weights, selection))
        table = self.table(selection.columns)
        for batch in table.to_batches():
            if not selection.features.is_sized:
                selection = sized_by(batch, selection)
        if not selection.features.is_sized:
            raise never_sized(selection, WHERE)
        return FrameRows(self.length, selection, budget, partial(_table_block, table, selection))

    def like(self, values: Array, names: list[str], labels: Mapping[str, Hashable] | None = None) -> Any:
        """New columns of numbers for the same rows, in the same kind of table."""
        if self._matrix is not None:
            return values[0] if np.ndim(self._data) == 1 else values
        if self._library != "pandas":
            return self.like_table(pa.Table.from_arrays(list(map(from_vector, values.T)), names))
        import pandas as pd

        return pd.DataFrame(values, index=self._data.index, columns=_labelled(names, labels), copy=False)

    def like_table(self, table: pa.Table, labels: Mapping[str, Hashable] | None = None) -> Any:
        """New columns of any type for the same rows."""
        converted = self.of_same_kind(table, labels)
        return converted.set_axis(self._data.index) if self._library == "pandas" else converted

    def of_same_kind(self, table: pa.Table, labels: Mapping[str, Hashable] | None = None) -> Any:
        """Any rows, in the same kind of table. A matrix cannot hold every type, so it gets a pandas frame."""
        if self._library == "polars":
            return sys.modules["polars"].from_arrow(table)
        if self._library != "pandas" and not self.is_matrix:
            return table
        return _to_pandas(table).set_axis(_labelled(table.column_names, labels), axis=1)

    @cached_property
    def _sparse_columns(self) -> set[str]:
        return {name for name, kind in zip(self.names, self._data.dtypes, strict=True) if _is_sparse(kind)}

    def _pandas_columns(self, names: list[str]) -> Any:
        position = {name: index for index, name in enumerate(self.names)}
        return self._data.iloc[:, [position[name] for name in names]]

    def table(self, names: list[str]) -> pa.Table:
        """These columns, in Arrow."""
        if self._library == "scipy":
            columns = self._matrix[:, positions(self.names, names)].toarray(order="F").T
            return pa.table(dict(zip(names, columns, strict=True)))
        if self._matrix is not None:
            return pa.table({name: self._matrix[:, self.names.index(name)] for name in names})
        if self._library != "pandas":
            return self._data.select(names)
        columns = {}
        for name, (_, series) in zip(names, self._pandas_columns(names).items(), strict=True):
            try:
                columns[name] = _to_arrow(series)
            except pa.ArrowException as error:
                raise DataError(f"Column {name!r} of {WHERE} mixes types ({error}). Give it one.") from None
        return pa.table(columns)


@dataclass(frozen=True)
class FrameRows:
    length: int
    selection: Selection
    budget: Budget
    block: Callable[[slice], Block]

    def count(self) -> int:
        return self.length

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        return merge_all(merge, self.each(reduce, self.budget.workers(footprint)))

    def each[T](self, work: Callable[[Block], T], workers: int) -> Generator[T | None]:
        def task(rows: slice) -> T | None:
            block = self.block(rows)
            return work(block) if len(block.values) else None

        step = self.budget.block_rows(self.selection.width, 4 if self.selection.float32 else 8)
        slices = (slice(start, min(start + step, self.length)) for start in range(0, self.length, step))
        return in_order((partial(task, rows) for rows in slices), workers, self.budget.threads)


def _labelled(names: list[str], labels: Mapping[str, Hashable] | None) -> list[Hashable]:
    return [(labels or {}).get(name, name) for name in names]


def _matrix_block(values: Array, weights: Array | None, selection: Selection, rows: slice) -> Block:
    block_weights = None if weights is None else weights[rows, 0].astype(float)
    return checked(Block(values[rows], np.arange(rows.start, rows.stop), block_weights), selection, WHERE)[0]


def _densified(matrix: Any, selection: Selection, rows: slice) -> Block:
    values = matrix[rows].toarray().astype(f"f{selection.float_type.byte_width}", copy=False)
    return checked(Block(values, np.arange(rows.start, rows.stop)), selection, WHERE)[0]


def _table_block(table: pa.Table, selection: Selection, rows: slice) -> Block:
    batches = table[rows].to_batches()
    return encode(batches[0] if len(batches) == 1 else pa.concat_batches(batches), selection, rows.start, WHERE).block


def _float_type(kinds: set[np.dtype[Any]]) -> type[np.floating[Any]]:
    return np.float32 if kinds <= {np.dtype("float32"), np.dtype("float16")} else np.float64


def _by_label(data: Any, names: list[str]) -> Any:
    """A pandas row in the order of `names`. Anything else, and a row that is only numbered, as it is."""
    if not hasattr(data, "iloc"):
        return data
    position = {str(label): index for index, label in enumerate(data.index)}
    if not (absent := [name for name in names if name not in position]):
        return data.iloc[[position[name] for name in names]]
    if data.index.dtype.kind in "iu":
        return data
    raise DataError(f"The row lacks {listed(absent)}.")


def _as_matrix(data: Any, names: list[str] | None) -> Array:
    try:
        matrix = np.asarray(np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else data)
        if matrix.dtype.kind not in "fiubO" or not matrix.ndim:
            raise TypeError(f"it is {type(data).__name__} of {matrix.dtype}")
        matrix = matrix.astype(_float_type({matrix.dtype}), copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"The data must be a DataFrame, an Arrow table or a matrix of real numbers: {error}.") from None
    return np.asarray(_with_a_column_for_each(matrix, names))


def _as_sparse_matrix(data: Any, names: list[str] | None) -> Any:
    if data.dtype.kind not in "fiub":
        raise DataError(f"The data must be a matrix of real numbers, and it is one of {data.dtype}.")
    check_width(data.shape[-1], MAX_SPARSE_FEATURES)
    return _with_a_column_for_each(data, names).tocsr()


def _with_a_column_for_each(matrix: Any, names: list[str] | None) -> Any:
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 and names else matrix
    if matrix.ndim != 2 or (names and matrix.shape[1] != len(names)):
        raise DataError(f"The data has shape {matrix.shape}; it needs (rows, {len(names) if names else 'features'}).")
    return matrix


def _pandas_type(frame: Any, index: int, kind: Any) -> pa.DataType:
    if isinstance(kind, np.dtype) and kind.kind in "fiub":
        return pa.from_numpy_dtype(kind)
    if _is_sparse(kind) and kind.subtype.kind in "fiub":
        return pa.from_numpy_dtype(kind.subtype)
    try:
        return _to_arrow(frame.iloc[:, index].dropna().iloc[:100]).type
    except pa.ArrowException:
        return pa.string()


def _is_sparse(kind: Any) -> bool:
    return isinstance(kind, sys.modules["pandas"].SparseDtype)


def _to_arrow(series: Any) -> pa.Array:
    if _is_sparse(series.dtype):
        series = series.sparse.to_dense()
    kind = _map_type(series) if series.dtype == object else None
    return pa.array(series, from_pandas=True) if kind is None else _to_maps(series.tolist(), kind)


def _to_pandas(table: pa.Table) -> Any:
    """Integers with a NULL among them stay integers. As floats, large keys would run together."""
    import pandas as pd

    kinds = {column.type for column in table.columns if column.null_count and pa.types.is_integer(column.type)}
    nullable = {kind: pd.array(np.empty(0, kind.to_pandas_dtype())).dtype for kind in kinds}
    return table.to_pandas(types_mapper=nullable.get)


def _map_type(series: Any) -> pa.DataType | None:
    """Arrow takes dicts for structs, and cannot tell the lists of pairs as which it hands a map to pandas."""
    first = next((value for value in series.dropna() if not isinstance(value, dict | list) or value), None)
    is_dict = isinstance(first, dict) and list(first) != VECTOR_FIELDS
    if is_dict or (isinstance(first, list) and isinstance(first[0], tuple)):
        key = next(iter(_keys_of(first)))
        return pa.map_(pa.string() if key is None else pa.scalar(key).type, pa.float64())
    if first is None and any(isinstance(value, dict) for value in series):
        return pa.map_(pa.string(), pa.float64())
    return None


def _keys_of(row: Any) -> Iterable[Any]:
    if isinstance(row, list):
        return [pair[0] for pair in row if isinstance(pair, tuple)]
    return row if isinstance(row, dict) else ()


def _to_maps(rows: list[Any], kind: pa.DataType) -> pa.Array:
    """Keys of several types become their labels first. Arrow would give all the first one's type, and cut 1.5 to 1."""
    types = set(map(type, chain.from_iterable(map(_keys_of, rows))))
    if len(types) <= 1 and type(None) not in types:
        return pa.array(rows, kind, from_pandas=True)
    label = lru_cache(None, typed=True)(lambda key: to_categories(pa.array([key])).levels[0])
    rows = [list(row.items()) if isinstance(row, dict) else row for row in rows]
    rows = [[(label(key), value) for key, value in row] if isinstance(row, list) else row for row in rows]
    return pa.array(rows, _LABELLED_PAIRS, from_pandas=True)
