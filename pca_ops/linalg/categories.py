"""Categories in a block: as they were read, and as the indicators that a model knows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Level = str | None  # None stands for NULL


@dataclass(frozen=True)
class Categories:
    """One column of one block. Each block has its own `levels`, some of which may be unused."""

    codes: NDArray[Any]  # an index into `levels` for each row
    levels: Sequence[Level]

    def take(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[rows])

    def weights(self, row_weights: NDArray[Any] | None) -> dict[Level, float]:
        """The weight of the rows that have each level."""
        totals = np.bincount(self.codes, row_weights, len(self.levels))
        weights: dict[Level, float] = {}
        for index in np.flatnonzero(totals).tolist():
            weights[self.levels[index]] = weights.get(self.levels[index], 0) + float(totals[index])
        return weights


@dataclass(frozen=True)
class Indicators:
    """A one-hot matrix, held as one code for each row and column of categories.

    A code that equals its column's size stands for a level that the fit never saw. Such a row has the column's mean.
    """

    codes: NDArray[Any]  # (columns, rows)
    shares: list[NDArray[Any]]  # for each column, the mean of each of its indicators

    @cached_property
    def sizes(self) -> list[int]:
        return [len(shares) for shares in self.shares]

    @cached_property
    def starts(self) -> NDArray[Any]:
        """Where each column's indicators begin, and where the last one's end."""
        return np.cumsum([0, *self.sizes])

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    def take(self, rows: Any) -> Self:
        return replace(self, codes=self.codes[:, rows])

    def times(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """The one-hot matrix times a matrix that has a row for each indicator."""
        parts = np.split(matrix, self.starts[1:-1])
        means = [shares @ part for shares, part in zip(self.shares, parts, strict=True)]
        return np.asarray(self._sparse(matrix.dtype) @ np.insert(matrix, self.starts[1:], means, axis=0))

    def sums_of(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each indicator, the sum of the rows of `values` that have it. Every level must be known."""
        unseen_slots = self.starts[1:] + np.arange(len(self.sizes))
        sums: NDArray[Any] = self._sparse(values.dtype).T @ values
        return np.delete(sums, unseen_slots, axis=0)

    def dense(self) -> NDArray[Any]:
        """The one-hot matrix itself. Ask this only of a few rows."""
        matrix = np.zeros((self.codes.shape[1], self.width))
        for codes, shares, start in zip(self.codes, self.shares, self.starts, strict=False):
            known = np.flatnonzero(codes < len(shares))
            matrix[known, start + codes[known]] = 1
            matrix[codes == len(shares), start : start + len(shares)] = shares
        return matrix

    def _sparse(self, dtype: np.dtype[Any]) -> Any:
        """With one more slot after each column's indicators, for its unseen levels."""
        from scipy.sparse import csr_array

        columns, rows = self.codes.shape
        first_slots = self.starts[:-1] + np.arange(columns)
        slots = np.add(self.codes.T, first_slots, dtype=np.int32, order="C").ravel()
        row_starts = np.arange(0, len(slots) + 1, columns, dtype=np.int32)
        return csr_array((np.ones(len(slots), dtype), slots, row_starts), shape=(rows, self.width + columns))
