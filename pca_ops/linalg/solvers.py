"""From a summary to singular values and axes, with an estimate of how far each can be trusted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pca_ops.linalg.krylov import Search, kept_count
from pca_ops.linalg.rounding import ROUNDOFF, Rounding
from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Summary

NEXT_COMPONENTS = 8
_PARTIAL_EIGEN_FROM = 1200  # Below this width, importing SciPy takes longer than computing every vector.
_SEARCH_FROM = 400  # features
_USUAL_STEPS = 12  # of a search in a matrix
_LAPACK_DIRECTIONS = 0.6  # A search that takes this many directions a feature costs what LAPACK does.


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


def solve(summary: Summary, scale: Array, wanted: int | float, tolerance: float) -> Spectrum:
    """Decompose the scaled summary by the fastest route that its form allows and the tolerance accepts."""
    if summary.form == "factor":
        return _solve_factor(summary.matrix / scale, wanted, tolerance)

    scatter = summary.matrix / scale
    scatter /= scale[:, None]
    squares, axes, next_squares = top_eigen(scatter, wanted, tolerance)
    del scatter
    inherited = Rounding(summary, scale, squares, axes, next_squares).errors()
    spectrum = Spectrum(squares, axes, inherited + _eigen_error(squares, len(scale)), "covariance", next_squares)
    if spectrum.within(tolerance) or (inherited > 2 * tolerance * squares).any():
        return spectrum

    # The scatter is accurate enough, but features of very different sizes defeat the eigensolver.
    factored, correlations = summary.factored()
    exact = _solve_factor(factored.matrix / scale, wanted, tolerance)
    errors = Rounding(summary, scale, exact.squares, exact.axes, exact.next_squares).errors()
    errors += _eigen_error(correlations[::-1], len(scale)) * (exact.axes**2 @ (summary.squares / scale**2))
    return Spectrum(exact.squares, exact.axes, errors, "covariance", exact.next_squares)


def top_eigen(symmetric: Array, wanted: int | float, tolerance: float = 1e-9) -> tuple[Array, Array, Array]:
    """The largest eigenvalues, descending, their vectors as rows, and the next few values. May overwrite its input."""
    return _searched_eigen(symmetric, wanted, tolerance) or _lapack_eigen(symmetric, wanted)


def _searched_eigen(symmetric: Array, wanted: int | float, tolerance: float) -> tuple[Array, Array, Array] | None:
    """By a search, which is faster for a few of many. None where it has not settled at the cost of LAPACK's answer."""
    size, total = len(symmetric), float(symmetric.trace())
    affordable = _LAPACK_DIRECTIONS * size
    if size < _SEARCH_FROM or total <= 0:
        return None

    def excess(values: Array, residuals: Array) -> Array:
        return np.asarray(residuals / (tolerance / 10 * values + _eigen_error(values, size)))

    search = Search(size, wanted, symmetric.nbytes, excess)
    spent = 0
    while not search.settled:
        if max(spent, _USUAL_STEPS * search.size) > affordable:
            return None
        directions = search.next_directions()
        search.advance(directions @ symmetric / total)
        spent += len(directions)
    values = search.values * total
    return values[: search.count], search.kept_axes(), values[search.count :][:NEXT_COMPONENTS]


def _lapack_eigen(symmetric: Array, wanted: int | float) -> tuple[Array, Array, Array]:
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
