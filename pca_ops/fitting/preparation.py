"""The steps that come before scaling: `Prepare` follows from the options, and `Encode` is learnt from the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.categories import Level
from pca_ops.linalg.rows import Block, Rows, fold_some
from pca_ops.model.encode import Encode
from pca_ops.model.features import FeatureSchema, ListColumn
from pca_ops.model.prepare import UNIT, Prepare, Span
from pca_ops.spec.prepare import Rule, rules_for

MAX_DISTINCT = 100_000  # levels in one column, before any are pooled


def prepare_step(rules: Mapping[str, Rule], schema: FeatureSchema, sparse_width: int | None = None) -> Prepare | None:
    """None where no rule changes a value. `sparse_width` is the number of features, if the rows are sparse."""
    by_column = rules_for(rules, schema.columns)
    if sparse_width and (rule := _rule_of_all(by_column, schema.columns)):
        whole = _span(schema.columns[0], 0, sparse_width, rule) | {"columns": schema.columns}
        return Prepare([whole]) if rule.effects else None
    spans: list[Span] = []
    start = 0
    for part in schema.parts if by_column else ():
        previous: Rule | None = None
        for column, width in zip(part.columns, part.widths, strict=True):
            rule = by_column.get(column, Rule.model_construct())
            if rule.transform == UNIT and not isinstance(part, ListColumn):
                raise DataError(f"Option 'prepare': 'unit' scales a list column, and {column!r} holds single numbers.")
            if previous and rule.effects and rule.effects == previous.effects:
                spans[-1]["columns"].append(column)
                spans[-1]["stop"] += width
            elif rule.effects:
                spans.append(_span(column, start, start + width, rule))
            previous, start = rule, start + width
    return Prepare(spans) if spans else None


def _rule_of_all(by_column: Mapping[str, Rule], columns: list[str]) -> Rule | None:
    """The rule that does the same to all columns, if one does. A sparse row is then prepared as a whole."""
    first, *others = [by_column.get(column) for column in columns]
    if first and all(rule is first or (rule and rule.effects == first.effects) for rule in others):
        return first
    return None


def _span(column: str, start: int, stop: int, rule: Rule) -> Span:
    low, high = rule.clip or (None, None)
    return Span(columns=[column], start=start, stop=stop, fill=rule.fill, low=low, high=high, transform=rule.transform)


@dataclass(frozen=True)
class LevelCounts:
    """The weight of each level, by column, in some rows."""

    rows: int
    weights: dict[str, Counter[Level]]

    @classmethod
    def of(cls, columns: tuple[str, ...], block: Block) -> LevelCounts:
        weights = {column: Counter(block.categories[column].weights(block.weights)) for column in columns}
        return cls(len(block.values), weights)._bounded()

    @classmethod
    def of_summary(cls, encode: Encode, rows: int, columns: tuple[str, ...]) -> LevelCounts:
        """From a partition's encoding, which pools nothing."""
        found = zip(encode.columns, encode.levels, encode.by_column(encode.weights), strict=True)
        weights = {column: Counter(dict(zip(levels, own.tolist(), strict=True))) for column, levels, own in found}
        return cls(rows, {column: weights[column] for column in columns})

    def merge(self, other: LevelCounts) -> LevelCounts:
        """May change this one."""
        for column, weights in other.weights.items():
            self.weights[column].update(weights)
        return LevelCounts(self.rows + other.rows, self.weights)._bounded()

    def with_one_spelling_of_booleans(self) -> LevelCounts:
        """For partitions of which some had a column as booleans, and others as 0 and 1."""
        weights = dict(self.weights)
        for column, counts in self.weights.items():
            if counts.keys() <= {None, "true", "false", "1", "0"} and counts.keys() & {"true", "false"}:
                weights[column] = Counter()
                for level, weight in counts.items():
                    weights[column][{"1": "true", "0": "false"}.get(level or "", level)] += weight
        return LevelCounts(self.rows, weights)

    def encode_step(self, rules: Mapping[str, Rule], pools: bool = True) -> Encode:
        """Keeps each column's most frequent levels, or without `pools` all of them."""
        by_column = rules_for(rules, list(self.weights))
        levels, pooled, weights = [], [], []
        for column, counts in self.weights.items():
            most = by_column.get(column, Rule.model_construct()).max_levels
            if pools and len(counts) > max(most, self.rows / 2):
                raise self._looks_like_an_id(column)
            ranked = sorted(sorted(counts, key=_text_order), key=counts.__getitem__, reverse=True)
            cut = most if pools else len(ranked)
            levels.append(sorted(ranked[:cut], key=_text_order))
            pooled.append(sorted(ranked[cut:], key=_text_order))
            weights += [counts[level] for level in levels[-1]]
            if pooled[-1]:
                weights.append(sum(counts[level] for level in pooled[-1]))
        return Encode(list(self.weights), levels, pooled, np.array(weights, float))

    def _bounded(self) -> LevelCounts:
        for column, weights in self.weights.items():
            if len(weights) > MAX_DISTINCT:
                raise self._looks_like_an_id(column)
        return self

    def _looks_like_an_id(self, column: str) -> DataError:
        return DataError(
            f"Column {column!r} has {len(self.weights[column]):,} different values in {self.rows:,} rows, so it looks "
            "like an id and not like a category. Move it from 'categorical' to 'keys'."
        )


def count_levels(rows: Rows, columns: tuple[str, ...]) -> LevelCounts:
    """One pass. It stops as soon as a column has too many levels."""
    return fold_some(rows, partial(LevelCounts.of, columns), LevelCounts.merge)


def _text_order(level: Level) -> tuple[bool, str]:
    return level is None, level or ""
