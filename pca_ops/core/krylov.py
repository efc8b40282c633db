"""The wide route: a seeded block Krylov iteration that never forms a features × features matrix."""

from __future__ import annotations

from functools import partial

import numpy as np

from pca_ops.core.rows import Array, Block, Rows, add_arrays, require_memory
from pca_ops.core.solvers import ROUNDOFF, Spectrum, kept_count
from pca_ops.errors import DataError

TOLERANCE = 1e-4
_SEED = 0
_MAX_PASSES = 200
_FIRST_GUESS = 24  # components, when a fraction is asked for
_FLOAT32_RANGE = 1e-3  # Float32 products resolve variances down to this share of the largest.


def needed_memory(width: int, count: int) -> int:
    """Bytes for the smallest useful basis, its image, and the copies that a restart makes."""
    return 8 * width * _block_size(count, width) * 10


def solve_iteratively(
    rows: Rows, mean: Array, scale: Array, diagonal: Array, wanted: int | float, single: bool, memory: int
) -> Spectrum:
    """Grow a basis by one pass at a time, until the residuals bound each kept variance's error by TOLERANCE.

    `diagonal` is that of the scaled scatter; `single` allows float32 products.
    """
    width, total = len(mean), float(diagonal.sum())
    random = np.random.default_rng(_SEED)
    count = wanted if isinstance(wanted, int) else min(_FIRST_GUESS, width)
    single = single and 1e-20 < (diagonal * scale**2).max() < 1e30
    # Subtracting the mean after the product saves a copy, and is safe while the mean is small beside the spread.
    centre_first = bool(((mean / scale) ** 2).sum() * rows.count() > 4 * total)
    basis = image = np.empty((0, width))
    projected = np.empty((0, 0))
    directions = random.standard_normal((_block_size(count, width), width))

    for _ in range(_MAX_PASSES):
        require_memory(needed_memory(width, count), memory, f"Finding {count:,} components", "ask for fewer")
        directions = _orthonormal(directions[: width - len(basis)], basis)
        product = partial(_scatter_product, directions / scale, mean, single, centre_first)
        applied = np.asarray(rows.fold(product, add_arrays, directions.nbytes)) / scale
        basis, image = np.vstack([basis, directions]), np.vstack([image, applied])
        projected = np.pad(projected, (0, len(directions)))
        projected[-len(directions) :] = applied @ basis.T
        values, vectors = np.linalg.eigh(projected)  # reads the lower triangle only
        values, vectors = values[::-1].clip(0), vectors.T[::-1]

        count = min(kept_count(values, wanted, total), max(2 * count, 1))
        size = _block_size(count, width)
        axes = vectors[:size] @ basis
        residuals = vectors[:size] @ image - values[:size, None] * axes
        errors = _error_bounds(values[:size], np.linalg.norm(residuals, axis=1))
        unsettled = errors > TOLERANCE * values[:size] + 100 * ROUNDOFF * values[0]
        reached = isinstance(wanted, int) or values[:count].sum() >= wanted * total * (1 - 1e-12)

        if single and values[count - 1] < _FLOAT32_RANGE * values[0]:
            single, directions = False, axes
            basis, image, projected = basis[:0], image[:0], projected[:0, :0]
            continue
        if len(basis) == width or (reached and len(basis) > size and not unsettled[:count].any()):
            return Spectrum(values[:count], axes[:count], errors[:count] + 100 * ROUNDOFF * values[0], "randomized")

        fresh = random.standard_normal((max(size - len(axes), not unsettled.any()), width))
        directions = np.vstack([residuals[unsettled], fresh])
        if len(basis) + size > max(3 * size, min(8 * size, memory // (64 * width))):
            kept = vectors[: 2 * size]
            basis, image, projected = kept @ basis, kept @ image, np.diag(values[: len(kept)])
    raise DataError(f"The variances did not settle in {_MAX_PASSES} passes. Ask for fewer components, or solver='svd'.")


def _block_size(count: int, width: int) -> int:
    return min(width, count + max(10, count // 4))


def _error_bounds(values: Array, residuals: Array) -> Array:
    """A Ritz value is within its residual of an eigenvalue, and within residual² / gap to those beyond the block."""
    gaps = np.maximum(values - values[-1], residuals)
    return np.asarray(residuals**2 / np.where(gaps > 0, gaps, 1))


def _orthonormal(directions: Array, basis: Array) -> Array:
    """Rows that span the directions outside the basis. Twice, as one round leaves rounding error inside it."""
    for _ in range(2):
        directions = directions - (directions @ basis.T) @ basis
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        directions /= np.where(lengths > 0, lengths, 1)
        values, vectors = np.linalg.eigh(directions @ directions.T)
        if values[0] > 1e-10:
            directions = (vectors / np.sqrt(values)).T @ directions
        else:  # Householder's QR is far slower, but completes directions that have run out of rank.
            directions = np.linalg.qr(np.vstack([basis, directions]).T)[0].T[len(basis) :]
    return directions


def _scatter_product(directions: Array, mean: Array, single: bool, centre_first: bool, block: Block) -> Array:
    """`directions` times the block's scatter about the mean."""
    dtype = np.float32 if single else np.float64
    if centre_first:
        origin = mean.astype(dtype)
        values, mean = np.subtract(block.values, origin, dtype=dtype), mean - origin
    else:
        values = block.values.astype(dtype, copy=False)
    scores = directions.astype(dtype) @ values.T - (directions @ mean)[:, None]
    if block.weights is not None:
        scores *= block.weights
    product = np.outer(scores.sum(axis=1), -mean)
    product += scores.astype(dtype) @ values
    return product
