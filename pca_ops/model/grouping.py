"""What tells groups apart. A group's label is its level, or with several columns their levels as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from pca_ops.linalg.categories import Categories, Level
from pca_ops.linalg.rows import Array, Block

GROUP = "\x00group"  # Among a block's categories, each row's group has this name.
MOST_NAMED = 5


@dataclass(frozen=True)
class Grouping:
    """The columns that make a group."""

    columns: list[str]
    types: list[str]  # of their values in the variance and loadings tables

    def levels(self, label: Level) -> list[Level]:
        """A group's level in each column."""
        return [label] if len(self.columns) == 1 else json.loads(str(label))

    def name(self, label: Level) -> str:
        """A group as results and messages call it, such as `store=12`."""
        pairs = zip(self.columns, self.levels(label), strict=True)
        return ", ".join(f"{column} is null" if level is None else f"{column}={level:.100}" for column, level in pairs)

    def first_names(self, labels: Iterable[Level]) -> list[str]:
        return [self.name(label) for label in islice(labels, MOST_NAMED)]


@dataclass(frozen=True)
class Slots:
    """Numbers some groups from 0. Every other group has the number after the last."""

    labels: Sequence[Level]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def numbers(self) -> dict[Level, int]:
        return {label: slot for slot, label in enumerate(self.labels)}

    def of_labels(self, labels: Sequence[Level]) -> Array:
        return np.fromiter(map(self.numbers.get, labels, repeat(len(self))), np.intp, len(labels))

    def of_rows(self, block: Block) -> Array:
        found = block.categories[GROUP]
        return np.asarray(self.of_labels(found.levels)[found.codes])


def combined(columns: Sequence[Categories]) -> Categories:
    """Each row's group, from its level in each column."""
    if len(columns) == 1:
        return columns[0]
    codes = np.zeros(len(columns[0].codes), np.intp)
    for column in columns:
        _, firsts, codes = np.unique(codes * len(column.levels) + column.codes, return_index=True, return_inverse=True)
    texts = [np.array(list(map(json.dumps, column.levels)), object)[column.codes[firsts]] for column in columns]
    return Categories(codes, [f"[{','.join(levels)}]" for levels in zip(*texts, strict=True)])


def in_label_order(labels: Iterable[Level]) -> list[Level]:
    """Shorter labels first, which puts 2 before 10, and NULL last."""
    return sorted(labels, key=lambda label: (label is None, len(label or ""), label))
