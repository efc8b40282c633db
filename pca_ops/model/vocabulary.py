"""The step that turns the labels of sparse rows into features, by the vocabulary that the fit learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.categories import Level
from pca_ops.linalg.labels import ABSENT, Labels
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import SparseRows
from pca_ops.model.encode import level_name


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Each of its `labels` is a feature. A value under any other label is left out."""

    kind: ClassVar[str] = "vocabulary"
    column: str  # that holds the labels
    labels: list[Level]
    cut: list[Level]  # seen at the fit, but too rare for `max_columns`
    is_vector: bool  # whether the labels are all the places of a vector

    @cached_property
    def names(self) -> list[str]:
        """Each feature's name."""
        if self.is_vector:
            return [f"{self.column}[{label}]" for label in self.labels]
        return [level_name(self.column, label) for label in self.labels]

    def apply(self, block: Block) -> Block:
        if not block.sparse or block.sparse.labels is None:  # A matrix in memory has a column for each feature.
            return block
        rows, labels = _labelled(block)
        if self.is_vector and len(labels) not in (0, len(self.labels)):
            raise DataError(
                f"The vector column {self.column!r} has {len(labels):,} places, where {len(self.labels):,} are "
                "expected. Every vector needs the same size."
            )
        return replace(block, sparse=rows.renumbered(labels.codes_in(self._kept), len(self.labels)))

    def invert(self, values: Array) -> Array:
        return values

    def count_unseen(self, block: Block) -> Array:
        """How many values have a label that the fit never saw, as an array of one."""
        return np.array([np.count_nonzero(self._is_unseen(block))])

    def unseen_shares(self, block: Block) -> Array:
        """The same in rows: one counts by the share of its values that have such a label."""
        rows, _ = _labelled(block)
        counts = rows.row_sums(self._is_unseen(block).astype(float))
        return np.array([(counts / rows.lengths.clip(1)).sum()])

    def _is_unseen(self, block: Block) -> Array:
        rows, labels = _labelled(block)
        kept = labels.codes_in(self._kept)
        is_unseen = (kept == ABSENT) & (labels.codes_in(self._cut)[: len(kept)] == ABSENT)
        return np.asarray(is_unseen.take(rows.columns))

    @cached_property
    def _kept(self) -> Labels:
        return Labels(self.labels)

    @cached_property
    def _cut(self) -> Labels:
        return Labels(self.cut)


def _labelled(block: Block) -> tuple[SparseRows, Labels]:
    assert block.sparse, "a model with a vocabulary reads a sparse column"
    assert block.sparse.labels is not None, "and has not encoded it yet"
    return block.sparse, block.sparse.labels
