"""The feature schema: which source columns a model reads, and which of its features each one becomes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pca_ops.linalg.rows import Array


@dataclass(frozen=True)
class NumberColumns:
    """Columns that each hold one number, and are one feature."""

    kind: ClassVar[str] = "numbers"
    columns: list[str]

    @property
    def names(self) -> list[str]:
        return self.columns

    @property
    def widths(self) -> list[int]:
        return [1] * len(self.columns)

    def renamed(self, names: Mapping[str, str]) -> NumberColumns:
        return NumberColumns([names.get(column, column) for column in self.columns])


@dataclass(frozen=True)
class ListColumn:
    """A column of lists of one length, such as an embedding. Each place in the list is a feature."""

    kind: ClassVar[str] = "list"
    column: str
    length: int | None = None  # None until a row has told

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def names(self) -> list[str]:
        return [f"{self.column}[{index}]" for index in range(self.length or 0)]

    @property
    def widths(self) -> list[int]:
        return [self.length or 1]

    def renamed(self, names: Mapping[str, str]) -> ListColumn:
        return ListColumn(names.get(self.column, self.column), self.length)


@dataclass(frozen=True)
class SparseColumn:
    """A column of maps or of Spark ML's vectors, or the values of a long table. It is a schema's only part.

    Which features it becomes is learnt at the fit, so here it has no names, and counts as one.
    """

    kind: ClassVar[str] = "sparse"
    column: str
    is_vector: bool = False
    keys: list[str] = field(default_factory=list)  # that identified a row of the long table at the fit

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def names(self) -> list[str]:
        return []

    @property
    def widths(self) -> list[int]:
        return [1]

    def renamed(self, names: Mapping[str, str]) -> SparseColumn:
        return replace(self, column=names.get(self.column, self.column))


Part = NumberColumns | ListColumn | SparseColumn


@dataclass(frozen=True)
class FeatureSchema:
    """The parts that lie side by side in a block's values, and the columns of categories.

    How many features a column of categories becomes is learnt at the fit, so only `all_columns` counts them.
    """

    parts: tuple[Part, ...]
    categories: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # the columns that choose a row's model, and are not features

    @classmethod
    def of_numbers(cls, columns: list[str]) -> Self:
        """One feature for each of these columns."""
        return cls((NumberColumns(columns),))

    @cached_property
    def names(self) -> list[str]:
        """Each feature's name, in a block's order."""
        return [name for part in self.parts for name in part.names]

    @cached_property
    def columns(self) -> list[str]:
        """The columns that hold numbers, lists or sparse rows."""
        return [column for part in self.parts for column in part.columns]

    @property
    def all_columns(self) -> list[str]:
        return [*self.columns, *self.categories]

    @cached_property
    def widths(self) -> Array:
        """How many features each column holds. A list of unknown length counts as one."""
        return np.array([width for part in self.parts for width in part.widths], int)

    @cached_property
    def width(self) -> int:
        return int(self.widths.sum())

    @property
    def lists(self) -> list[ListColumn]:
        return [part for part in self.parts if isinstance(part, ListColumn)]

    @cached_property
    def sparse(self) -> SparseColumn | None:
        return next((part for part in self.parts if isinstance(part, SparseColumn)), None)

    @property
    def is_sized(self) -> bool:
        """Whether every list's length is known."""
        return all(part.length for part in self.lists)

    def with_length(self, column: str, length: int) -> Self:
        """The same schema, with the length of a list column filled in."""
        sized = ListColumn(column, length)
        return replace(self, parts=tuple(sized if part == ListColumn(column) else part for part in self.parts))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same schema, with some columns under other names."""
        if not names:
            return self
        parts = tuple(part.renamed(names) for part in self.parts)
        return replace(self, parts=parts, categories=tuple(names.get(column, column) for column in self.categories))

    def sum_by_column(self, by_feature: Array) -> Array:
        """One sum for each source column, from one number for each feature."""
        return np.add.reduceat(by_feature, np.cumsum(self.widths) - self.widths, axis=-1)

    def lacking(self, other: FeatureSchema) -> list[str]:
        """The other's features that this schema does not have. A list of another length has none in common."""
        held = set(self.names)
        for part in set(other.lists) - set(self.lists):
            held -= set(part.names)
        absent = [name for name in other.names if name not in held]
        if other.sparse and not (self.sparse and self.sparse.column == other.sparse.column):
            absent += other.columns
        if other.groups != self.groups:
            absent += other.groups
        return absent + [column for column in other.categories if column not in self.categories]

    @cached_property
    def digest(self) -> str:
        """Equal for the same features in any order."""
        names = sorted([*(self.columns if self.sparse else self.names), *self.categories, *self.groups])
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]


def positions(names: list[str], wanted: list[str]) -> list[int]:
    """Where some features lie among others; -1 for one that is not there."""
    position = {name: index for index, name in enumerate(names)}
    return [position.get(name, -1) for name in wanted]
