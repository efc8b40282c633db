"""Learning which labels of sparse rows become features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.labels import Labels, in_natural_order
from pca_ops.linalg.rows import Array, Block, Rows, fold_some
from pca_ops.model.features import SparseColumn
from pca_ops.model.vocabulary import Vocabulary
from pca_ops.spec.model_options import MAX_SPARSE_FEATURES, Pivot


@dataclass(frozen=True)
class _Counts:
    """The weight of the rows that have each label."""

    labels: Labels
    weights: Array  # by code, for the labels that had been met

    @classmethod
    def of(cls, block: Block) -> _Counts:
        assert block.sparse
        assert block.sparse.labels is not None
        return cls(block.sparse.labels, block.sparse.column_sums(np.ones(len(block.sparse.values)), block.row_weights))

    def merge(self, other: _Counts) -> _Counts:
        codes = np.arange(len(other.labels))
        if other.labels is not self.labels:  # Each of Spark's tasks numbers its own.
            codes = self.labels.add(other.labels.names)
        weights = self.padded(len(self.labels))
        weights[codes] += other.padded(len(codes))
        return _Counts(self.labels, weights)

    def padded(self, length: int) -> Array:
        """The weights of the first so many labels."""
        return np.pad(self.weights[:length], (0, max(0, length - len(self.weights))))


def learn_vocabulary(rows: Rows, part: SparseColumn, pivot: Pivot | None) -> Vocabulary:
    """One pass. Of labels that as many rows have, `max_columns` keeps the first in order."""
    counts = fold_some(rows, _Counts.of, _Counts.merge)
    column = pivot.columns if pivot else part.column
    names = in_natural_order(counts.labels.names)
    weights = counts.padded(len(names))[counts.labels.add(names)]
    seen = np.flatnonzero((weights > 0) | part.is_vector)
    if not len(seen):
        raise DataError(f"Column {column!r} is empty in every row, so there is no feature to fit.")
    kept = seen
    if pivot and pivot.max_columns:
        kept = np.sort(seen[np.argsort(-weights[seen], kind="stable")[: pivot.max_columns]])
    if len(kept) > MAX_SPARSE_FEATURES:
        way_out = "Keep the most frequent with 'max_columns' in 'pivot'" if pivot else "Select fewer in the source"
        raise DataError(
            f"Column {column!r} gives {len(kept):,} sparse features, and the limit is {MAX_SPARSE_FEATURES:,}. "
            f"{way_out}."
        )
    labels, cut = ([names[index] for index in indexes.tolist()] for indexes in (kept, np.setdiff1d(seen, kept)))
    return Vocabulary(column, labels, cut, part.is_vector)
