"""The summaries of many groups as one stack of arrays, so that no step loops over the groups in Python."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Form, Summary

_CACHED_VALUES = 2**16
_LONGEST_BATCH = 2048  # rows of one group


def batches(slots: Array, width: int, depth: int = 1) -> Iterator[tuple[Array, Array]]:
    """Groups that have equally many rows, with those rows' numbers as a (groups, rows) matrix.

    `slots` numbers each row's group. A batch stays in cache, even if each group in it also takes `depth` rows of
    results. A large group comes in several batches.
    """
    sizes = np.bincount(slots)
    order = np.argsort(slots.astype(np.min_scalar_type(len(sizes))), kind="stable")  # A small type sorts by radix.
    starts = np.cumsum(sizes) - sizes
    present = np.flatnonzero(sizes)
    by_size = present[np.argsort(sizes[present], kind="stable")]
    longest = max(_LONGEST_BATCH, 4 * width)
    for alike in np.split(by_size, np.flatnonzero(np.diff(sizes[by_size])) + 1) if len(slots) else ():
        size = int(sizes[alike[0]])
        for first in range(0, size, longest):
            within = np.arange(first, min(first + longest, size))
            for part in portions(len(alike), width * max(len(within), depth)):
                yield alike[part], order[starts[alike[part], None] + within]


def portions(count: int, values_each: int, most_values: int = _CACHED_VALUES) -> list[slice]:
    """Slices that cover so many groups, a few at a time."""
    step = max(1, most_values // values_each)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def row_major(values: Array) -> Array:
    """The rows as float64, each in one piece, which is the order in which they are quick to gather."""
    return np.ascontiguousarray(values, float)


def matrix_shape(width: int, form: Form) -> tuple[int, ...]:
    """That of one group's part of `Summaries.matrix`."""
    return (width, width) if form == "factor" else (width * (width + 1) // 2,)


@dataclass(frozen=True)
class Summaries:
    """As `Summary`, with a first axis that runs over the groups. A group may have no rows."""

    rows: Array
    weight: Array
    origin: Array
    offset: Array
    matrix: Array  # each group's factor, or the upper triangle of its scatter as one row, which halves the memory
    form: Form

    @classmethod
    def empty(cls, count: int, width: int, form: Form) -> Self:
        vectors = np.zeros((count, width)), np.zeros((count, width))
        return cls(np.zeros(count, int), np.zeros(count), *vectors, np.zeros((count, *matrix_shape(width, form))), form)

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> Self:
        """From (groups, rows, features), which become the factors. Being a row, an origin is never far off."""
        count, rows, _ = values.shape
        shares = np.ones((count, rows)) if weights is None else weights
        origin, weight = values[np.arange(count), shares.argmax(axis=1)], shares.sum(axis=1)
        values -= origin[:, None]
        offset = (shares[:, None] @ values)[:, 0] / weight[:, None]
        values -= offset[:, None]
        if weights is not None:
            values *= np.sqrt(weights)[:, :, None]
        return cls(np.full(count, rows), weight, origin, offset, values, "factor")

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return int(self.origin.shape[1])

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def squares(self) -> Array:
        """Each feature's sum of squares about its group's mean."""
        if self.form == "factor":
            return np.asarray(np.einsum("gij,gij->gj", self.matrix, self.matrix))
        return self.matrix.take(_places(self.width).diagonal(), axis=1)

    def scatters(self) -> Array:
        """(groups, features, features), in new memory."""
        if self.form == "factor":
            return np.asarray(self.matrix.swapaxes(1, 2) @ self.matrix)
        return self.matrix.take(_places(self.width), axis=1)

    def take(self, groups: slice | Array) -> Summaries:
        """Some of the groups. A slice shares their memory."""
        vectors = self.origin[groups], self.offset[groups]
        return Summaries(self.rows[groups], self.weight[groups], *vectors, self.matrix[groups], self.form)

    def one(self, slot: int) -> Summary:
        """One group's summary, in scatter form."""
        vectors, scatter = (self.origin[slot], self.offset[slot]), self.take(slice(slot, slot + 1)).scatters()[0]
        return Summary(int(self.rows[slot]), float(self.weight[slot]), *vectors, scatter, "scatter")

    def add_rows(self, values: Array, slots: Array, weights: Array | None) -> None:
        """Take in rows from `row_major`."""
        with np.errstate(over="ignore", invalid="ignore"):
            for groups, rows in batches(slots, self.width, self.width):
                own_weights = None if weights is None else weights[rows]
                self._add(groups, Summaries.of(values.take(rows, axis=0), own_weights))

    def add(self, slots: Array, other: Summaries) -> None:
        """Merge each of the other's groups into the one that `slots` gives, or leave it out for -1."""
        wanted = np.flatnonzero((slots >= 0) & (other.rows > 0))
        with np.errstate(over="ignore", invalid="ignore"):
            for part in portions(len(wanted), self.width**2):
                self._add(slots[wanted[part]], other.take(wanted[part]))

    def _add(self, slots: Array, other: Summaries) -> None:
        """As `Summary.merge`."""
        before = self.weight[slots]
        origin = np.where(before[:, None] > 0, self.origin[slots], other.origin)
        share = other.weight / (before + other.weight)
        shift = (other.origin - origin) + (other.offset - self.offset[slots])
        between = shift * np.sqrt(before * share)[:, None]
        offset = self.offset[slots] + shift * share[:, None]
        self.origin[slots] = moved = origin + offset
        self.offset[slots] = offset - (moved - origin)
        self.rows[slots] += other.rows
        self.weight[slots] += other.weight
        if self.form == "factor":
            stacked = np.concatenate([self.matrix[slots], other.matrix, between[:, None]], axis=1)
            self.matrix[slots] = np.linalg.qr(stacked, mode="r")
        elif other.form == "factor":  # As one more row, the shift between the means needs no product of its own.
            stacked = np.concatenate([other.matrix, between[:, None]], axis=1)
            self.matrix[slots] += _packed(stacked.swapaxes(1, 2) @ stacked)
        else:
            added = _outer(between)
            added += other.matrix
            self.matrix[slots] += added

    def total_scatter(self) -> Summary:
        """The summary of all rows, from a stack in scatter form."""
        weight, heaviest = float(self.weight.sum()), self.weight.argmax()
        origin = self.origin[heaviest]
        means = (self.origin - origin) + self.offset
        offset = self.weight @ means / weight
        between = (means - offset) * np.sqrt(self.weight)[:, None]
        parts = portions(len(self), 1, 256)  # Sums in two stages round less.
        within = np.sum([self.matrix[part].sum(axis=0) for part in parts], axis=0)
        matrix = within[_places(self.width)] + between.T @ between
        return Summary(int(self.rows.sum()), weight, origin.copy(), offset, matrix, self.form)

    def about_zero(self) -> Summaries:
        """The same rows, decomposed without centring."""
        shift = self.mean * np.sqrt(self.weight)[:, None]
        if self.form == "factor":
            matrix = np.concatenate([self.matrix, shift[:, None]], axis=1)
        else:
            matrix = self.matrix + _outer(shift)
        return replace(self, origin=np.zeros_like(shift), offset=np.zeros_like(shift), matrix=matrix)

    def regrouped(self, destinations: Array, width: int) -> Summaries:
        """As `Summary.regrouped`."""
        if np.array_equal(destinations, np.arange(width)):
            return self
        mixing = (destinations[:, None] == np.arange(width)).astype(float)
        return replace(self, origin=self.origin @ mixing, offset=self.offset @ mixing, matrix=self.matrix @ mixing)


@dataclass(frozen=True)
class _Waiting:
    values: Array
    slots: Array
    weights: Array | None


class Gathering:
    """Summaries in the making. Rows wait until there are enough for each group's products to outweigh its merge."""

    def __init__(self, count: int, form: Form, patience: int, values: Array, slots: Array, weights: Array | None):
        """`patience` is the bytes of rows that may wait. `values` come from `row_major`."""
        self._shape, self._form, self._patience = (count, values.shape[1]), form, patience
        self._waiting = [_Waiting(values, slots, weights)]
        self._summaries: Summaries | None = None
        self._settle_if_full()

    def merge(self, other: Gathering) -> Gathering:
        """Uses up both."""
        if self._summaries is None:
            self._summaries = other._summaries
        elif other._summaries is not None:
            self._summaries.add(np.arange(self._shape[0]), other._summaries)
        self._waiting += other._waiting
        self._settle_if_full()
        return self

    def settled(self) -> Summaries:
        """The summaries of all rows so far."""
        if self._summaries is None:
            self._summaries = Summaries.empty(*self._shape, self._form)
        if self._waiting:
            slots = np.concatenate([part.slots for part in self._waiting])
            weights = [part.weights for part in self._waiting if part.weights is not None]
            values, self._waiting = _joined([part.values for part in self._waiting]), []
            self._summaries.add_rows(values, slots, _joined(weights) if weights else None)
        return self._summaries

    def __getstate__(self) -> dict[str, Any]:
        self.settled()  # No row leaves an executor.
        return vars(self)

    def _settle_if_full(self) -> None:
        if 8 * sum(part.values.size for part in self._waiting) >= self._patience:
            self.settled()


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _outer(vectors: Array) -> Array:
    return _packed(np.einsum("gi,gj->gij", vectors, vectors))


def _packed(symmetric: Array) -> Array:
    width = symmetric.shape[1]
    return symmetric.reshape(-1, width * width).take(_triangle(width), axis=1)


@lru_cache(4)
def _triangle(width: int) -> Array:
    """Where the upper triangle lies in a flat matrix."""
    return np.flatnonzero(np.triu(np.ones((width, width), bool)))


@lru_cache(4)
def _places(width: int) -> Array:
    """Where each entry of a symmetric matrix lies in its packed form."""
    places = np.zeros((width, width), np.intp)
    places.flat[_triangle(width)] = np.arange(len(_triangle(width)))
    return np.asarray(np.maximum(places, places.T))
