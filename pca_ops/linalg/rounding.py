"""What rounding in a scatter's sums does to its eigenvalues.

Entry (i, j) is off by some roundoffs of √(Sᵢᵢ Sⱼⱼ). An axis therefore inherits error from the features that it loads
on, however much they cancel along it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Summary, probed_features

ROUNDOFF = 2.0**-53
ROUNDOFF_32 = 2.0**-24
_UNSEEN = 100  # roundoffs in the sums of a feature that was not probed
_LEANING = 64  # roundoffs in a sum of repeated values, whose errors all lean one way
_DEVIATIONS = 10  # of a measured error, that an axis is allowed for


@dataclass(frozen=True)
class Rounding:
    """Estimates for the kept part of a scaled scatter's decomposition."""

    summary: Summary
    scale: Array
    squares: Array
    axes: Array
    next_squares: Array

    def errors(self) -> Array:
        """Of each kept square."""
        own = self._worst_case(self._uncancelled)
        if self.summary.probe:
            own = np.minimum(own, self._measured(self.summary.probe))
        own += self._roundoff * _LEANING * self.squares
        return np.asarray(np.maximum(own, self._ceiling - self.squares))

    def errors_once_refined(self) -> Array:
        """What is left of them when the rows' scatter within these axes is summed exactly: that of the axes' tilt."""
        own = self._worst_case(self._uncancelled)
        gaps = self.squares - own - self._ceiling
        tilt = own * np.divide(self._worst_left_out, gaps, out=np.full(len(gaps), 1e100), where=gaps > 0)
        return np.asarray(tilt + self._roundoff * _LEANING * self.squares)

    @property
    def _roundoff(self) -> float:
        return ROUNDOFF_32 if self.summary.form == "scatter32" else 4 * ROUNDOFF

    @cached_property
    def _diagonal(self) -> Array:
        return np.asarray(self.summary.squares / self.scale**2)

    @cached_property
    def _uncancelled(self) -> Array:
        return np.asarray(self.axes**2 @ self._diagonal)

    def _worst_case(self, uncancelled: Array) -> Array:
        """Errors that lean one way, and independent ones, which gather over the matrix."""
        return np.asarray(self._roundoff * (_LEANING + 4 * np.sqrt(len(self.scale))) * uncancelled)

    @cached_property
    def _worst_left_out(self) -> float:
        """The error of a direction outside the axes that loads on the largest features as far as they let it."""
        order = np.argsort(-self._diagonal)
        free = (1 - np.square(self.axes).sum(axis=0)).clip(0)
        loadings = np.diff(np.cumsum(free[order]).clip(max=1), prepend=0)
        return float(self._worst_case(loadings @ self._diagonal[order]))

    @property
    def _ceiling(self) -> float:
        """The most that a square which was left out can be. Rounding may hide one, between two large near-copies."""
        return float(self.next_squares[0]) + self._worst_left_out if len(self.next_squares) else 0.0

    def _measured(self, probe: Summary) -> Array:
        """From the errors that the probed features' sums really have."""
        width = len(self.scale)
        probed = probed_features(width)[probe.squares > 0]
        if 2 * len(probed) < len(probe.squares):
            return np.full(len(self.squares), np.inf)
        exact = probe.matrix[np.ix_(probe.squares > 0, probe.squares > 0)]
        lengths = np.sqrt(exact.diagonal())
        relative = (self.summary.matrix[np.ix_(probed, probed)] - exact) / np.outer(lengths, lengths)
        # The norm tells as much as the mean square of independent errors, and more of those that share a pattern.
        typical = np.linalg.norm(relative, 2) / np.sqrt(len(probed)) * self._uncancelled
        leaning = 2 * np.abs(relative.diagonal()).max() * self._uncancelled
        # Features that lie between the probed ones may lean unseen, so an axis's largest terms count as leaning.
        unseen = np.sort(self.axes**2 * self._diagonal)[:, -(width // len(probed)) :].sum(axis=1)
        return np.asarray(typical * (_DEVIATIONS + self._crowding(typical)) + leaning + ROUNDOFF_32 * _UNSEEN * unseen)

    def _crowding(self, typical: Array) -> Array:
        """How many typical errors each square gains from its neighbours, since near-equal ones push apart."""
        known = np.concatenate([self.squares, self.next_squares])
        pushes = typical[:, None] / np.maximum(np.abs(self.squares[:, None] - known), typical[:, None] + 1e-300)
        return np.asarray(pushes.sum(axis=1) + (len(self.scale) - len(known)) * pushes[:, -1])
