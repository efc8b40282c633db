"""Sparse rows in memory: SciPy's matrices, pandas' sparse columns, columns of maps, and long tables."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk
from pca_ops.control import Control
from pca_ops.data.blocks import checked, encode
from pca_ops.data.budget import Budget
from pca_ops.data.keys import cast_exactly, common_field
from pca_ops.data.selection import Selection
from pca_ops.data.sparse import block_bounds
from pca_ops.data.spool import Spool
from pca_ops.engines.threads import in_order, merge_all
from pca_ops.errors import DataError
from pca_ops.linalg.labels import Labels
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import SparseRows, starts_of

WHERE = "the data"


@dataclass(frozen=True)
class HeldRows:
    """Blocks that are encoded once, since a fit of sparse rows makes many passes."""

    length: int
    selection: Selection
    budget: Budget
    blocks: list[Block]
    keys: pa.Table | None = None  # of each row, where a pivot made the rows

    def count(self) -> int:
        return self.length

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        return merge_all(merge, self.each(reduce, self.budget.workers(footprint)))

    def each[T](self, work: Callable[[Block], T], workers: int) -> Generator[T | None]:
        tasks = (partial(work, block) for block in self.blocks if len(block.values))
        return in_order(tasks, workers, self.budget.threads)


def matrix_rows(matrix: Any, weights: Array | None, selection: Selection, budget: Budget) -> HeldRows:
    """From a CSR matrix that has a column for each feature."""
    blocks = []
    for start, stop in pairwise(block_bounds(matrix.indptr, budget)):
        part = matrix[start:stop]
        values = part.data.astype(f"f{selection.float_type.byte_width}", copy=False)
        sparse = SparseRows.of(values, part.indices, part.indptr, matrix.shape[1])
        own_weights = None if weights is None else weights[start:stop]
        block = Block(np.empty((stop - start, 0), values.dtype), np.arange(start, stop), own_weights, sparse=sparse)
        blocks.append(checked(block, selection, WHERE)[0])
    return HeldRows(matrix.shape[0], selection, budget, blocks)


def table_rows(table: pa.Table, selection: Selection, budget: Budget) -> HeldRows:
    """From a long table, or one with a column of maps or vectors."""
    source = _TableSource(table)
    if not selection.pivot:
        blocks = _encoded(list(source.chunks(selection, budget, None)), selection, Labels())
        return HeldRows(len(table), selection, budget, blocks)
    from pca_ops.engines.pivot.source import PivotSource

    with closing(PivotSource(source, selection, budget, Control())) as pivoted:
        chunks = list(pivoted.chunks(selection, budget, None))
        batches = [chunk.load().select(selection.keys) for chunk in chunks]
        keys = pa.Table.from_batches(batches, pivoted.key_schema(selection))
        return HeldRows(len(keys), selection, budget, _encoded(chunks, selection, None), keys)


def pandas_matrix(columns: Any, selection: Selection) -> Any:
    """A frame's columns, of which some are sparse, as a CSR matrix. What a sparse column leaves out must be 0."""
    from scipy.sparse import csc_array

    stored = map(_stored, columns.items(), selection.gap_rules)
    rows, values = zip(*stored, strict=True)
    parts = np.concatenate(values), np.concatenate(rows), starts_of(np.array(list(map(len, rows))))
    return csc_array(parts, shape=columns.shape).tocsr()


def _stored(column: tuple[Any, Any], gap_rule: str) -> tuple[Array, Array]:
    """The rows in which a column is not 0, and its values there."""
    name, series = column
    if (fill := getattr(series.dtype, "fill_value", None)) is not None:
        values = series.array
        lacks_some = len(values.sp_values) < len(values) and values.isna().any()
        if values.dtype._is_na_fill_value and lacks_some and gap_rule == "error":
            raise DataError(
                f"Column {name!r} of {WHERE} is sparse, and what it leaves out is NaN. If that stands for 0, set "
                "prepare={'*': {'missing': 0}}."
            )
        if gap_rule == "mean" if values.dtype._is_na_fill_value else fill == 0:
            return values.sp_index.indices, values.sp_values
    dense = series.to_numpy(float, na_value=np.nan)
    rows = np.flatnonzero(dense)
    return rows, dense[rows]


def _encoded(chunks: list[Chunk], selection: Selection, labels: Labels | None) -> list[Block]:
    starts = starts_of(np.array([chunk.rows for chunk in chunks], int)).tolist()
    return [
        encode(chunk.load(), selection, start, WHERE, chunk.sparse and chunk.sparse(), labels).block
        for chunk, start in zip(chunks, starts, strict=False)
    ]


class _TableSource:
    """An Arrow table as a source."""

    def __init__(self, table: pa.Table) -> None:
        self._table, self.schema = table, table.schema
        self.row_count: int | None = len(table)

    def __str__(self) -> str:
        return WHERE

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema(common_field([self.schema.field(name)], WHERE) for name in selection.keys)

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return True

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        step = max(1, budget.largest_block * len(self._table) // (2 * self._table.nbytes + 1))
        for start in range(0, len(self._table), step):
            batch = pa.concat_batches(self._table[start : start + step].to_batches())
            for field in self.key_schema(selection):
                position = batch.schema.get_field_index(field.name)
                batch = batch.set_column(position, field, cast_exactly(batch[position], field))
            yield Chunk.of(batch)

    def verify(self) -> None:
        """Arrow's tables do not change."""
