"""The wide route: a search that takes one pass a step, and never forms a features × features matrix."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from pca_ops.linalg.krylov import Search, block_size, error_bounds, first_count
from pca_ops.linalg.rounding import ROUNDOFF, ROUNDOFF_32
from pca_ops.linalg.rows import Array, Block, Derived, Rows, add_into, kept_after, require_memory
from pca_ops.linalg.solvers import NEXT_COMPONENTS, Spectrum
from pca_ops.linalg.sparse import Panels
from pca_ops.linalg.summary import Moments, add_outer

_FLOAT32_RANGE = 1e-4  # Float32 products resolve no variance below this share of the largest.
_MOST_PASSES = 200
_PASSES_TO_JUDGE = 4
_READING = 200  # Fetching a value again takes about as long as this many operations on it.


@dataclass(frozen=True)
class Goal:
    """What an iteration must find, and what it may spend."""

    wanted: int | float
    unsettled: float  # the relative error that may be left in each kept variance
    rounding: float  # and that which float32 products may add; 0 rules them out
    memory: int
    operations: float  # what another route would spend on each value of the rows
    is_sparse: bool = False  # whether the rows are


def needed_memory(width: int, count: int) -> int:
    """Bytes for the smallest useful basis, its image, and the copies that a step makes."""
    return 8 * width * block_size(count, width) * 10


def pass_operations(wanted: int | float, width: int) -> int:
    """What a pass spends on each value."""
    return 4 * block_size(first_count(wanted, width), width) + _READING


def solve_iteratively(rows: Rows, moments: Moments, mean: Array, scale: Array, goal: Goal) -> Spectrum | None:
    """The spectrum about `mean`, once the residuals bound each kept variance's error. None if that costs too much."""
    width, diagonal = len(mean), moments.squares_about(mean) / scale**2
    unit = float(diagonal.sum())
    in_range = 1e-20 < (diagonal * scale**2).max() < 1e30 and 1e-15 < scale.min() <= scale.max() < 1e15
    single = goal.rounding > 0 and in_range
    # Subtracting the mean after the product saves a copy, and is safe while the mean is small beside the spread.
    uncentred = moments.squares_about(np.zeros(width)) / scale**2
    centre_first = bool(uncentred.sum() > 5 * unit)
    magnitudes = (diagonal if centre_first else uncentred) / unit
    rescaling = np.where(diagonal > 0, 1 / scale / unit, 0)  # A constant feature's products are only rounding.

    def excess(values: Array, residuals: Array) -> Array:
        return np.asarray(error_bounds(values, residuals) / (goal.unsettled * values + 100 * ROUNDOFF * values[0]))

    origin, mean_left = (mean, None) if centre_first else (None, mean)
    doubles = rows if goal.is_sparse else Derived(rows, _as_operands("f8", origin))
    keeps = single and not goal.is_sparse
    search = Search(width, goal.wanted, goal.memory, excess)
    worst: list[float] = []  # after each pass
    with kept_after(rows, _as_operands("f4", origin), 4 * width) if keeps else nullcontext(doubles) as operands:
        while not search.settled:
            if _is_hopeless(worst, goal.operations / pass_operations(search.count, width)):
                return None
            work = f"Finding {search.count:,} components"
            require_memory(needed_memory(width, search.count), goal.memory, work, "ask for fewer")
            directions = search.next_directions()
            scaled = (directions / scale).astype("f4" if single else "f8")
            if goal.is_sparse:
                product = _sparse_product(Panels.of(scaled, mean, is_far=uncentred > 5 * diagonal))
            else:
                product = _scatter_product(scaled, mean_left)
            search.advance(np.asarray(operands.fold(product, add_into, directions.nbytes)) * rescaling)
            worst.append(search.worst)
            if not single or (len(worst) == 1 and not search.settled):  # Random directions tell little.
                continue
            smallest = search.values[search.count - 1]
            if not _float32_suffices(search, magnitudes, goal.rounding):
                single, operands = False, doubles
                search.restart_in_float64()
            elif 4 * ROUNDOFF_32 * search.values[0] <= min(goal.unsettled, goal.rounding) * smallest:
                search.go_on_in_float32()

    squares, count = search.values * unit, search.count
    errors = search.errors * unit + 100 * ROUNDOFF * squares[0]
    return Spectrum(squares[:count], search.kept_axes(), errors, "randomized", squares[count:][:NEXT_COMPONENTS])


def _is_hopeless(worst: list[float], affordable: float) -> bool:
    """Whether the passes still to come, at the present pace, outnumber those that another route is worth."""
    if len(worst) >= min(2 * affordable, _MOST_PASSES):
        return True
    if len(worst) < _PASSES_TO_JUDGE or np.isinf(affordable) or worst[-1] <= 1:
        return False
    return bool(np.log(worst[-1]) > affordable * np.log(worst[-2] / worst[-1]))


def _float32_suffices(search: Search, magnitudes: Array, tolerance: float) -> bool:
    """Whether rounding leaves the kept variances alone. `magnitudes` are the features' sums of squares."""
    values = search.values[: search.count]
    summed = values + search.axes[: search.count] ** 2 @ magnitudes
    errors = ROUNDOFF_32 * (16 * summed + 3 * np.sqrt(values[0] * (summed + magnitudes.mean())))
    return bool(values[-1] >= _FLOAT32_RANGE * values[0] and (errors <= tolerance * values).all())


def _as_operands(dtype: str, origin: Array | None) -> Callable[[Block], Block]:
    """Makes the step that gives a block the products' type, less any origin."""

    def step(block: Block) -> Block:
        if origin is not None:
            return replace(block, values=np.subtract(block.values, origin, out=np.empty_like(block.values, dtype)))
        if block.values.dtype != dtype:
            return replace(block, values=block.values.astype(dtype))
        return block

    return step


def _sparse_product(panels: Panels) -> Callable[[Block], Array]:
    def product(block: Block) -> Array:
        assert block.sparse
        return panels.times_scatter(block.sparse, block.weights)

    return product


def _scatter_product(directions: Array, mean: Array | None) -> Callable[[Block], Array]:
    """Makes a block's share of `directions` times the scatter about `mean`, which is None for centred rows."""
    shift = 0 if mean is None else (directions @ mean).astype(directions.dtype)[:, None]

    def product(block: Block) -> Array:
        scores = directions @ block.values.T
        scores -= shift
        if block.weights is not None:
            scores *= block.weights
        share = scores @ block.values
        if mean is not None:
            add_outer(share, -scores.sum(axis=1), mean.astype(share.dtype))
        return np.asarray(share)

    return product
