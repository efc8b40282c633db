"""How heavy the tails of a partition's T² and squared residuals are, for the limits of a window.

A summary knows only means and covariances, which would set limits as if the rows were normal. The window's model is
not known yet when a summary is stored, so the tails are measured for a range of widths, both raw and standardised.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.solvers import solve
from pca_ops.linalg.summary import Summary
from pca_ops.model.calibration import Distribution
from pca_ops.model.projection import Projection

_SAMPLE_ROWS, _SAMPLE_VALUES = 2000, 1_000_000
_FEWEST_ROWS = 16
_MOST_COMPONENTS = 256
# The shares of rows above each point at which a tail is measured, and the share of rows that each point stands for.
_EDGES = np.array([1, *np.geomspace(0.5, 5e-4, 40), 0])
_SHARES_ABOVE, _SHARES = (_EDGES[:-1] + _EDGES[1:]) / 2, -np.diff(_EDGES)


def sample_size(width: int) -> int:
    """How many rows of a partition to measure its tails on."""
    return min(_SAMPLE_ROWS, _SAMPLE_VALUES // width)


@dataclass(frozen=True, eq=False)
class Tails:
    """Quantiles of each statistic, as multiples of its mean. They hold no row."""

    widths: Array
    multiples: Array  # (raw and standardised, T² and squared residual, widths, quantiles)
    rows: int

    @classmethod
    def of(cls, sample: Array) -> Self | None:
        """From some rows in no particular order; None if they are too few to tell."""
        rows, width = sample.shape
        if rows < _FEWEST_ROWS:
            return None
        most = min(width, rows // 8, _MOST_COMPONENTS)
        ladder = np.geomspace(1, most, 12).round().astype(int)
        widths = np.unique(np.concatenate([ladder, width - ladder]).clip(1, most))
        centred = sample - sample.mean(axis=0, dtype=float)
        sides = [centred / _or_one(np.abs(centred).max()), centred / _or_one(centred.std(axis=0))]
        return cls(widths, np.array([_multiples(side, widths) for side in sides], np.float32), rows)

    def distributions(
        self, model: Projection, t2_mean: float, spe_mean: float, weight: float
    ) -> tuple[Distribution, Distribution]:
        """Those of T² and of the squared residual under a model, given their means."""
        nearest = np.abs(self.widths - model.n_components).argmin()
        t2, spe = self.multiples[1 if model.options.scale else 0, :, nearest].astype(float)
        return Distribution.of(t2 * t2_mean, _SHARES * weight), Distribution.of(spe * spe_mean, _SHARES * weight)


def _multiples(rows: Array, widths: Array) -> Array:
    """Each half of the rows is judged by the components of the other."""
    first, second = rows[::2], rows[1::2]
    statistics = np.concatenate([_statistics(first, second, widths), _statistics(second, first, widths)], axis=2)
    quantiles = np.quantile(statistics, 1 - _SHARES_ABOVE, axis=2, method="higher")
    return np.asarray(np.moveaxis(quantiles / _or_one(statistics.mean(axis=2)), 0, 2))


def _statistics(fitted: Array, judged: Array, widths: Array) -> Array:
    """(T² and squared residual, widths, rows)."""
    summary = Summary.of(Block.of(fitted), "factor" if len(fitted) < fitted.shape[1] else "scatter")
    axes = solve(summary, np.ones(fitted.shape[1]), int(widths[-1]), tolerance=1e6).axes
    squares = np.square(axes @ judged.T)
    variances = np.square(axes @ np.vstack([fitted, judged]).T).mean(axis=1, keepdims=True)
    t2 = np.cumsum(squares / _or_one(variances), axis=0)
    lengths = np.square(judged).sum(axis=1)
    spe = lengths - np.cumsum(squares, axis=0)
    spe[spe < 1e-10 * lengths] = 0  # only rounding
    return np.stack([t2[widths - 1], spe[widths - 1]])


def _or_one(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)
