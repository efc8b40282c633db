"""A row group that is too wide to open at once, read a slab of columns at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from pca_ops.connectors.parquet.file import SMALL_GROUP_ROWS, columns_at_once
from pca_ops.connectors.source import Chunk
from pca_ops.data.arrays import to_matrix
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool

_SLAB_COLUMNS = 256
_VALUES_AT_ONCE = 2_000_000

# Takes columns, the rows of a batch, and whether to use threads.
Read = Callable[[list[str], int, bool], Iterator[pa.RecordBatch]]


def by_slabs(
    read: Read, rows: int, chunk_rows: int, selection: Selection, budget: Budget, spool: Spool | None
) -> Iterator[Chunk]:
    """Fills every chunk's matrix in the spool, or in one that lasts for this group, before it gives the first."""
    if spool is None:
        with closing(Spool(budget.spool_bytes(rows, selection))) as own:
            for chunk in by_slabs(read, rows, chunk_rows, selection, budget, own):
                yield replace(chunk, values=chunk.values and [chunk.values()].pop)
        return

    names, dtype = selection.feature_columns, "f4" if selection.float32 else "f8"
    matrices = [spool.reserve(min(chunk_rows, rows - first), len(names), dtype) for first in range(0, rows, chunk_rows)]
    step = min(_SLAB_COLUMNS, max(1, columns_at_once(rows, budget) // 3))
    threads = budget.threads > 1 and rows >= SMALL_GROUP_ROWS
    for start in range(0, len(names), step):
        slab = names[start : start + step]
        batches = read(slab, chunk_rows * max(1, _VALUES_AT_ONCE // (chunk_rows * step)), threads)
        decoded = (to_matrix(batch.select(slab), selection.float_type) for batch in batches)
        parts = (
            values[first : first + chunk_rows] for values in decoded for first in range(0, len(values), chunk_rows)
        )
        for (fill, _), part in zip(matrices, parts, strict=True):
            fill(start, part)
    pa.default_memory_pool().release_unused()
    for batch in read(selection.other_columns or names[:1], chunk_rows, False):
        yield replace(Chunk.of(batch), values=matrices.pop(0)[1])
