"""The step that turns columns of categories into indicators, by the levels that the fit learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pca_ops.linalg.categories import Categories, Indicators, Level
from pca_ops.linalg.rows import Array, Block

_UNSEEN = -1
# SQLite and MySQL give a boolean as a number, so a model that is fitted on one kind of source would not know another's.
_BOOLEAN_SPELLINGS = ({"true": "1", "false": "0"}, {"1": "true", "0": "false"})


def level_name(column: str, level: Level) -> str:
    """The name of the feature that stands for one value of a column."""
    return f"{column} is null" if level is None else f"{column}={level}"


@dataclass(frozen=True, eq=False)
class Encode:
    """A column has an indicator for each of its `levels`, and then one for all its `pooled` levels, if it has any."""

    kind: ClassVar[str] = "encode"
    columns: list[str]
    levels: list[list[Level]]
    pooled: list[list[Level]]
    weights: Array  # of the training rows that had each indicator

    @cached_property
    def sizes(self) -> list[int]:
        """How many indicators each column has."""
        return [len(kept) + bool(pooled) for kept, pooled in zip(self.levels, self.pooled, strict=True)]

    @cached_property
    def shares(self) -> list[Array]:
        """For each column, the mean of each of its indicators."""
        return [weights / weights.sum() for weights in self.by_column(self.weights)]

    @cached_property
    def names(self) -> list[str]:
        """Each indicator's name. Those of NULL and of the pooled levels have no = sign, so no level can take them."""
        names = []
        for column, kept, pooled in zip(self.columns, self.levels, self.pooled, strict=True):
            names += [level_name(column, level) for level in kept]
            if pooled:
                names.append(f"{column} (other)")
        return names

    def by_column(self, values: Array) -> list[Array]:
        """Splits an array whose last axis runs over the indicators."""
        return np.split(values, np.cumsum(self.sizes)[:-1], axis=-1)

    def codes_of(self, index: int, levels: list[Level]) -> Array:
        """The indicator of each of these levels in a column; for an unseen one, the pooled level's or none's."""
        codes = self._look_up(index, levels)
        codes = np.where(codes == _UNSEEN, len(self.levels[index]), codes)
        had_no_rows = np.append(self.shares[index] == 0, False)  # as in one group, which shares the levels of all
        return np.where(had_no_rows[codes], self.sizes[index], codes).astype(np.int32)

    def apply(self, block: Block) -> Block:
        codes = np.empty((len(self.columns), len(block.values)), np.int32)
        for index, found in enumerate(self._read(block)):
            self.codes_of(index, list(found.levels)).take(found.codes, out=codes[index], mode="clip")
        others = {column: found for column, found in block.categories.items() if column not in self.columns}
        return replace(block, categories=others, indicators=Indicators(codes, self.shares))

    def invert(self, values: Array) -> Array:
        """The indicators stay as they are: `likeliest` turns them into levels."""
        return values

    def likeliest(self, values: Array) -> dict[str, Categories]:
        """The level whose indicator is the largest, in rows that end in the indicators.

        It is never the pooled one, and it is NULL in a row of NaN.
        """
        parts = self.by_column(values[:, -len(self.weights) :])
        found = {}
        for column, kept, part in zip(self.columns, self.levels, parts, strict=True):
            levels = kept if None in kept else [*kept, None]
            codes = np.where(np.isnan(part[:, 0]), levels.index(None), part[:, : len(kept)].argmax(axis=1))
            found[column] = Categories(codes, levels)
        return found

    def count_unseen(self, block: Block) -> Array:
        """For each column, the rows whose level the fit never saw."""
        counts = np.zeros(len(self.columns), int)
        for index, found in enumerate(self._read(block)):
            if (is_unseen := self._look_up(index, list(found.levels)) == _UNSEEN).any():
                counts[index] = np.count_nonzero(is_unseen[found.codes])
        return counts

    def _read(self, block: Block) -> list[Categories]:
        return [block.categories[column] for column in self.columns]

    def _look_up(self, index: int, levels: list[Level]) -> Array:
        known = self.lookups[index]
        return np.array([known.get(level, _UNSEEN) for level in levels], int)

    @cached_property
    def lookups(self) -> list[dict[Level, int]]:
        """For each column, the indicator of every level that the fit saw."""
        lookups = []
        for kept, pooled in zip(self.levels, self.pooled, strict=True):
            known = {level: code for code, level in enumerate(kept)} | dict.fromkeys(pooled, len(kept))
            for spelling in _BOOLEAN_SPELLINGS:
                if known.keys() <= {None, *spelling}:
                    known |= {other: known[own] for own, other in spelling.items() if own in known}
            lookups.append(known)
        return lookups
