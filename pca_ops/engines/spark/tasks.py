"""What runs on executors: a pass over one part of the source, and the merging of what the parts report."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from pca_ops.connectors.source import Source
from pca_ops.control import Control
from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.engines.base import Tally
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.shipping import Pickled
from pca_ops.engines.threads import limited_to
from pca_ops.errors import PCAError, StorageError
from pca_ops.linalg.rows import merge_optional

# A task yields any output rows, then one last row in which only these two columns are not null.
INDEX, REPORT = "pca_ops_index", "pca_ops_report"
REPORT_COLUMNS = f"{INDEX} long, {REPORT} binary"
FAN_IN = 16

Batches = Iterator[pa.RecordBatch]
Merge = Callable[[Any, Any], Any]


class Reader(Protocol):
    def part(self, index: int, batches: Batches) -> tuple[Source, int]:
        """A task's part of the source, given what Spark feeds it, and the number of the part's first row."""


@dataclass(frozen=True)
class Report:
    """The outcome of consecutive parts. An error in the data is one too, so that the earliest row's is shown."""

    value: Any = None
    tally: Tally = field(default_factory=Tally)
    error: PCAError | None = None

    def merge(self, other: Report, merge: Merge) -> Report:
        if self.error or other.error:
            return self if self.error else other
        return Report(merge_optional(merge, self.value, other.value), self.tally.merge(other.tally))


@dataclass(frozen=True)
class Task:
    reader: Reader
    selection: Selection
    budget: Budget
    work: Callable[[LocalRows], Any]  # returns the part's value; a generator first yields the columns of output rows
    output: list[pa.Field] = field(default_factory=list)

    def __call__(self, batches: Batches) -> Batches:
        index = TaskContext.get().partitionId()  # type: ignore[union-attr]
        try:
            source, start = self.reader.part(index, batches)
            with (
                limited_to(self.budget.threads),
                closing(LocalRows(source, self.selection, self.budget, Control(), False, start)) as rows,
            ):
                value = self.work(rows)
                if isinstance(value, Generator):
                    value = yield from value
                report = Report(value, rows.tally)
        except PCAError as error:
            if error.retryable:
                raise
            report = Report(error=error)
        yield _report_row(index, report, self.output)


@dataclass(frozen=True)
class Merger:
    """One level of the tree. Takes reports sorted by index, and merges each run of FAN_IN."""

    merge: Merge

    def __call__(self, batches: Batches) -> Batches:
        rows = (
            (index.as_py() // FAN_IN, report)
            for batch in batches
            for index, report in zip(batch.column(INDEX), batch.column(REPORT), strict=True)
        )
        for parent, children in groupby(rows, key=lambda row: row[0]):
            yield _report_row(parent, merged((report.as_buffer() for _, report in children), self.merge), [])


def merged(pickled: Iterator[bytes], merge: Merge) -> Report:
    return reduce(lambda first, second: first.merge(second, merge), map(pickle.loads, pickled), Report())


def as_function(step: Callable[[Batches], Batches]) -> Callable[[Batches], Batches]:
    """For `mapInArrow`. A failure is raised, so that Spark tries again, as one line with no secret for its logs."""
    pickled = Pickled.of(step)

    def pca_ops(batches: Batches) -> Batches:  # Spark's plans show this name.
        opened = pickled.open()
        try:
            yield from opened(batches)
            return
        except Exception as error:
            text = str(error) if isinstance(error, PCAError) else f"{type(error).__name__}: {error}"
        raise StorageError(" ".join(pickled.scrub(text).splitlines()))

    return pca_ops


def with_no_report(columns: list[pa.Array], output: list[pa.Field]) -> pa.RecordBatch:
    count = len(columns[0])
    return _batch([*columns, pa.nulls(count, pa.int64()), pa.nulls(count, pa.binary())], output)


def _report_row(index: int, report: Report, output: list[pa.Field]) -> pa.RecordBatch:
    content = pickle.dumps(report, pickle.HIGHEST_PROTOCOL)
    offsets = pa.py_buffer(np.array([0, len(content)], np.int32))
    column = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(content)])
    return _batch([*(pa.nulls(1, field.type) for field in output), from_vector(np.array([index])), column], output)


def _batch(columns: list[pa.Array], output: list[pa.Field]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, [*(field.name for field in output), INDEX, REPORT])
