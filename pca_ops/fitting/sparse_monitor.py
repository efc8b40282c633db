"""The monitor's statistics for sparse rows, whose residuals are dense and so are never formed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.sparse import Panels, SparseRows
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Scale

_SUSPECTS = 64  # features that a row can be blamed on for lacking them
_RESOLUTION = 1e-13  # of a residual that is a difference of squared lengths
_CACHED_VALUES = 2**17


@dataclass(frozen=True, eq=False)
class SparseResiduals:
    """Takes rows that are encoded and prepared, and not yet scaled."""

    model: Projection

    def measure(self, rows: SparseRows) -> tuple[Array, Array]:
        """The scores, and each row's squared residual: its squared length less that of its scores."""
        scores = self._panels.scores(rows)
        rows = rows.as_type(float).minus(self._panels.origin)
        values, centre = rows.values / self._scale.scale[rows.columns], self._panels.rest / self._scale.scale
        squares = rows.row_sums(values * (values - 2 * centre[rows.columns])) + centre @ centre
        spe = squares - np.einsum("ij,ij->i", scores, scores)
        return scores, np.where(spe > _RESOLUTION * (squares + centre @ centre), spe, 0.0)

    def most_to_blame(self, rows: SparseRows, scores: Array, t2_terms: Array) -> Array:
        """For each row, the feature with the largest part in the two statistics: one of its own, or a suspect.

        `t2_terms` are the scores times their precision, in units of the squared residual.
        """
        both = np.stack([scores, t2_terms], axis=1)
        values = rows.matrix[:, self._suspects].toarray()
        along = (both.reshape(-1, scores.shape[1]) @ self._loadings[self._suspects].T).reshape(len(scores), 2, -1)
        shares = self._shares(values, self._suspects, along[:, 0], along[:, 1])
        blamed, largest = self._suspects[shares.argmax(axis=1)], shares.max(axis=1)

        numbers, step = rows.row_numbers(), max(1, _CACHED_VALUES // scores.shape[1])
        own = np.empty(len(numbers))
        for first in range(0, len(numbers), step):
            part = slice(first, first + step)
            columns = rows.columns[part]
            along = np.einsum("ijk,ik->ji", both.take(numbers[part], axis=0), self._loadings.take(columns, axis=0))
            own[part] = self._shares(rows.values[part], columns, along[0], along[1])
        np.maximum.at(largest, numbers, own)
        winners = np.flatnonzero(own == largest[numbers])
        blamed[numbers[winners]] = rows.columns[winners]
        return np.asarray(blamed)

    def _shares(self, values: Array, features: Array, restored: Array, in_t2: Array) -> Array:
        standardised = (values - self._scale.mean[features]) / self._scale.scale[features]
        return np.asarray((standardised - restored) ** 2 + standardised * in_t2)

    @cached_property
    def _scale(self) -> Scale:
        return self.model.step(Scale)

    @cached_property
    def _panels(self) -> Panels:
        is_far = self._scale.mean**2 > self.model.training.feature_variance
        return Panels.of(self.model.components / self._scale.scale, self._scale.mean, is_far)

    @cached_property
    def _loadings(self) -> Array:
        return np.ascontiguousarray(self.model.components.T)

    @cached_property
    def _suspects(self) -> Array:
        """The features that the model expects most of a row."""
        expected = (
            self._scale.mean / self._scale.scale
        ) ** 2 + self.model.explained_variance @ self.model.components**2
        return np.argsort(-expected, kind="stable")[:_SUSPECTS]
