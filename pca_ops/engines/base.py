"""What the pipeline needs of an engine."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from pca_ops.data.output import Scorer, Sink
from pca_ops.data.selection import Selection
from pca_ops.fitting.monitor import Outliers
from pca_ops.linalg.rows import Rows, merge_optional
from pca_ops.linalg.sample import Sample


@dataclass(frozen=True)
class Tally:
    """What a pass over the source saw."""

    read: int = 0
    dropped: int = 0
    sample: Sample | None = None  # for the report's scatter

    def merge(self, other: Tally) -> Tally:
        sample = merge_optional(Sample.merge, self.sample, other.sample)
        return Tally(self.read + other.read, self.dropped + other.dropped, sample)


@dataclass(frozen=True)
class Staged:
    """A run's output, written but not yet visible."""

    outliers: Outliers | None
    publish: Callable[[], None]


class SourceRows(Rows, Protocol):
    selection: Selection  # with a list column's width filled in
    tally: Tally  # complete after any pass

    def is_empty(self) -> bool: ...

    def key_schema(self) -> pa.Schema: ...

    def stage(self, scorer: Scorer, sink: Sink) -> AbstractContextManager[Staged]: ...


class Engine(Protocol):
    """A job's source and target. Opening one refuses a target that overlaps the source."""

    source_name: str
    schema: pa.Schema  # the source's columns; none if it is known to be empty
    sink: Sink | None

    def rows(self, selection: Selection, many_passes: bool) -> SourceRows: ...
