"""Scaling and projecting in one product, which is how scores are computed at speed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import Panels
from pca_ops.model.steps import Project, Scale

_MOST_CANCELLATION = 100  # in variance, between a score and the terms that it sums, for float32 arithmetic


@dataclass(frozen=True)
class _Terms:
    """Scores are `matrix @ (row - origin) + shift`."""

    origin: Array | None
    matrix: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class FusedSteps:
    """Gives what `scale` and then `project` give, without a standardised copy of the rows."""

    scale: Scale
    project: Project
    feature_variance: Array
    numbers: int  # how many features are not indicators

    def apply(self, block: Block) -> Block:
        if block.sparse:
            return replace(block, values=self._sparse_scores(block), sparse=None)
        terms = self._single if block.values.dtype == np.float32 else self._double
        centred = block.values if terms.origin is None else block.values - terms.origin
        scores = terms.matrix[:, : self.numbers] @ centred.T
        if block.indicators:
            scores += block.indicators.times(terms.matrix[:, self.numbers :].T).T
        scores += terms.shift[:, None]
        return replace(block, values=scores.T, indicators=None)

    def _sparse_scores(self, block: Block) -> Array:
        full_columns = int(np.count_nonzero(self._panels.origin))
        parts = list(block.slices(full_columns)) if full_columns else [block]
        scores = [self._panels.scores(part.sparse) for part in parts if part.sparse]
        joined = scores[0] if len(scores) == 1 else np.concatenate(scores)
        if self.project.origin.any():
            joined -= self.project.matrix @ self.project.origin
        return joined

    @cached_property
    def _panels(self) -> Panels:
        mean = self.scale.mean
        return Panels.of(self.project.matrix / self.scale.scale, mean, is_far=mean**2 > 16 * self.feature_variance)

    @cached_property
    def _double(self) -> _Terms:
        return self._terms(np.float64)

    @cached_property
    def _single(self) -> _Terms:
        """Float32 arithmetic, unless a score is a small difference of large terms."""
        divisors = self.scale.scale
        in_range = 1e-15 < divisors.min() <= divisors.max() < 1e15
        uncancelled = self.project.components**2 @ (self.feature_variance / divisors**2)
        if in_range and (uncancelled <= _MOST_CANCELLATION * self.project.explained_variance).all():
            return self._terms(np.float32)
        return self._double

    def _terms(self, dtype: type[np.floating[Any]]) -> _Terms:
        mean, matrix = self.scale.mean, self.project.matrix / self.scale.scale
        shift = -self.project.matrix @ self.project.origin
        # Subtracting the mean after the product saves a copy, and is safe while the mean is small beside the spread.
        if (mean**2 <= 16 * self.feature_variance)[: self.numbers].all():
            return _Terms(None, matrix.astype(dtype), (shift - matrix @ mean).astype(dtype))
        origin = mean.astype(dtype)
        origin[self.numbers :] = 0
        return _Terms(origin[: self.numbers], matrix.astype(dtype), (shift - matrix @ (mean - origin)).astype(dtype))
