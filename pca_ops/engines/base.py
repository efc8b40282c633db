"""What the pipeline needs of an engine."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import TableVersion
from pca_ops.connectors.target import Replacement, Target
from pca_ops.data.output import Findings, Scorer
from pca_ops.data.partitions import HeldPartitions
from pca_ops.data.selection import Selection
from pca_ops.fitting.drift import Gaps
from pca_ops.linalg.rows import Array, Rows, merge_optional
from pca_ops.linalg.sample import Sample
from pca_ops.model.features import FeatureSchema


@dataclass(frozen=True)
class Tally:
    """What a pass over the source saw."""

    read: int = 0
    dropped: int = 0
    sample: Sample | None = None  # for the report's scatter
    gaps_by_feature: Array | None = None
    partitions: HeldPartitions | None = None

    def merge(self, other: Tally) -> Tally:
        sample = merge_optional(Sample.merge, self.sample, other.sample)
        gaps = merge_optional(np.add, self.gaps_by_feature, other.gaps_by_feature)
        partitions = merge_optional(HeldPartitions.merge, self.partitions, other.partitions)
        return Tally(self.read + other.read, self.dropped + other.dropped, sample, gaps, partitions)

    def gaps(self, schema: FeatureSchema) -> Gaps:
        """The gaps of each source column."""
        return Gaps(schema, self.read, self.dropped, self._by_column(schema)[0])

    def filled(self, schema: FeatureSchema) -> Array:
        """How many of each column's gaps were filled."""
        return np.asarray(self._by_column(schema)[1])

    def _by_column(self, schema: FeatureSchema) -> Array:
        if self.gaps_by_feature is None:
            return np.zeros((2, len(schema.columns)), int)
        return schema.sum_by_column(self.gaps_by_feature)


@dataclass(frozen=True)
class Staged:
    """A run's output, written but not yet visible."""

    findings: Findings | None
    publish: Callable[[], None]


class SourceRows(Rows, Protocol):
    selection: Selection  # with a list column's width filled in
    tally: Tally  # complete after any pass

    def is_empty(self) -> bool: ...

    def key_schema(self) -> pa.Schema | None:
        """None where only the keys' values tell their types, and no pass has been made."""

    def only_groups(self) -> AbstractContextManager[Rows | None]:
        """Every row's group without its features, where the source can give that far sooner."""

    def stage(self, scorer: Scorer, target: Target, replacement: Replacement) -> AbstractContextManager[Staged]: ...


class Engine(Protocol):
    """A job's source and target. Opening one refuses a target that overlaps the source."""

    source_name: str
    schema: pa.Schema  # the source's columns; none if it is known to be empty
    source_version: TableVersion | None
    target: Target | None

    def rows(self, selection: Selection, many_passes: bool) -> SourceRows: ...
