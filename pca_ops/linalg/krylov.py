"""A seeded block Krylov search for the largest eigenvalues of a matrix that is known only by its products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pca_ops.linalg.rows import Array

_SEED = 0
_FIRST_GUESS = 24  # components, when a fraction is asked for

# From eigenvalues and the lengths of their residuals: each one's error, as a multiple of what is allowed.
Excess = Callable[[Array, Array], Array]


class Search:
    """The caller multiplies `next_directions()` by the matrix and hands the product to `advance`, until `settled`."""

    def __init__(self, width: int, wanted: int | float, memory: int, excess: Excess) -> None:
        """The matrix must have a trace of 1, of which `wanted` may be a fraction. That keeps all squares in range."""
        self._width, self._wanted, self._memory, self._excess = width, wanted, memory, excess
        self._random = np.random.default_rng(_SEED)
        self._room = np.empty((2, 0, width))  # for the basis and its image to grow in
        self._projected = np.empty((0, 0))
        self.count = first_count(wanted, width)
        self.values = np.empty(0)  # the estimates so far, descending
        self.axes = self._residuals = np.empty((0, width))  # of the first `size` of them
        self.worst = np.inf  # the largest excess among the first `count`
        self.settled = False
        self._directions = self._random_directions(self.size)

    @property
    def size(self) -> int:
        """How many directions a step may take."""
        return block_size(self.count, self._width)

    @property
    def errors(self) -> Array:
        """How far each kept value may still be from its eigenvalue."""
        return error_bounds(self.values[: len(self.axes)], _lengths(self._residuals))[: self.count]

    def next_directions(self) -> Array:
        """Orthonormal rows, outside all that the search has covered."""
        basis = self._room[0, : len(self._projected)]
        self._directions = _orthonormal(self._directions[: self._width - len(basis)], basis)
        return self._directions

    def advance(self, product: Array) -> None:
        """Take in `next_directions() @ matrix`, and improve the estimates."""
        basis, image = self._extended(product)
        values, vectors = np.linalg.eigh(self._projected)  # reads the lower triangle only
        values, vectors = values[::-1].clip(0), np.ascontiguousarray(vectors.T[::-1], basis.dtype)
        self.count = min(kept_count(values, self._wanted, 1.0), 2 * self.count)
        count, size = self.count, self.size
        self.values, self.axes = values, vectors[:size] @ basis
        applied = vectors[:size] @ image
        self._residuals = applied - values[:size, None].astype(basis.dtype) * self.axes
        excess = self._excess(values[:size], _lengths(self._residuals))
        self.worst = float(excess[:count].max())
        reached = isinstance(self._wanted, int) or float(values[:count].sum()) >= self._wanted * (1 - 1e-12)
        self.settled = len(basis) == self._width or (reached and len(basis) > size and self.worst <= 1)

        unsettled = self._residuals[excess > 1]
        fresh = max(size - len(self.axes), 0 if len(unsettled) else 1)
        self._directions = np.vstack([unsettled, self._random_directions(fresh)])
        if not self.settled and len(basis) + size > self._capacity():
            more = vectors[size : 2 * size]
            basis[size : size + len(more)], image[size : size + len(more)] = more @ basis, more @ image
            basis[:size], image[:size] = self.axes, applied
            self._projected = np.diag(values[: size + len(more)])

    def go_on_in_float32(self) -> None:
        """Halve the cost of each step. The values then carry an error of about a float32 roundoff of the largest."""
        if self._room.dtype != np.float32:
            self._room = self._room[:, : len(self._projected)].astype(np.float32)
            self._directions = self._directions.astype(np.float32)

    def restart_in_float64(self) -> None:
        """Forget the products so far, and go on from the axes that they led to."""
        self._directions = self._stepped(len(self.axes), np.inf)
        self._room, self._projected, self.settled = np.empty((2, 0, self._width)), np.empty((0, 0)), False

    def kept_axes(self) -> Array:
        """The first `count` axes, each multiplied by the matrix once more, which its residual gives at no cost.

        That clears what the random start left in directions of no variance, such as a constant feature's.
        """
        axes = self._stepped(self.count, 0.02)
        return np.asarray(np.linalg.inv(np.linalg.cholesky(axes @ axes.T)) @ axes)

    def _stepped(self, count: int, longest: float) -> Array:
        """The first axes times the matrix, over their values. One that this would move too far stays as it is."""
        values, residuals = self.values[:count], self._residuals[:count]
        steps = np.divide(1, values, out=np.zeros(count), where=_lengths(residuals) / longest < values)
        return np.asarray(self.axes[:count] + steps[:, None] * residuals)

    def _random_directions(self, count: int) -> Array:
        return self._random.standard_normal((count, self._width), self._room.dtype)

    def _capacity(self) -> int:
        """How many directions the basis holds before it is cut back. A large one costs more than it saves."""
        affordable = min(8 * self.size, 600, self._memory // (64 * self._width))
        return max(4 * self.size, affordable)

    def _extended(self, product: Array) -> tuple[Array, Array]:
        """The basis and its image, with the last directions and their product."""
        old, new = len(self._projected), len(self._projected) + len(product)
        if new > self._room.shape[1]:
            room = np.empty((2, max(new, self._capacity()), self._width), self._room.dtype)
            room[:, :old] = self._room[:, :old]
            self._room = room
        basis, image = self._room[:, :new]
        basis[old:], image[old:] = self._directions, product
        self._projected = np.pad(self._projected, (0, len(product)))
        # Either product would do if they were exact. In their mean, the largest value's rounding cancels from the rest.
        self._projected[old:] = (image[old:] @ basis.T + basis[old:] @ image.T) / 2
        return basis, image


def kept_count(squares: Array, wanted: int | float, total: float) -> int:
    """A count as it is, or the fewest squares that reach a fraction of the total."""
    if isinstance(wanted, int):
        return wanted
    return min(len(squares), int(np.searchsorted(np.cumsum(squares), wanted * total * (1 - 1e-12))) + 1)


def first_count(wanted: int | float, width: int) -> int:
    """How many components a search starts out to find."""
    return wanted if isinstance(wanted, int) else min(_FIRST_GUESS, width)


def block_size(count: int, width: int) -> int:
    """The kept directions and some more, which set the kept ones apart from the rest."""
    return min(width, count + max(10, count // 4))


def error_bounds(values: Array, residuals: Array) -> Array:
    """A Ritz value is within its residual of an eigenvalue, and within residual² / gap to those beyond the block."""
    gaps = np.maximum(values - values[-1], residuals)
    return np.asarray(residuals * (residuals / np.where(gaps > 0, gaps, 1)))


def _lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)), float)


def _orthonormal(directions: Array, basis: Array) -> Array:
    """Rows that span the directions outside the basis. A second round removes what cancellation left of it."""
    dtype = basis.dtype
    roundoff = np.finfo(dtype).eps
    for _ in range(3):
        before = _lengths(directions)
        directions = directions - (directions @ basis.T) @ basis
        products = (directions @ directions.T).astype(float)
        lengths = np.sqrt(products.diagonal())
        divisors = np.where(lengths > 0, lengths, 1)
        values, vectors = np.linalg.eigh(products / np.outer(divisors, divisors))
        if values[0] <= 20 * roundoff * values[-1]:
            # Householder's QR is far slower, but completes directions that have run out of rank.
            completed = np.linalg.qr(np.vstack([basis, directions / divisors[:, None]]).T)[0]
            return np.asarray(completed.T[len(basis) :], dtype)
        directions = ((vectors / np.sqrt(values)).T / divisors).astype(dtype) @ directions
        if values[0] > max(1e-3, 4e5 * roundoff) and (2 * lengths > before).all():
            break
    return directions
