"""Tables in memory: pandas, Arrow, Polars and NumPy, in and out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector
from pca_ops.data.blocks import checked, encode, never_sized, sized_by
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.selection import Selection
from pca_ops.engines.threads import in_order, merge_all
from pca_ops.errors import DataError, listed
from pca_ops.linalg.rows import Array, Block, T

_WHERE = "the data"


class Frame:
    """A table or a matrix. `names` stand for the columns of one that has none."""

    def __init__(self, data: Any, names: list[str] | None = None) -> None:
        self._data, self._library = data, type(data).__module__.partition(".")[0]
        self._matrix: Array | None = None
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            self._library = "pandas"
            self.names = [str(name) for name in data.columns.tolist()]
        elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc"):
            self._data = pa.table(data)
            self.names = self._data.column_names
        else:
            self._library, self._matrix = "numpy", _as_matrix(_by_label(data, names) if names else data, names)
            self.names = names or [f"x{index}" for index in range(self._matrix.shape[1])]
        self.length = len(self._data if self._matrix is None else self._matrix)

    @property
    def labels(self) -> dict[str, Hashable]:
        """A pandas frame's own column labels, by their text."""
        return dict(zip(self.names, self._data.columns, strict=True)) if self._library == "pandas" else {}

    @property
    def is_matrix(self) -> bool:
        return self._matrix is not None

    def numbers(self, names: list[str]) -> Array | None:
        """These columns as one matrix, where they are plain numbers that need no reading through Arrow."""
        if self._matrix is not None:
            position = None if names == self.names else {name: index for index, name in enumerate(self.names)}
            return self._matrix[:, [position[name] for name in names]] if position else self._matrix
        if self._library != "pandas" or not (self._data.columns.is_unique and set(self.names).issuperset(names)):
            return None
        part = self._data if names == self.names else self._pandas_columns(names)
        kinds = set(part.dtypes.tolist())
        if not all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return None
        return np.asarray(part.to_numpy(_float_type(kinds)))

    def columns(self) -> Columns:
        return Columns(self.schema(), _WHERE)

    def schema(self) -> pa.Schema:
        if self._matrix is not None:
            kinds = [pa.from_numpy_dtype(self._matrix.dtype)] * len(self.names)
        elif self._library == "pandas":
            kinds = [_pandas_type(self._data, index, kind) for index, kind in enumerate(self._data.dtypes)]
        else:
            kinds = self._data.schema.types
        return pa.schema(list(zip(self.names, kinds, strict=True)))

    def rows(self, selection: Selection, budget: Budget, values: Array | None = None) -> FrameRows:
        """`values` are the features' `numbers`, where the caller has them already."""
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
            raise never_sized(selection, _WHERE)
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
        """New columns of any type for the same rows. A matrix cannot hold them, so it gets a pandas frame."""
        if self._library == "polars":
            return sys.modules["polars"].from_arrow(table)
        if self._library not in ("pandas", "numpy"):
            return table
        frame = table.to_pandas().set_axis(_labelled(table.column_names, labels), axis=1)
        return frame if self.is_matrix else frame.set_axis(self._data.index)

    def _pandas_columns(self, names: list[str]) -> Any:
        position = {name: index for index, name in enumerate(self.names)}
        return self._data.iloc[:, [position[name] for name in names]]

    def table(self, names: list[str]) -> pa.Table:
        """These columns, in Arrow."""
        if self._matrix is not None:
            return pa.table({name: self._matrix[:, self.names.index(name)] for name in names})
        if self._library != "pandas":
            return self._data.select(names)
        columns = {}
        for name, (_, series) in zip(names, self._pandas_columns(names).items(), strict=True):
            try:
                columns[name] = pa.array(series, from_pandas=True)
            except pa.ArrowException as error:
                raise DataError(f"Column {name!r} of {_WHERE} mixes types ({error}). Give it one.") from None
        return pa.table(columns)


@dataclass(frozen=True)
class FrameRows:
    length: int
    selection: Selection
    budget: Budget
    block: Callable[[slice], Block]

    def count(self) -> int:
        return self.length

    def fold(self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        return merge_all(merge, self.each(reduce, self.budget.workers(footprint)))

    def each(self, work: Callable[[Block], T], workers: int) -> Generator[T | None]:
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
    return checked(Block(values[rows], np.arange(rows.start, rows.stop), block_weights), selection, _WHERE)[0]


def _table_block(table: pa.Table, selection: Selection, rows: slice) -> Block:
    batches = table[rows].to_batches()
    return encode(batches[0] if len(batches) == 1 else pa.concat_batches(batches), selection, rows.start, _WHERE).block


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
    matrix = matrix[None] if matrix.ndim == 1 and names else matrix
    if matrix.ndim != 2 or (names and matrix.shape[1] != len(names)):
        raise DataError(f"The data has shape {matrix.shape}; it needs (rows, {len(names) if names else 'features'}).")
    return matrix


def _pandas_type(frame: Any, index: int, kind: Any) -> pa.DataType:
    if isinstance(kind, np.dtype) and kind.kind in "fiub":
        return pa.from_numpy_dtype(kind)
    try:
        return pa.array(frame.iloc[:, index].dropna().iloc[:100], from_pandas=True).type
    except pa.ArrowException:
        return pa.string()
