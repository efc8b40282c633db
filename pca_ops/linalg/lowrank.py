"""A truncated SVD with both sides, for a matrix in memory."""

from __future__ import annotations

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.solvers import signs, solve, thin_svd
from pca_ops.linalg.summary import Summary

_TOLERANCE = 1e-9


def truncated_svd(matrix: Array, wanted: int | float) -> tuple[Array, Array, Array]:
    """U (rows, rank), s and Vt (rank, columns). Signs follow the rule for components."""
    is_tall = len(matrix) >= matrix.shape[1]
    size = 2.0 ** np.frexp(np.abs(matrix).max())[1]  # Dividing by a power of two is exact, and keeps squares in range.
    tall = np.divide(matrix if is_tall else matrix.T, size, dtype=float)
    zeros, ones = np.zeros(tall.shape[1]), np.ones(tall.shape[1])
    spectrum = solve(Summary(len(tall), len(tall), zeros, zeros, tall.T @ tall, "scatter"), ones, wanted, _TOLERANCE)
    if not spectrum.within(_TOLERANCE):
        spectrum = solve(Summary(len(tall), len(tall), zeros, zeros, tall, "factor"), ones, wanted, _TOLERANCE)
    # Dividing the scores by s would fail where s is zero; their own SVD is orthonormal regardless.
    left, values, turn = thin_svd(tall @ spectrum.axes.T)
    right = turn @ spectrum.axes
    left, right = (left, right) if is_tall else (right.T, left.T)
    flips = signs(right, _TOLERANCE)
    return left * flips, values * size, right * flips[:, None]


def with_both_sides(scores: Array, axes: Array) -> tuple[Array, Array, Array]:
    """The same, from a matrix's leading axes and its rows' scores along them."""
    left, values, turn = thin_svd(scores)
    right = turn @ axes
    flips = signs(right, _TOLERANCE)
    return left * flips, values, right * flips[:, None]
