"""Rows that are held without their zeros, and the sums over them that never make them dense."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pca_ops.linalg.labels import ABSENT, Labels

_CACHE_LINE = 64  # bytes
_PANEL_BYTES = 256  # for each feature
_TILE_WIDTH = 1024  # features, whose stretch of a panel then stays in a core's own cache
_HARMLESS_ERROR = 1.5e-5  # half of what an iteration allows its float32 products


@dataclass(frozen=True)
class SparseRows:
    """A matrix in SciPy's CSR form. Blocks share its arrays, so nothing changes them in place."""

    matrix: Any
    labels: Labels | None = None  # what its columns stand for, until a vocabulary has made them a model's features

    @classmethod
    def of(
        cls, values: NDArray[Any], columns: NDArray[Any], starts: NDArray[Any], width: int, labels: Labels | None = None
    ) -> Self:
        """Row i has the values and columns from `starts[i]` up to `starts[i + 1]`."""
        from scipy.sparse import csr_array

        parts = values, columns.astype(np.int32, copy=False), starts.astype(np.int32, copy=False)
        return cls(csr_array(parts, shape=(len(starts) - 1, max(width, 1))), labels)

    @classmethod
    def stacked(cls, parts: Sequence[SparseRows]) -> Self:
        """The rows of several, which share their labels."""
        values, columns, lengths = zip(*((part.values, part.columns, part.lengths) for part in parts), strict=True)
        starts, width = starts_of(np.concatenate(lengths)), max(part.width for part in parts)
        return cls.of(np.concatenate(values), np.concatenate(columns), starts, width, parts[0].labels)

    @property
    def values(self) -> NDArray[Any]:
        return np.asarray(self.matrix.data)

    @property
    def columns(self) -> NDArray[Any]:
        """The column of each value."""
        return np.asarray(self.matrix.indices)

    @property
    def starts(self) -> NDArray[Any]:
        """Where each row's values begin, and where the last one's end."""
        return np.asarray(self.matrix.indptr)

    @property
    def lengths(self) -> NDArray[Any]:
        """How many values each row has."""
        return np.diff(self.starts)

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    def row_numbers(self) -> NDArray[Any]:
        """The row of each value."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), self.lengths)

    def take(self, rows: Any) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def dense(self) -> NDArray[Any]:
        """Ask this only of a few rows."""
        return np.asarray(self.matrix.toarray())

    def with_values(self, values: NDArray[Any]) -> Self:
        """Other values in the same places."""
        return self.of(values, self.columns, self.starts, self.width, self.labels)

    def as_type(self, dtype: Any) -> Self:
        return self if self.values.dtype == dtype else self.with_values(self.values.astype(dtype))

    def renumbered(self, codes: NDArray[Any], width: int, labels: Labels | None = None) -> Self:
        """With column j moved to `codes[j]`, or left out where that is ABSENT."""
        if np.array_equal(codes, np.arange(len(codes))):
            return self.of(self.values, self.columns, self.starts, width, labels)
        moved = self.of(self.values, codes.take(self.columns), self.starts, width, labels)
        return moved.without(np.flatnonzero(moved.columns == ABSENT))

    def under(self, labels: Labels) -> Self:
        """With its columns numbered by other labels, which gain any that they lack."""
        if self.labels is None or self.labels is labels:
            return self
        codes = labels.add(self.labels.names)
        return self.renumbered(codes, len(labels), labels)

    def without(self, places: NDArray[Any]) -> Self:
        """Less some of its values, given by their ascending places among all."""
        if not len(places):
            return self
        starts = self.starts - np.searchsorted(places, self.starts)
        return self.of(np.delete(self.values, places), np.delete(self.columns, places), starts, self.width, self.labels)

    def summed(self) -> Self:
        """With the values that share a row and a column added up."""
        if self.matrix.has_canonical_format:
            return self
        copied = self.of(self.values.astype(float), self.columns.copy(), self.starts.copy(), self.width, self.labels)
        copied.matrix.sum_duplicates()
        return copied.as_type(self.values.dtype)

    def minus(self, origin: NDArray[Any]) -> Self:
        """Less a point that is 0 but in a few columns, which become full. It has the point's type if that is wider."""
        if not len(shifted := np.flatnonzero(origin)):
            return self
        rows = self.matrix.shape[0]
        starts = np.arange(rows + 1) * len(shifted)
        points = self.of(np.tile(origin[shifted], rows), np.tile(shifted, rows), starts, self.width)
        return replace(self, matrix=self.matrix - points.matrix)

    def row_sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each row's sum of some numbers, of which there is one for each of its values."""
        return np.asarray(self.with_values(values).matrix @ np.ones(self.width))

    def column_sums(self, values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
        """The same for each column, with a weight for each row."""
        return np.asarray(self.with_values(values).matrix.T @ weights)

    def near_the_mean(self, weights: NDArray[Any]) -> tuple[NDArray[Any], Self]:
        """An origin, and the rows less that origin in float64, such that centring their sums later costs no digits.

        It is 0 wherever the mean is no larger than the spread. Any other column is over half full already.
        """
        rows = self.as_type(float)
        with np.errstate(over="ignore"):
            sums, squares = rows.column_sums(rows.values, weights), rows.column_sums(rows.values**2, weights)
            far = np.flatnonzero(2 * sums**2 > weights.sum() * squares)
        origin = np.zeros(self.width)
        if len(far):  # Measured from one of its values, a constant column's mean is exact.
            full = rows.matrix[:, far].toarray()
            first = full[weights.argmax()]
            origin[far] = first + weights @ (full - first) / weights.sum()
        return origin, rows.minus(origin)


@dataclass(frozen=True)
class Tiles:
    """Sparse rows, with their values grouped by stretches of columns.

    Row by row, nearly every value's product with some directions would wait for memory.
    """

    values: NDArray[Any]
    rows: NDArray[Any]
    columns: NDArray[Any]
    shape: tuple[int, int]

    @classmethod
    def of(cls, sparse: SparseRows) -> Self:
        tiles = (sparse.columns // _TILE_WIDTH).astype(np.min_scalar_type(sparse.width // _TILE_WIDTH))
        order = np.argsort(tiles, kind="stable")  # For such small numbers, it is a radix sort.
        rows = sparse.row_numbers()
        return cls(sparse.values.take(order), rows.take(order), sparse.columns.take(order), sparse.matrix.shape)

    def matrix(self) -> Any:
        """In SciPy's COO form, whose products go through the values in their order."""
        from scipy.sparse import coo_array

        return coo_array((self.values, (self.rows, self.columns)), shape=self.shape)


@dataclass(frozen=True)
class Panels:
    """Directions, in groups that are narrow enough for the cache, and for a block's scores to take little memory."""

    panels: list[NDArray[Any]]  # each (features, a few directions)
    origin: NDArray[Any]  # subtracted from the rows before the products
    rest: NDArray[Any]  # of the mean, which is subtracted after them
    shift: NDArray[Any]  # its product with each direction

    @classmethod
    def of(cls, directions: NDArray[Any], mean: NDArray[Any], is_far: NDArray[Any]) -> Self:
        """For products with rows less their `mean`. `is_far` marks the features whose mean dwarfs their spread."""
        step, origin = _PANEL_BYTES // directions.itemsize, np.where(is_far, mean, 0.0)
        panels = [_aligned(directions[first : first + step].T) for first in range(0, len(directions), step)]
        return cls(panels, origin, mean - origin, directions @ (mean - origin))

    def scores(self, rows: SparseRows) -> NDArray[Any]:
        """(rows, directions), column-major."""
        matrix = Tiles.of(rows.minus(self.origin).as_type(self.panels[0].dtype)).matrix()
        scores = np.empty((len(self.shift), matrix.shape[0]), matrix.dtype)
        for place, panel in self._places():
            np.subtract((matrix @ panel).T, self.shift[place, None].astype(matrix.dtype), out=scores[place])
        return scores.T

    def times_scatter(self, rows: Tiles, weights: NDArray[Any] | None) -> NDArray[Any]:
        """These rows' share of the directions times the scatter: (directions, features), column-major.

        The rows come less `origin`. Only the scores lose the rest of the mean. That is enough, since they add up to 0
        over all rows, or else the mean is 0.
        """
        matrix = rows.matrix()
        product = np.empty((len(self.rest), len(self.shift)), matrix.dtype)
        for place, panel in self._places():
            uncentred = matrix @ panel
            scores = uncentred - self.shift[place].astype(matrix.dtype)
            if weights is not None:
                scores *= weights[:, None]
            sums = matrix.T @ scores
            if matrix.dtype == np.float32 and not _agree(panel.T @ sums, uncentred.T @ scores):
                sums = matrix.T @ scores.astype(float)  # In a long sum of equal terms, the errors all lean one way.
            product[:, place] = sums
        return product.T

    def _places(self) -> list[tuple[slice, NDArray[Any]]]:
        step = self.panels[0].shape[1]
        return [(slice(index * step, (index + 1) * step), panel) for index, panel in enumerate(self.panels)]


def starts_of(lengths: NDArray[Any]) -> NDArray[Any]:
    """Where each of some consecutive runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)])


def _agree(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two ways to the directions' sums of squares, on these diagonals, differ by no more than is harmless."""
    return bool(np.allclose(first.diagonal(), second.diagonal(), rtol=_HARMLESS_ERROR, atol=0))


def _aligned(matrix: NDArray[Any]) -> NDArray[Any]:
    """A row-major copy that begins where a line of the cache does."""
    room = np.empty(matrix.nbytes + _CACHE_LINE, np.uint8)
    first = -room.ctypes.data % _CACHE_LINE
    copy = room[first : first + matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
    copy[:] = matrix
    return copy
