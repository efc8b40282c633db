"""Passes over one source on Spark's executors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol, cast

import pyarrow as pa
from pyspark.sql import DataFrame

from pca_ops.connectors.target import Replacement, Target
from pca_ops.data.blocks import never_sized
from pca_ops.data.budget import Budget
from pca_ops.data.output import Scorer
from pca_ops.data.selection import Selection
from pca_ops.engines.base import Staged, Tally
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.tasks import REPORT_COLUMNS, Merge, Reader, Report, Task
from pca_ops.errors import StorageError
from pca_ops.linalg.rows import Block


@dataclass(frozen=True)
class TaskInputs:
    """A DataFrame with one partition a task, and how a task gets from its partition to rows."""

    frame: DataFrame
    tasks: int
    reader: Reader


class Input(Protocol):
    """Some columns of a source, as the driver knows them. Its `str` names it in messages."""

    def count(self) -> int: ...

    def key_schema(self) -> pa.Schema: ...

    def task_inputs(self, width: int) -> TaskInputs:
        """`width` is the number of features, which for a list only its rows tell."""

    def first_list(self) -> TaskInputs:
        """One task that meets the list column's first value, if there is one."""

    def as_one_task(self) -> TaskInputs:
        """One task that reads all rows."""

    def verify(self) -> None:
        """Raise if the source has changed since it was opened."""


class Output(Protocol):
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> AbstractContextManager[Staged]: ...


class SparkRows:
    """Each pass reads the source again, so that a lost executor costs only its own tasks."""

    def __init__(
        self, cluster: Cluster, source: Input, output: Output | None, selection: Selection, budget: Budget
    ) -> None:
        self.cluster, self.selection, self.budget, self.tally = cluster, selection, budget, Tally()
        self._source, self._output = source, output
        self._keys = source.key_schema()
        if not selection.features.is_sized and not self.is_empty():
            self.selection = self._sized()

    def is_empty(self) -> bool:
        return not self.count()

    def count(self) -> int:
        return self._source.count()

    def key_schema(self) -> pa.Schema:
        return self._keys

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        folded = self.each(lambda rows: rows.fold(reduce, merge, footprint), merge, "Fitting", footprint)
        return cast("T | None", folded)

    def only_groups(self) -> AbstractContextManager[None]:
        return nullcontext()

    def stage(self, scorer: Scorer, target: Target, replacement: Replacement) -> AbstractContextManager[Staged]:
        return cast(Output, self._output).stage(self, scorer, replacement)

    def each(self, work: Callable[[LocalRows], Any], merge: Merge, stage: str, footprint: int = 0) -> Any:
        """One pass: `work` on each part of the source, with the results merged in row order."""
        inputs = self.begin(stage)
        return self.finish(self._gather(inputs, work, merge, footprint))

    def begin(self, stage: str) -> TaskInputs:
        self.cluster.control.begin(stage, self.count())
        return self._source.task_inputs(self.selection.width)

    def finish(self, report: Report) -> Any:
        """The value of a pass that saw every row."""
        value = self._value(report)
        if report.tally.read != self.count():
            raise StorageError(
                f"The source {self._source} changed during the run, from {self.count():,} rows to "
                f"{report.tally.read:,}. Run it again."
            )
        self.tally = report.tally
        self.cluster.control.advance(report.tally.read)
        return value

    def _gather(self, inputs: TaskInputs, work: Callable[[LocalRows], Any], merge: Merge, footprint: int = 0) -> Report:
        task = Task(inputs.reader, self.selection, self.budget, work)
        return self.cluster.gather(self.cluster.map(inputs.frame, task, REPORT_COLUMNS), inputs.tasks, merge, footprint)

    def _value(self, report: Report) -> Any:
        self._source.verify()  # First, since a file that was replaced midway reads as a damaged one.
        if report.error:
            raise report.error
        return report.value

    def _sized(self) -> Selection:
        report = self._gather(self._source.first_list(), lambda rows: rows.selection, lambda first, _: first)
        selection = cast(Selection, self._value(report) or self.selection)
        if not selection.features.is_sized:
            raise never_sized(selection, self._source)
        return selection
