"""The summary of rows whose gaps take their feature's mean, in one pass where few rows have any."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from pca_ops.linalg.rows import Array, Block, Derived, Rows, fold_some, merge_optional
from pca_ops.linalg.summary import Form, Moments, Summary


@dataclass(frozen=True)
class Split:
    """The summary of the complete rows, and the other rows, which wait for the means."""

    complete: Summary | None
    moments: Moments  # of all rows, with gaps left out
    waiting: list[Block] | None  # None once they have outgrown the allowance
    allowance: int  # bytes

    @classmethod
    def of(cls, block: Block, form: Form, allowance: int) -> Self:
        """Of one block."""
        lacking = _lacking(block)
        if lacking.all():
            return cls(None, Moments.of(block), _within([block], allowance), allowance)
        complete = Summary.of(block.where(~lacking), form)
        if not lacking.any():
            return cls(complete, complete.moments, [], allowance)
        rest = block.part(np.flatnonzero(lacking))
        return cls(complete, complete.moments.merge(Moments.of(rest)), _within([rest], allowance), allowance)

    def merge(self, other: Split) -> Split:
        """Of both sets of rows. It uses up the first."""
        waiting = None
        if self.waiting is not None and other.waiting is not None:
            waiting = _within(self.waiting + other.waiting, self.allowance)
        complete = merge_optional(Summary.absorb, self.complete, other.complete)
        return Split(complete, self.moments.merge(other.moments), waiting, self.allowance)

    def finish(self, rows: Rows, form: Form, footprint: int) -> Summary:
        """The summary of all `rows`, filled. Those that could not wait are read again."""
        rest, mean = None, self.moments.mean
        if self.waiting is None:
            incomplete = Derived(rows, lambda block: block.where(_lacking(block)).filled(mean))
            rest = fold_some(incomplete, partial(Summary.of, form=form), Summary.absorb, footprint)
        elif self.waiting:
            rest = Summary.of(_joined(self.waiting).filled(mean), form)
        summary = merge_optional(Summary.absorb, self.complete, rest)
        assert summary, "every row is complete or not"
        return summary


def _lacking(block: Block) -> Array:
    """Which rows have a gap. One product tells, far faster than a test of every value."""
    if not block.has_gaps:
        return np.zeros(len(block.values), bool)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.isnan(block.values @ np.ones(block.values.shape[1], block.values.dtype)))


def _within(blocks: list[Block], allowance: int) -> list[Block] | None:
    return blocks if sum(block.values.nbytes + 16 * len(block.values) for block in blocks) <= allowance else None


def _joined(blocks: list[Block]) -> Block:
    weights = [block.weights for block in blocks if block.weights is not None]
    values = np.concatenate([block.values for block in blocks])
    return Block(values, np.arange(len(values)), np.concatenate(weights) if weights else None, has_gaps=True)
