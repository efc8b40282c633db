"""How the core sees data: blocks of rows that an engine folds into small results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from pca_ops.errors import DataError, OptionError
from pca_ops.linalg.categories import Categories, Indicators
from pca_ops.linalg.sparse import SparseRows, Tiles

Array = NDArray[Any]

_DENSE_VALUES = 1_000_000
_FEW_ROWS = 16  # Gathering one row in so many takes as long as searching them all.


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a source. Engines may hand out a block again, so nothing changes one in place."""

    values: Array  # (rows, features), float32 or float64
    positions: Array  # each row's number in the source, from 0
    weights: Array | None = None
    has_gaps: bool = False  # whether values may hold NaN, still to be filled
    categories: Mapping[str, Categories] = field(default_factory=dict)  # by column, until they are encoded
    indicators: Indicators | None = None  # the encoded categories, whose features follow those of `values`
    sparse: SparseRows | None = None  # all the features, where `values` has no column
    tiles: Tiles | None = None  # in the place of `sparse`, for an iteration, which takes the block only as a whole

    @classmethod
    def of(cls, values: Array) -> Self:
        """Rows that are all there is, and have no gaps."""
        return cls(values, np.arange(len(values)))

    @property
    def row_weights(self) -> Array:
        """The weights, or 1 for each row."""
        return np.ones(len(self.values)) if self.weights is None else self.weights

    def part(self, rows: slice | Array) -> Self:
        """Some of its rows, by a slice, their numbers or a mask."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and self.values.flags.f_contiguous:
            values = self.values.T.compress(rows, axis=1).T  # Keeping the memory order makes these straight copies.
        else:
            values = self.values[rows]
        return replace(
            self,
            values=values,
            positions=self.positions[rows],
            weights=None if self.weights is None else self.weights[rows],
            categories={column: found.take(rows) for column, found in self.categories.items()},
            indicators=self.indicators.take(rows) if self.indicators else None,
            sparse=self.sparse.take(rows) if self.sparse else None,
        )

    def where(self, mask: Array) -> Self:
        return self if mask.all() else self.part(mask)

    def dense(self) -> Self:
        """With any indicators or sparse features as columns of `values`. Ask this only of a few rows."""
        if self.sparse:
            return replace(self, values=self.sparse.dense(), sparse=None)
        if not self.indicators:
            return self
        return replace(self, values=np.hstack([self.values, self.indicators.dense()]), indicators=None)

    def slices(self, width: int) -> Iterator[Self]:
        """The block, in parts that are small enough to be made dense at this width."""
        step = max(1, _DENSE_VALUES // width)
        return (self.part(slice(start, start + step)) for start in range(0, len(self.values), step))

    def dense_parts(self) -> Iterator[Self]:
        """The block, with any indicators made dense a few rows at a time."""
        if not self.indicators:
            return iter([self])
        return (part.dense() for part in self.slices(self.values.shape[1] + self.indicators.width))

    def filled(self, fill: Array) -> Self:
        if not self.has_gaps:
            return self
        values = self.values.copy(order="K")
        rows, columns = gaps_in(values)
        values[rows, columns] = fill[columns]
        return replace(self, values=values, has_gaps=False)


def gaps_in(values: Array) -> tuple[Array, ...]:
    """The row and the column of each NaN or infinity."""
    suspects = _rows_that_may_have_gaps(values)
    if _FEW_ROWS * len(suspects) > len(values):
        return _searched_for_gaps(values)
    rows, columns = _searched_for_gaps(values[suspects])
    return suspects[rows], columns


def _rows_that_may_have_gaps(values: Array) -> Array:
    """Those whose sum is not finite. One product tells, far faster than a test of every value."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.flatnonzero(~np.isfinite(values @ np.ones(values.shape[1], values.dtype)))


def _searched_for_gaps(values: Array) -> tuple[Array, ...]:
    """Unlike `np.nonzero`, it searches in memory order."""
    order: Literal["C", "F"] = "F" if values.flags.f_contiguous else "C"
    return np.unravel_index(np.flatnonzero(~np.isfinite(values).ravel(order)), values.shape, order)


class Rows(Protocol):
    """A source's feature rows, the same on every pass."""

    def count(self) -> int | None:
        """The number of rows in the source, before any are dropped. None where only a pass tells, and none was made."""

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        """Reduce each block and merge the results in row order. `footprint` is the bytes that one result takes."""


@dataclass(frozen=True)
class Derived:
    """Rows with a step applied to each block. A block that the step empties is left out."""

    rows: Rows
    step: Callable[[Block], Block]

    def count(self) -> int | None:
        return self.rows.count()

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        step = self.step  # An engine may pickle the closure, which therefore must not hold the rows.

        def reduce_derived(block: Block) -> T | None:
            block = step(block)
            return reduce(block) if len(block.values) else None

        return self.rows.fold(reduce_derived, merge, footprint)


@dataclass(frozen=True)
class Dense:
    """Rows whose indicators are made dense a few rows at a time, for work that has no sparse form."""

    rows: Rows

    def count(self) -> int | None:
        return self.rows.count()

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        def reduce_parts(block: Block) -> T | None:
            merged = None
            for part in block.dense_parts():
                merged = merge_optional(merge, merged, reduce(part))
            return merged

        return self.rows.fold(reduce_parts, merge, footprint)


@runtime_checkable
class Keeping(Protocol):
    """Rows that can set the result of a step aside."""

    def kept_after(self, step: Callable[[Block], Block], row_bytes: int) -> AbstractContextManager[Rows]: ...


def kept_after(rows: Rows, step: Callable[[Block], Block], row_bytes: int) -> AbstractContextManager[Rows]:
    """As `Derived`, for many passes: where there is room for rows of this size, each block takes the step only once."""
    if isinstance(rows, Derived):
        earlier = rows.step
        return kept_after(rows.rows, lambda block: step(earlier(block)), row_bytes)
    if isinstance(rows, Keeping):
        return rows.kept_after(step, row_bytes)
    return nullcontext(Derived(rows, step))


def read_through(rows: Rows) -> None:
    """Make a pass that computes nothing, for what only reading a source tells of it."""
    rows.fold(lambda block: None, lambda first, second: first)


def count_by_reading(rows: Rows) -> int:
    """The number of rows. Where the source cannot tell, as with a query, this makes a whole pass over it."""
    if rows.count() is None:
        read_through(rows)
    return rows.count() or 0


def fold_some[T](rows: Rows, reduce: Callable[[Block], T], merge: Callable[[T, T], T], footprint: int = 0) -> T:
    """`Rows.fold`, where having no rows is an error."""
    folded = rows.fold(reduce, merge, footprint)
    if folded is None:
        raise DataError("There are no rows to fit.")
    return folded


def add_into(total: Array, more: Array) -> Array:
    """Their float64 sum, which may take the place of `total`."""
    total = total.astype(float, copy=False)
    total += more
    return total


def merge_optional[T](merge: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    if first is None or second is None:
        return second if first is None else first
    return merge(first, second)


def require_memory(needed: int, budget: int, work: str, other_way: str) -> None:
    if needed > budget:
        megabytes = -(-needed // 10**6)
        raise OptionError(
            f"{work} needs {megabytes:,} MB, more than the budget of {budget // 10**6:,} MB. "
            f"Set memory='{megabytes}MB', or {other_way}."
        )
