"""The memory and the threads that a run may use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pca_ops.data.selection import Selection
from pca_ops.fitting.fitter import EXACT_UP_TO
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


def usable_cpus() -> int:
    """The CPUs that this process may use, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus
