"""What tells groups apart. A group's label is its level, or with several columns their levels as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from pca_ops.linalg.categories import Categories, Level
from pca_ops.linalg.rows import Array, Block

GROUP = "\x00group"  # Among a block's categories, each row's group has this name.
MOST_NAMED = 5
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?")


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
class Spellings:
    """Finds a fit's groups where a source spells them otherwise, as folders' names and SQLite do booleans and times."""

    grouping: Grouping
    labels: Sequence[Level]  # all that the fit saw

    def as_fitted(self, label: Level) -> Level:
        """The fit's own label for this group. That of a new group stays as it is."""
        if not any(self._parsers) or label in self._exact:
            return label
        return self._by_meaning.get(self._meaning(label), label)

    @cached_property
    def _parsers(self) -> list[Callable[[str], object] | None]:
        """For each column, what reads every one of its levels, if anything does."""

        def reads(parse: Callable[[str], object], column: int) -> bool:
            levels = (self.grouping.levels(label)[column] for label in self.labels)
            return all(level is None or parse(level) is not None for level in levels)

        return [
            next((parse for parse in (_boolean, _moment) if reads(parse, column)), None)
            for column in range(len(self.grouping.columns))
        ]

    @cached_property
    def _exact(self) -> set[Level]:
        return set(self.labels)

    @cached_property
    def _by_meaning(self) -> dict[tuple[object, ...], Level]:
        return {self._meaning(label): label for label in self.labels}

    def _meaning(self, label: Level) -> tuple[object, ...]:
        meaning = []
        for parse, level in zip(self._parsers, self.grouping.levels(label), strict=True):
            value = parse(level) if parse and level else None
            meaning.append(level if value is None else value)
        return tuple(meaning)


def _boolean(level: str) -> bool | None:
    return _BOOLEANS.get(level.lower())


def _moment(level: str) -> datetime | None:
    """A date counts as its midnight."""
    try:
        return datetime.fromisoformat(level) if _MOMENT.fullmatch(level) else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Slots:
    """Numbers some groups from 0. Every other group has the number after the last."""

    labels: Sequence[Level]
    spellings: Spellings | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def numbers(self) -> dict[Level, int]:
        return {label: slot for slot, label in enumerate(self.labels)}

    def of_labels(self, labels: Sequence[Level]) -> Array:
        slots = np.fromiter(map(self.numbers.get, labels, repeat(len(self))), np.intp, len(labels))
        if self.spellings:
            unknown = np.flatnonzero(slots == len(self)).tolist()
            slots[unknown] = [self.numbers.get(self.spellings.as_fitted(labels[at]), len(self)) for at in unknown]
        return slots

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
