"""The wide route: a seeded block Krylov iteration that never forms a features × features matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array, Block, Rows, add_into, count_by_reading, require_memory
from pca_ops.linalg.solvers import NEXT_COMPONENTS, ROUNDOFF, Spectrum, kept_count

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
    centre_first = bool(((mean / scale) ** 2).sum() * count_by_reading(rows) > 4 * total)
    basis = image = np.empty((0, width))
    room = np.empty((2, 0, width))  # for the basis and its image to grow in
    projected = np.empty((0, 0))
    directions = random.standard_normal((_block_size(count, width), width))

    for _ in range(_MAX_PASSES):
        require_memory(needed_memory(width, count), memory, f"Finding {count:,} components", "ask for fewer")
        directions = _orthonormal(directions[: width - len(basis)], basis)
        product = _scatter_product((directions / scale).astype("f4" if single else "f8"), mean, centre_first)
        applied = np.asarray(rows.fold(product, add_into, directions.nbytes)) / scale
        old, new = len(basis), len(basis) + len(directions)
        if new > room.shape[1]:
            room = np.empty((2, max(new, _capacity(_block_size(count, width), width, memory)), width))
        if basis.base is not room:
            room[0, :old], room[1, :old] = basis, image
        room[0, old:new], room[1, old:new] = directions, applied
        basis, image = room[:, :new]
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
            errors = errors[:count] + 100 * ROUNDOFF * values[0]
            return Spectrum(values[:count], axes[:count], errors, "randomized", values[count : count + NEXT_COMPONENTS])

        fresh = random.standard_normal((max(size - len(axes), not unsettled.any()), width))
        directions = np.vstack([residuals[unsettled], fresh])
        if len(basis) + size > _capacity(size, width, memory):
            kept = vectors[: 2 * size]
            basis, image, projected = kept @ basis, kept @ image, np.diag(values[: len(kept)])
    raise DataError(f"The variances did not settle in {_MAX_PASSES} passes. Ask for fewer components, or solver='svd'.")


def _block_size(count: int, width: int) -> int:
    return min(width, count + max(10, count // 4))


def _capacity(size: int, width: int, memory: int) -> int:
    """How many directions the basis holds before a restart."""
    return max(3 * size, min(8 * size, memory // (64 * width)))


def _error_bounds(values: Array, residuals: Array) -> Array:
    """A Ritz value is within its residual of an eigenvalue, and within residual² / gap to those beyond the block."""
    gaps = np.maximum(values - values[-1], residuals)
    return np.asarray(residuals**2 / np.where(gaps > 0, gaps, 1))


def _orthonormal(directions: Array, basis: Array) -> Array:
    """Rows that span the directions outside the basis. A second round removes what cancellation left of it."""
    for _ in range(2):
        before = np.linalg.norm(directions, axis=1)
        directions = directions - (directions @ basis.T) @ basis
        products = directions @ directions.T
        lengths = np.sqrt(products.diagonal())
        divisors = np.where(lengths > 0, lengths, 1)
        values, vectors = np.linalg.eigh(products / np.outer(divisors, divisors))
        if values[0] <= 1e-10:  # Householder's QR is far slower, but completes directions that have run out of rank.
            return np.asarray(np.linalg.qr(np.vstack([basis, directions / divisors[:, None]]).T)[0].T[len(basis) :])
        directions = ((vectors / np.sqrt(values)).T / divisors) @ directions
        if values[0] > 1e-3 and (2 * lengths > before).all():
            break
    return directions


def _scatter_product(directions: Array, mean: Array, centre_first: bool) -> Callable[[Block], Array]:
    """Makes a block's share of `directions` times the scatter about the mean, in the directions' type.

    The scores sum to zero over all blocks, so the second product needs no centring.
    """
    dtype = directions.dtype
    origin = mean.astype(dtype)
    shift = (directions @ (mean - origin if centre_first else mean)).astype(dtype)

    def product(block: Block) -> Array:
        values = (
            np.subtract(block.values, origin, dtype=dtype) if centre_first else block.values.astype(dtype, copy=False)
        )
        scores = directions @ values.T
        scores -= shift[:, None]
        if block.weights is not None:
            scores *= block.weights
        return np.asarray(scores @ values)

    return product
