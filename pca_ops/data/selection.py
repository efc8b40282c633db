"""Which of a source's columns play which part."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from pca_ops.errors import DataError, listed
from pca_ops.linalg.rows import Array
from pca_ops.model.features import FeatureSchema
from pca_ops.spec.model_options import Pivot
from pca_ops.spec.partition import Partition

MAX_FEATURES = 100_000
BY_NAME = b"pca_ops.by_name"  # In a field's metadata: no glob matches the column.
_MOST_NAMED = 8


@dataclass(frozen=True)
class Selection:
    """The columns that a run reads, and what for. All are under the source's names."""

    features: FeatureSchema
    float32: bool
    missing: str
    weight: str | None = None
    keys: list[str] = field(default_factory=list)  # with those of the partition's columns that the source has
    partition: Partition = field(default_factory=Partition)  # only the columns that the source has
    split_by: tuple[str, ...] = ()  # the keys whose values put each row in a partition of its own
    missing_by_column: dict[str, str] = field(default_factory=dict)  # where a column's rule overrides `missing`
    model_names: dict[str, str] = field(default_factory=dict)  # of the columns that the model knows by another
    pivot: Pivot | None = None  # The source is then a long table, from which `long` is read.

    @cached_property
    def schema(self) -> FeatureSchema:
        """The features under the model's names."""
        return self.features.renamed(self.model_names)

    @cached_property
    def gap_rules(self) -> Array:
        """For each feature: error, drop, or mean where a gap is filled with anything."""
        rules = [self.missing_by_column.get(column, self.missing) for column in self.features.columns]
        return np.repeat(np.array(rules, str), self.features.widths)

    @property
    def feature_columns(self) -> list[str]:
        """Those that a source gives as numbers or lists of them."""
        return [] if self.features.sparse else self.features.columns

    @property
    def feature_sources(self) -> list[str]:
        """All columns that the features come from."""
        labels = [self.pivot.columns] if self.pivot else []
        return list(dict.fromkeys([*labels, *self.features.all_columns]))

    @cached_property
    def long(self) -> Selection:
        """What a pivot reads of its long table. The weight is read as the last key, since a row has only one."""
        assert self.pivot
        numbers = FeatureSchema.of_numbers([self.pivot.values]) if self.pivot.values else FeatureSchema(())
        refuses_gaps = self.gap_rules[0] == "error"  # Any other rule applies to the rows that the pivot makes.
        return Selection(
            replace(numbers, categories=(self.pivot.columns,)),
            self.float32,
            missing="error" if refuses_gaps else "mean",
            keys=list(dict.fromkeys([*self.keys, *filter(None, [self.weight])])),
            partition=self.partition,
            pivot=self.pivot,
        )

    @property
    def list_columns(self) -> list[str]:
        return [part.column for part in self.features.lists]

    @property
    def width(self) -> int:
        return self.features.width

    @property
    def row_bytes(self) -> int:
        return self.width * (4 if self.float32 else 8) + 4 * len(self.features.categories)

    @property
    def float_type(self) -> pa.DataType:
        return pa.float32() if self.float32 else pa.float64()

    @property
    def other_columns(self) -> list[str]:
        """The keys, the categories and the weight."""
        if self.weight and self.weight not in self.carried:
            return [*self.carried, self.weight]
        return self.carried

    @cached_property
    def carried(self) -> list[str]:
        """The keys, the categories and a sparse column: those that a source gives in their own types."""
        sparse = self.features.columns if self.features.sparse else []
        return list(dict.fromkeys([*self.keys, *self.features.categories, *sparse]))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.feature_columns, *self.other_columns]))

    def with_length(self, column: str, length: int) -> Self:
        """The same selection, with the length of a list column filled in."""
        return replace(self, features=self.features.with_length(column, length))


def not_numeric(holdings: dict[str, str], where: str) -> DataError:
    """The error for feature columns that hold something else, given what each holds."""
    by_holding: dict[str, list[str]] = {}
    for name, holding in holdings.items():
        by_holding.setdefault(holding, []).append(name)
    groups = [f"{listed(names)} ({holding})" for holding, names in by_holding.items()]
    return DataError(
        f"Not numeric in {where}: {'; '.join(groups[:_MOST_NAMED])}. "
        "List such columns in 'categorical' or 'keys', convert them, or leave them out with 'exclude'."
    )


def check_width(width: int, limit: int = MAX_FEATURES) -> None:
    """Refuse more features than the limit."""
    if width > limit:
        raise DataError(f"There are {width:,} features, and the limit is {limit:,}. Select fewer.")
