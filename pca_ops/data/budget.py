"""The memory and the threads that a run may use."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from pca_ops.data.selection import Selection
from pca_ops.fitting.routes import EXACT_UP_TO
from pca_ops.spec.job import FitOptions

_BLOCK_BYTES = 10_000_000
_SPOOLED_BUDGETS = 8


@dataclass(frozen=True)
class Budget:
    """Bytes of working memory and a number of threads, and how a run divides them."""

    memory: int
    threads: int

    @classmethod
    def of(cls, options: FitOptions) -> Self:
        """What a job asks for, with a thread for each usable CPU by default."""
        return cls(options.memory, options.threads or usable_cpus())

    def workers(self, footprint: int) -> int:
        """How many threads can each make a result of this size, while a few more wait to be merged."""
        return min(self.threads, self.memory // (6 * max(footprint, 1)))

    def spool_bytes(self, rows: int | None, selection: Selection) -> int:
        """How much of a source may wait in memory. Wide rows, which have no scatter to make room for, get more."""
        size = (rows or 0) * selection.row_bytes
        if selection.width > EXACT_UP_TO and size < 0.65 * self.memory:
            return int(0.67 * self.memory)
        if size > self.memory // 4:  # Most will be on the disk, and keeping the rest off it would save little time.
            return self.memory // 16
        return self.memory // 4

    def has_disk_for(self, size: int) -> bool:
        """Whether to spool so many bytes only to save time: they should stay in the page cache, and fill no disk."""
        return size <= _SPOOLED_BUDGETS * self.memory and size <= shutil.disk_usage(tempfile.gettempdir()).free // 4

    @property
    def largest_block(self) -> int:
        """The most bytes in one block. Each thread has a few at a time, and a few more wait their turn."""
        return self.memory // (6 * (self.threads + 1))

    def block_rows(self, width: int, itemsize: int = 8, key_bytes: int = 0) -> int:
        """Few enough rows to stay in cache, yet enough that a block's products outweigh merging its summary.

        `key_bytes` is what the keys of one row take.
        """
        row_bytes = max(width, 16) * itemsize + key_bytes
        wanted = max(_BLOCK_BYTES // row_bytes, 6 * width)
        return max(1, min(wanted, self.largest_block // row_bytes))


def usable_cpus() -> int:
    """The CPUs that this process may use, within its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, _cpu_quota() or cpus)


@cache
def _cpu_quota() -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            if quota > 0:
                return math.ceil(quota / period)
    return None
