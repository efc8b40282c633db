"""A mergeable, repeatable sample of rows: those with the smallest hashes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pca_ops.linalg.categories import Categories
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import SparseRows


@dataclass(frozen=True)
class Sample:
    """Up to `size` rows, in the order of their hashes."""

    size: int
    hashes: Array
    values: Array
    levels: dict[str, Array] = field(default_factory=dict)  # each row's own, by column of categories
    sparse: SparseRows | None = None

    @classmethod
    def by_position(cls, block: Block, size: int, so_far: Sample | None = None) -> Self:
        """Leaves out the rows that a merge with `so_far` would."""
        hashes = position_hashes(block)
        rows = so_far._admits(hashes) if so_far else np.arange(len(hashes))
        rows = rows[_smallest(hashes[rows], size)]
        chosen = block.part(rows)
        if chosen.indicators:
            chosen = chosen.dense()
        levels = {
            column: np.array([found.levels[code] for code in found.codes], object)
            for column, found in chosen.categories.items()
        }
        return cls(size, hashes[rows], chosen.values, levels, chosen.sparse)

    @classmethod
    def by_value(cls, block: Block, size: int) -> Self:
        """Distinct rows of a dense block, the same whatever order the source returns them in."""
        bits = (block.values.astype(float) + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
        salts = _mix(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
        hashes = _mix(_mix(bits ^ salts).sum(axis=1))
        rows = _smallest(hashes, size)
        return cls(size, hashes[rows], block.values[rows])

    def merge(self, other: Sample) -> Sample:
        wanted = self._admits(other.hashes)
        if not len(wanted):
            return self
        hashes = np.concatenate([self.hashes, other.hashes[wanted]])
        rows = _smallest(hashes, self.size)

        def joined(mine: Array, theirs: Array) -> Array:
            return np.asarray(np.concatenate([mine, theirs[wanted]])[rows])

        levels = {column: joined(mine, other.levels[column]) for column, mine in self.levels.items()}
        sparse = None
        if self.sparse and other.sparse:
            sparse = SparseRows.stacked([self.sparse, other.sparse.take(wanted)]).take(rows)
        return Sample(self.size, hashes[rows], joined(self.values, other.values), levels, sparse)

    def as_block(self) -> Block:
        """The rows, as they were read."""
        categories = {column: Categories(np.arange(len(own)), list(own)) for column, own in self.levels.items()}
        return replace(Block.of(self.values), has_gaps=True, categories=categories, sparse=self.sparse)

    def _admits(self, hashes: Array) -> Array:
        if len(self.hashes) < self.size:
            return np.arange(len(hashes))
        return np.flatnonzero(hashes < self.hashes[-1])


def position_hashes(block: Block) -> Array:
    """A number for each row that looks random, and is the same on every pass."""
    return _mix(block.positions.astype(np.uint64) + np.uint64(1))


def _smallest(hashes: Array, size: int) -> Array:
    """Where the smallest distinct hashes are."""
    return np.unique(hashes, return_index=True)[1][:size]


def _mix(bits: Array) -> Array:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
