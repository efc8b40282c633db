"""Outliers: Hotelling's T² within the components, and the squared residual (SPE) outside them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pca_ops.fitting.sparse_monitor import SparseResiduals
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.calibration import Calibration, Distribution
from pca_ops.model.features import FeatureSchema, positions
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Project, Scale

_CACHED_VALUES = 2**17
_LEAST_ROWS = 256  # Fewer make the products slow.


@dataclass(frozen=True)
class Outliers:
    """Mergeable counts of flagged rows."""

    rows: int
    over_t2: int
    over_spe: int
    by_feature: Array
    squares: float  # of the standardised rows
    residual_squares: float
    unseen: Array  # rows whose level the model never saw, by column of categories

    def merge(self, other: Outliers) -> Outliers:
        return Outliers(
            self.rows + other.rows,
            self.over_t2 + other.over_t2,
            self.over_spe + other.over_spe,
            self.by_feature + other.by_feature,
            self.squares + other.squares,
            self.residual_squares + other.residual_squares,
            self.unseen + other.unseen,
        )


@dataclass(frozen=True)
class RowStatistics:
    """The monitor's columns for a block, one entry a row, and their counts."""

    t2: Array
    spe: Array
    is_outlier: Array
    top_feature: Array  # an index into the limits' `names`
    outliers: Outliers


@dataclass(frozen=True)
class Limits:
    """The thresholds of a model at one false alarm rate. They depend on the fit alone, never on the rows scored."""

    model: Projection
    t2: float
    spe: float
    precision: Array  # the inverse of the scores' covariance
    positions: list[int] | None  # of the model's features in a block, where that holds others or another order

    @classmethod
    def of(cls, model: Projection, calibration: Calibration, alpha: float, read: FeatureSchema) -> Self:
        """For blocks of the features `read`, which include the model's."""
        from scipy.special import chdtri, fdtri

        n, k = model.training.total_weight, model.n_components
        t2 = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 1 - alpha)
        spe, variance = calibration.spe_mean, calibration.spe_variance
        if variance > 0:  # Box's approximation: a chi-square, scaled to the same mean and variance.
            spe = variance / (2 * spe) * chdtri(2 * spe**2 / variance, alpha)
        scale = model.step(Scale)
        rounding = 1e-20 * (model.training.total_variance + np.square(scale.mean / scale.scale).sum() * 1e-8)
        return cls(
            model,
            _allowing_for_tails(float(t2), calibration.t2, calibration.rows, alpha),
            _allowing_for_tails(float(max(spe, rounding)), calibration.spe, calibration.rows, alpha),
            np.linalg.inv(model.step(Project).covariance),
            None if read.names == model.schema.names else positions(read.names, model.schema.names),
        )

    @cached_property
    def names(self) -> list[str]:
        """What a row can be blamed on: a feature of numbers, or a whole column of categories."""
        return [*self.model.numbers, *self.model.schema.categories]

    def judge(self, block: Block) -> RowStatistics:
        """Each row's statistics, and whether either is over its limit."""
        if self.positions is not None:
            block = replace(block, values=block.values[:, self.positions])
        if block.sparse:
            parts = [self._measure_sparse(part) for part in cached_slices(block, self.model.n_components)]
        else:
            parts = [self._measure(part) for part in cached_slices(block, len(self.model.features))]
        t2, spe, score_squares, top_feature = map(np.concatenate, zip(*parts, strict=True))
        over_t2, over_spe = t2 > self.t2, spe > self.spe
        is_outlier = over_t2 | over_spe
        outliers = Outliers(
            rows=len(t2),
            over_t2=int(over_t2.sum()),
            over_spe=int(over_spe.sum()),
            by_feature=np.bincount(top_feature[is_outlier], minlength=len(self.names)),
            squares=float(score_squares.sum() + spe.sum()),
            residual_squares=float(spe.sum()),
            unseen=self._unseen(block),
        )
        return RowStatistics(t2, spe, is_outlier, top_feature, outliers)

    def _unseen(self, block: Block) -> Array:
        if self.model.vocabulary:
            return self.model.vocabulary.unseen_shares(block)
        return self.model.encode.count_unseen(block) if self.model.encode else np.zeros(0, int)

    @cached_property
    def _residuals(self) -> SparseResiduals:
        return SparseResiduals(self.model)

    def _measure_sparse(self, block: Block) -> tuple[Array, Array, Array, Array]:
        rows = self.model.prepared(block).sparse
        assert rows
        scores, spe = self._residuals.measure(rows)
        weighted = scores @ self.precision
        t2, score_squares = np.einsum("ij,ij->i", scores, weighted), np.einsum("ij,ij->i", scores, scores)
        return t2, spe, score_squares, self._residuals.most_to_blame(rows, scores, weighted * (self.spe / self.t2))

    def _measure(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """Each row's T², squared residual, squared scores, and the feature that is most to blame."""
        components, standardised = self.model.components, self.model.standardised(block)
        scores = standardised @ components.T
        weighted = scores @ self.precision
        shares = scores @ components
        shares -= standardised
        shares *= shares
        spe = shares @ np.ones(shares.shape[1])
        # Each feature's part in the two statistics, each as a share of its limit.
        standardised *= (weighted * (self.spe / self.t2)) @ components
        shares += standardised
        if encode := self.model.encode:
            shares = np.add.reduceat(shares, np.cumsum([0, *[1] * self.model.schema.width, *encode.sizes[:-1]]), axis=1)
        t2, score_squares = np.einsum("ij,ij->i", scores, weighted), np.einsum("ij,ij->i", scores, scores)
        return t2, spe, score_squares, shares.argmax(axis=1)

    def count(self, block: Block) -> Outliers:
        """Only the counts."""
        return self.judge(block).outliers


def cached_slices(block: Block, width: int) -> Iterator[Block]:
    """The block in parts that stay in the processor's cache while several steps work on them."""
    step = max(_LEAST_ROWS, _CACHED_VALUES // width)
    return (block.part(slice(start, start + step)) for start in range(0, len(block.values), step))


def _allowing_for_tails(normal_limit: float, seen: Distribution | None, rows: int, alpha: float) -> float:
    """The limit for normal rows stands, unless the held-out rows passed it more often than chance explains."""
    by_chance = alpha + np.sqrt(alpha * (1 - alpha) / max(rows, 1))
    if seen is None or seen.share_above(normal_limit) <= by_chance:
        return normal_limit
    return seen.limit(alpha)
