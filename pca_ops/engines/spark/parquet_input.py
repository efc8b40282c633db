"""Parquet as Spark's source. Spark only numbers the tasks; each reads its own row groups, outside the JVM."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.data.selection import Selection
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.rows import TaskInputs
from pca_ops.engines.spark.tasks import Batches
from pca_ops.fitting.routes import EXACT_UP_TO

_SPLIT_BYTES = 128_000_000
_SPLIT_GROWTH = 8
_MOST_SPLITS = 20_000


class ParquetInput:
    def __init__(self, cluster: Cluster, source: ParquetSource, selection: Selection, splits: int | None) -> None:
        self._cluster, self._source, self._selection, self._splits = cluster, source, selection, splits

    def __str__(self) -> str:
        return str(self._source)

    def count(self) -> int:
        return self._source.row_count or 0

    def key_schema(self) -> pa.Schema:
        return self._source.key_schema(self._selection)

    def task_inputs(self, width: int) -> TaskInputs:
        ends = np.cumsum([group.size for group in self._source.groups])
        # A split of wide rows grows until it outweighs the summary that it sends.
        size = max(_SPLIT_BYTES, 16 * 8 * min(width, EXACT_UP_TO) ** 2)
        count = -(-int(ends[-1]) // size)
        if cores := self._cluster.cores:
            # Starting a task costs as much as reading a small split, so they grow while every core still has one.
            count = min(count, cores * -(-count // (cores * _SPLIT_GROWTH)))
        count = self._splits or min(_MOST_SPLITS, count)
        middles = (ends + np.concatenate([[0], ends[:-1]])) / 2
        firsts = np.unique((middles / ends[-1] * count).astype(int), return_index=True)[1]
        return self._task_inputs(firsts.tolist())

    def first_list(self) -> TaskInputs:
        return self._task_inputs([0])

    as_one_task = first_list

    def verify(self) -> None:
        self._source.verify()

    def _task_inputs(self, firsts: list[int]) -> TaskInputs:
        groups = self._source.groups
        starts = [0, *accumulate(map(self._source.rows_in, groups))]
        splits = _Splits(self._source.part(groups), [*firsts, len(groups)], [starts[first] for first in firsts])
        return TaskInputs(self._cluster.session.range(0, len(firsts), 1, len(firsts)), len(firsts), splits)


@dataclass(frozen=True)
class _Splits:
    source: ParquetSource
    bounds: list[int]  # Split i is the row groups from bounds[i] up to bounds[i + 1].
    starts: list[int]

    def part(self, index: int, batches: Batches) -> tuple[ParquetSource, int]:
        for _ in batches:  # Spark reuses a Python worker only if it has taken all its input.
            pass
        return self.source.part(self.source.groups[self.bounds[index] : self.bounds[index + 1]]), self.starts[index]
