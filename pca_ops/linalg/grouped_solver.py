"""From a stack of summaries to each group's axes, as `solvers` does it for one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pca_ops.linalg.grouped import Summaries
from pca_ops.linalg.rounding import ROUNDOFF
from pca_ops.linalg.rows import Array
from pca_ops.linalg.solvers import thin_svd


@dataclass(frozen=True)
class Spectra:
    """The kept part of each group's decomposition."""

    squares: Array  # (groups, components), descending
    axes: Array  # (groups, components, features)
    errors: Array  # estimated absolute error of each square

    def within(self, tolerance: float) -> Array:
        """For each group, whether every singular value is within this relative error."""
        return np.asarray((self.errors <= 2 * tolerance * self.squares).all(axis=1))


def solve_each(summaries: Summaries, scale: Array, count: int) -> Spectra:
    """Decompose each scaled summary."""
    if summaries.form == "factor":
        values, axes = _svd_of_each(summaries.matrix / scale[:, None])
        return Spectra(values[:, :count] ** 2, axes[:, :count], np.zeros((len(summaries), count)))
    values, vectors = np.linalg.eigh(_scaled_scatter(summaries, scale))
    values, axes = values[:, ::-1].clip(0), vectors.swapaxes(1, 2)[:, ::-1]
    # As in `rounding`: what the scatter's sums lost along each axis, and what the eigensolver did.
    root = np.sqrt(summaries.width)
    uncancelled = np.einsum("gkd,gd->gk", axes**2, summaries.squares / scale**2)
    errors = ROUNDOFF * (4 * (64 * (values + uncancelled) + 4 * root * uncancelled) + (8 + root) * values[:, :1])
    # Rounding may also have hidden the variance of a direction that is left out.
    highest_left_out = (values + errors)[:, count:].max(axis=1, keepdims=True, initial=0)
    errors = np.maximum(errors, highest_left_out - values)
    return Spectra(values[:, :count], axes[:, :count], errors[:, :count])


def all_squares(summaries: Summaries, scale: Array) -> Array:
    """Every squared singular value of each group, descending, as accurately as the choice of a width needs."""
    return np.linalg.eigvalsh(_scaled_scatter(summaries, scale))[:, ::-1].clip(0)


def _scaled_scatter(summaries: Summaries, scale: Array) -> Array:
    scaled = summaries.scatters()
    scaled /= scale[:, None]
    scaled /= scale[:, :, None]
    return scaled


def _svd_of_each(factors: Array) -> tuple[Array, Array]:
    try:
        _, values, axes = np.linalg.svd(factors, full_matrices=False)
    except np.linalg.LinAlgError:
        values, axes = (np.array(side) for side in zip(*(thin_svd(factor)[1:] for factor in factors), strict=True))
    return values, axes
