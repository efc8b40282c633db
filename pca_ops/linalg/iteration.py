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
from pca_ops.linalg.sparse import Panels, Tiles
from pca_ops.linalg.summary import Moments, add_outer

_FLOAT32_RANGE = 1e-4  # Float32 products resolve no variance below this share of the largest.
_MOST_PASSES = 200
_PASSES_TO_JUDGE = 4
_TILED_BYTES = 12  # of a sparse value in float32, with its row and its column
_READING = 200  # Fetching a value again takes about as long as this many operations on it.


@dataclass(frozen=True)
class Goal:
    """What an iteration must find, and what it may spend."""

    wanted: int | float
    unsettled: float  # the relative error that may be left in each kept variance
    rounding: float  # and that which float32 products may add; 0 rules them out
    memory: int
    operations: float  # what another route would spend on each value of the rows
    stored: float | None = None  # of sparse rows: how many values the average one has


@dataclass(frozen=True)
class _DenseOperands:
    """How dense blocks enter the products."""

    mean: Array
    centre_first: bool

    @property
    def row_bytes(self) -> int:
        """In float32."""
        return 4 * len(self.mean)

    def step(self, dtype: str) -> Callable[[Block], Block]:
        return _as_operands(dtype, self.mean if self.centre_first else None)

    def product(self, directions: Array) -> Callable[[Block], Array]:
        return _scatter_product(directions, None if self.centre_first else self.mean)


@dataclass(frozen=True)
class _SparseOperands:
    """The same for sparse blocks, where only the features that are far from 0 are centred first."""

    mean: Array
    is_far: Array
    stored: float

    @property
    def row_bytes(self) -> int:
        return int(_TILED_BYTES * self.stored)

    def step(self, dtype: str) -> Callable[[Block], Block]:
        origin = np.where(self.is_far, self.mean, 0.0)

        def tiled(block: Block) -> Block:
            assert block.sparse
            return replace(block, sparse=None, tiles=Tiles.of(block.sparse.minus(origin).as_type(dtype)))

        return tiled

    def product(self, directions: Array) -> Callable[[Block], Array]:
        panels = Panels.of(directions, self.mean, self.is_far)

        def product(block: Block) -> Array:
            assert block.tiles
            return panels.times_scatter(block.tiles, block.weights)

        return product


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

    operands: _DenseOperands | _SparseOperands = _DenseOperands(mean, centre_first)
    if goal.stored is not None:
        operands = _SparseOperands(mean, uncentred > 5 * diagonal, goal.stored)
    doubles = Derived(rows, operands.step("f8"))
    search = Search(width, goal.wanted, goal.memory, excess)
    worst: list[float] = []  # after each pass
    with kept_after(rows, operands.step("f4"), operands.row_bytes) if single else nullcontext(doubles) as blocks:
        while not search.settled:
            if _is_hopeless(worst, goal.operations / pass_operations(search.count, width)):
                return None
            work = f"Finding {search.count:,} components"
            require_memory(needed_memory(width, search.count), goal.memory, work, "ask for fewer")
            directions = search.next_directions()
            product = operands.product((directions / scale).astype("f4" if single else "f8"))
            search.advance(np.asarray(blocks.fold(product, add_into, directions.nbytes)) * rescaling)
            worst.append(search.worst)
            if not single or (len(worst) == 1 and not search.settled):  # Random directions tell little.
                continue
            smallest = search.values[search.count - 1]
            if not _float32_suffices(search, magnitudes, goal.rounding):
                single, blocks = False, doubles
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
