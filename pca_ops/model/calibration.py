"""What a fit keeps of its held-out rows' T² and squared residuals, from which limits follow at any alarm rate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from pca_ops.linalg.rows import Array

_LOG_STEP = 0.02  # Values are rounded up by at most 2%, so that any number of rows makes a small table.


@dataclass(frozen=True, eq=False)
class Distribution:
    """A statistic's values, ascending, with the weight of the rows that had each."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        """From one value and one weight a row."""
        steps = np.ceil(np.log(values.clip(1e-300, 1e300)) / _LOG_STEP).astype(int)
        totals = np.bincount(steps - steps.min(), weights)
        taken = np.flatnonzero(totals)
        return cls(np.exp((taken + steps.min()) * _LOG_STEP), totals[taken])

    def merge(self, other: Distribution) -> Distribution:
        values, places = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        return Distribution(values, np.bincount(places, np.concatenate([self.weights, other.weights])))

    def share_above(self, limit: float) -> float:
        """The share of the rows that are above a limit for certain, given their rounding."""
        return float(self.weights[self.values > limit * np.exp(_LOG_STEP)].sum() / self.weights.sum())

    def limit(self, share: float) -> float:
        """The lowest value that no more than this share of the rows exceed."""
        above = self.weights.sum() - np.cumsum(self.weights)
        too_low = int((above[:-1] > share * self.weights.sum()).sum())
        return float(self.values[too_low])


@dataclass(frozen=True, eq=False)
class Calibration:
    """The distributions are absent where only the summaries or the model of format 1 were at hand."""

    spe_mean: float
    spe_variance: float
    t2: Distribution | None = None
    spe: Distribution | None = None
    rows: int = 0  # behind the distributions
