"""From a summary to singular values and axes, with an estimate of how far each can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Summary

ROUNDOFF = 2.0**-53
ROUNDOFF_32 = 2.0**-24
NEXT_COMPONENTS = 8
_PARTIAL_EIGEN_FROM = 1200  # Below this width, importing SciPy takes longer than computing every vector.


@dataclass(frozen=True)
class Spectrum:
    """The kept part of a decomposition."""

    squares: Array  # squared singular values, descending
    axes: Array  # (components, features)
    errors: Array  # estimated absolute error of each square
    solver: str
    next_squares: Array  # those of the first few components that are left out

    def within(self, tolerance: float) -> bool:
        """Whether each singular value is within this relative error."""
        return bool((self.errors <= 2 * tolerance * self.squares).all())


def kept_count(squares: Array, wanted: int | float, total: float) -> int:
    """A count as it is, or the fewest squares that reach a fraction of the total."""
    if isinstance(wanted, int):
        return wanted
    return min(len(squares), int(np.searchsorted(np.cumsum(squares), wanted * total * (1 - 1e-12))) + 1)


def solve(summary: Summary, scale: Array, wanted: int | float, tolerance: float) -> Spectrum:
    """Decompose the scaled summary by the fastest route that its form allows and the tolerance accepts."""
    if summary.form == "factor":
        return _solve_factor(summary.matrix / scale, wanted, tolerance)

    diagonal = summary.squares / scale**2
    scatter = summary.matrix / scale
    scatter /= scale[:, None]
    squares, axes, next_squares = top_eigen(scatter, wanted)
    inherited = _scatter_errors(summary, diagonal, squares, axes)
    spectrum = Spectrum(squares, axes, inherited + _eigen_error(squares, len(scale)), "covariance", next_squares)
    if spectrum.within(tolerance) or (inherited > 2 * tolerance * squares).any():
        return spectrum

    # The scatter is accurate enough, but features of very different sizes defeat the eigensolver.
    factored, correlations = summary.factored()
    exact = _solve_factor(factored.matrix / scale, wanted, tolerance)
    errors = _scatter_errors(summary, diagonal, exact.squares, exact.axes)
    errors += _eigen_error(correlations[::-1], len(scale)) * (exact.axes**2 @ diagonal)
    return Spectrum(exact.squares, exact.axes, errors, "covariance", exact.next_squares)


def top_eigen(symmetric: Array, wanted: int | float) -> tuple[Array, Array, Array]:
    """The largest eigenvalues, descending, their vectors as rows, and the next few values. May overwrite its input."""
    size, total = len(symmetric), float(symmetric.trace())
    if size < _PARTIAL_EIGEN_FROM:
        values, vectors = np.linalg.eigh(symmetric)
        count = kept_count(values[::-1], wanted, total)
    else:
        from scipy.linalg import eigh, eigvalsh

        count = wanted if isinstance(wanted, int) else kept_count(eigvalsh(symmetric)[::-1], wanted, total)
        fortran = symmetric if symmetric.flags.f_contiguous else symmetric.T
        first = max(0, size - count - NEXT_COMPONENTS)
        values, vectors = eigh(fortran, subset_by_index=(first, size - 1), overwrite_a=True, check_finite=False)
    values = values[::-1].clip(0)
    return values[:count], np.ascontiguousarray(vectors.T[::-1][:count]), values[count : count + NEXT_COMPONENTS]


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    try:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        from scipy.linalg import svd

        # The divide-and-conquer driver can fail to converge on finite input; the slower one does not.
        left, values, right = svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return left, values, right


def signs(axes: Array, tolerance: float) -> Array:
    """The sign that makes each axis's largest loading positive: the first of any that tie to rounding."""
    sizes = np.abs(axes)
    leading = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - tolerance)).argmax(axis=1)
    return np.where(axes[np.arange(len(axes)), leading] < 0, -1.0, 1.0)


def _solve_factor(factor: Array, wanted: int | float, tolerance: float) -> Spectrum:
    rows, width = factor.shape
    if rows < width:
        # The dual: the rows' Gram matrix has the same eigenvalues, and is the smaller one.
        squares, left, next_squares = top_eigen(factor @ factor.T, wanted)
        errors = np.full(len(squares), _eigen_error(squares, width))
        if (errors <= 2e-3 * tolerance * squares).all():  # The margin keeps the axes orthogonal too.
            return Spectrum(squares, left @ factor / np.sqrt(squares)[:, None], errors, "svd", next_squares)
    _, values, axes = thin_svd(factor)
    count = kept_count(values**2, wanted, float(values @ values))
    next_squares = values[count : count + NEXT_COMPONENTS] ** 2
    return Spectrum(values[:count] ** 2, axes[:count].copy(), np.zeros(count), "svd", next_squares)


def _eigen_error(descending: Array, width: int) -> float:
    return float(ROUNDOFF * (8 + np.sqrt(width)) * descending[0])


def _scatter_errors(summary: Summary, diagonal: Array, squares: Array, axes: Array) -> Array:
    """What rounding in the scatter's sums does to each eigenvalue.

    Entry (i, j) is off by some roundoffs of √(Sᵢᵢ Sⱼⱼ). An axis therefore inherits error from the features that it
    loads on, however much they cancel along it. The first term allows for sums of repeated values, whose
    errors lean one way; the second for independent errors, which gather over the matrix.
    """
    roundoff = ROUNDOFF_32 if summary.form == "scatter32" else 4 * ROUNDOFF
    uncancelled = axes**2 @ diagonal
    return np.asarray(roundoff * (64 * (squares + uncancelled) + 4 * np.sqrt(len(diagonal)) * uncancelled))
