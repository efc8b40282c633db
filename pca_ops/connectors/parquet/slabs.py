"""A row group that is too wide to open at once, read a slab of columns at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

import pyarrow as pa

from pca_ops.data.arrays import to_matrix
from pca_ops.data.spool import SpooledMatrix

_SLAB_COLUMNS = 256
_VALUES_AT_ONCE = 1_000_000

# Reads some columns of the row group, in batches of so many rows.
Read = Callable[[list[str], int], Iterator[pa.RecordBatch]]


def fill_by_slabs(matrices: list[SpooledMatrix], names: list[str], readers: list[Read], open_columns: int) -> None:
    """Fill the matrices, which are the group's consecutive blocks, with these columns.

    Each reader gets a thread. Together they have no more than `open_columns` open.
    """
    rows, kind = matrices[0].rows, pa.from_numpy_dtype(matrices[0].dtype)
    step = max(1, min(_SLAB_COLUMNS, open_columns // len(readers)))
    batch_rows = rows * max(1, _VALUES_AT_ONCE // (rows * step))
    starts: SimpleQueue[int] = SimpleQueue()
    for start in range(0, len(names), step):
        starts.put(start)

    def fill_slab(read: Read, start: int) -> None:
        slab, unfilled = names[start : start + step], iter(matrices)
        for batch in read(slab, batch_rows):
            values = to_matrix(batch.select(slab), kind)
            for first in range(0, len(values), rows):
                next(unfilled).fill(start, values[first : first + rows])

    def fill_while_any_is_left(read: Read) -> None:
        while True:
            try:
                start = starts.get_nowait()
            except Empty:
                break
            fill_slab(read, start)
        pa.default_memory_pool().release_unused()  # Each thread has a heap of its own.

    with ThreadPoolExecutor(len(readers), "pca-worker") as pool:
        list(pool.map(fill_while_any_is_left, readers))
