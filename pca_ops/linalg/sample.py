"""A mergeable, repeatable sample of rows: those with the smallest hashes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from pca_ops.linalg.rows import Array, Block


@dataclass(frozen=True)
class Sample:
    size: int
    hashes: Array
    values: Array

    @classmethod
    def by_position(cls, block: Block, size: int, so_far: Sample | None = None) -> Self:
        """Leaves out the rows that a merge with `so_far` would."""
        hashes = _mix(block.positions.astype(np.uint64) + np.uint64(1))
        wanted = so_far._admits(hashes) if so_far else slice(None)
        return cls._smallest(size, hashes[wanted], block.values[wanted])

    @classmethod
    def by_value(cls, block: Block, size: int) -> Self:
        """Distinct rows, the same whatever order the source returns them in."""
        bits = (block.values.astype(float) + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
        salts = _mix(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
        return cls._smallest(size, _mix(_mix(bits ^ salts).sum(axis=1)), block.values)

    def merge(self, other: Sample) -> Sample:
        wanted = self._admits(other.hashes)
        if not len(hashes := other.hashes[wanted]):
            return self
        values = np.vstack([self.values, other.values[wanted]])
        return self._smallest(self.size, np.concatenate([self.hashes, hashes]), values)

    def _admits(self, hashes: Array) -> Array | slice:
        return np.flatnonzero(hashes < self.hashes[-1]) if len(self.hashes) == self.size else slice(None)

    @classmethod
    def _smallest(cls, size: int, hashes: Array, values: Array) -> Self:
        distinct, rows = np.unique(hashes, return_index=True)
        return cls(size, distinct[:size], values[rows[:size]])


def _mix(bits: Array) -> Array:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
