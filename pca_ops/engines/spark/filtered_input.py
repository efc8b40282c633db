"""Filters that only the rows themselves decide, applied on the executors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import pyarrow as pa

from pca_ops.connectors.filtered import FilteredSource, only_keys
from pca_ops.connectors.source import Source
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.rows import Input, TaskInputs
from pca_ops.engines.spark.tasks import REPORT_COLUMNS, Batches, Reader, Task
from pca_ops.spec.filters import Filter


class FilteredInput:
    """One first pass counts the rows that each task keeps, so that they are numbered as on the local engine."""

    def __init__(
        self, cluster: Cluster, source: Input, filters: list[Filter], selection: Selection, budget: Budget
    ) -> None:
        """`source` gives the selection's columns, and those that the filters test."""
        self._cluster, self._source, self._filters = cluster, source, filters
        self._selection, self._budget = selection, budget

    def __str__(self) -> str:
        return f"the filtered rows of {self._source}"

    def count(self) -> int:
        return sum(self._sizes) if self._source.count() else 0

    def key_schema(self) -> pa.Schema:
        return pa.schema(map(self._source.key_schema().field, self._selection.keys))

    def task_inputs(self, width: int) -> TaskInputs:
        return self._filtered(self._tasks, self._sizes)

    def first_list(self) -> TaskInputs:
        return self._filtered(self._source.as_one_task(), [])

    as_one_task = first_list

    def verify(self) -> None:
        self._source.verify()

    @cached_property
    def _tasks(self) -> TaskInputs:
        return self._source.task_inputs(self._selection.width)

    @cached_property
    def _sizes(self) -> list[int]:
        inputs = self._filtered(self._tasks, [])
        counted = self._cluster.map(
            inputs.frame, Task(inputs.reader, only_keys([]), self._budget, _size), REPORT_COLUMNS
        )
        report = self._cluster.gather(counted, inputs.tasks, add, 0)
        self.verify()
        if report.error:
            raise report.error
        return list(report.value)

    def _filtered(self, inputs: TaskInputs, sizes: list[int]) -> TaskInputs:
        return replace(inputs, reader=_FilteredParts(inputs.reader, self._filters, sizes))


@dataclass(frozen=True)
class _FilteredParts:
    reader: Reader
    filters: list[Filter]
    sizes: list[int]

    def part(self, index: int, batches: Batches) -> tuple[Source, int]:
        source, _ = self.reader.part(index, batches)
        return FilteredSource(source, self.filters), sum(self.sizes[:index])


def _size(rows: LocalRows) -> list[int]:
    return [rows.fold(lambda block: len(block.positions), add) or 0]
