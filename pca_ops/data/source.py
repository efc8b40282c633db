"""What every source offers."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import pyarrow as pa

from pca_ops.data.arrays import plain_type
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import DataError
from pca_ops.fitting.fitter import EXACT_UP_TO
from pca_ops.linalg.rows import Array
from pca_ops.spec.job import FitOptions

_BLOCK_BYTES = 10_000_000


@dataclass(frozen=True)
class Budget:
    memory: int
    threads: int

    @classmethod
    def of(cls, options: FitOptions) -> Self:
        return cls(options.memory, options.threads or usable_cpus())

    def workers(self, footprint: int) -> int:
        """How many threads can each make a result of this size, while a few more wait to be merged."""
        return min(self.threads, self.memory // (6 * max(footprint, 1)))

    def spool_bytes(self, rows: int | None, selection: Selection) -> int:
        """How much of a source may wait in memory. Wide rows, which have no scatter to make room for, get more."""
        size = (rows or 0) * selection.row_bytes
        fits_wide = selection.width > EXACT_UP_TO and size < 0.65 * self.memory
        return int(self.memory * (0.67 if fits_wide else 0.25))

    def block_rows(self, width: int, itemsize: int = 8) -> int:
        """Few enough rows to stay in cache, yet enough that a block's products outweigh merging its summary."""
        row_bytes = max(width, 16) * itemsize
        wanted = max(_BLOCK_BYTES // row_bytes, 6 * width)
        return max(1, min(wanted, self.memory // (6 * (self.threads + 1)) // row_bytes))


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `load` may run on any thread, so that chunks decode side by side."""

    rows: int
    load: Callable[[], pa.RecordBatch]  # called once
    values: Callable[[], Array] | None = None  # the features, where the batch has only the other columns

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> Self:
        return cls(batch.num_rows, [batch].pop)  # The chunk lets go of the batch as soon as it is loaded.


class Source(Protocol):
    """Its `str` names it in messages."""

    schema: pa.Schema  # each column, typed as it would read as a feature
    row_count: int | None  # None until it has been read

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        """The keys' types, or None where only their values tell. Refuses a selection that part of the source lacks."""

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        """Whether a second pass gives the same rows, about as fast as a spool would."""

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        """With a `spool`, a chunk's `values` can be called again for as long as the spool is open."""

    def verify(self) -> None:
        """Raise if the source has changed since it was opened."""


def common_type(kinds: Sequence[pa.DataType], name: str, where: str) -> pa.DataType:
    """The type that holds the values of all these."""
    if len(set(kinds)) == 1:
        return kinds[0]
    schemas = [pa.schema([(name, plain_type(kind))]) for kind in dict.fromkeys(kinds)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " and ".join(sorted({str(kind) for kind in kinds}))
        raise DataError(f"Column {name!r} has the types {found} in {where}. Give it one type.") from None


def usable_cpus() -> int:
    """The CPUs that this process may use, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus
