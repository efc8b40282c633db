"""A long table as Spark's source: tasks read its pairs, and Spark gathers those of each row into a map."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import BinaryType, LongType, StructField, StructType

from pca_ops.connectors.source import Source
from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.data.keys import cast_exactly
from pca_ops.data.selection import Selection
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.pivot.reading import pairs_of
from pca_ops.engines.pivot.runs import comparable, restored
from pca_ops.engines.pivot.source import several_weights
from pca_ops.engines.spark.catalog import arrow_type, spark_type
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.rows import Input, SparkRows, TaskInputs
from pca_ops.engines.spark.table_input import Partitions, partition_sizes
from pca_ops.engines.spark.tasks import INDEX, REPORT, Batches, Task, with_no_report
from pca_ops.linalg.rows import Block


class PivotInput:
    """The long table is read once. Its rows then wait on the executors' disks, in the order of their keys."""

    def __init__(self, cluster: Cluster, source: Input, selection: Selection, budget: Budget) -> None:
        """`source` gives the columns of `selection.long`."""
        self._cluster, self._selection, self._name = cluster, selection, str(source)
        self._long = SparkRows(cluster, source, None, selection.long, budget)
        self._keys = source.key_schema()
        self._sent_keys = comparable(pa.RecordBatch.from_pylist([], self._keys)).schema

    def __str__(self) -> str:
        return f"the pivoted rows of {self._name}"

    def count(self) -> int:
        return 0 if self._long.is_empty() else sum(self._sizes)

    def key_schema(self) -> pa.Schema:
        return pa.schema(map(self._keys.field, self._selection.keys))

    def task_inputs(self, width: int) -> TaskInputs:
        names = [*self._keys.names, *self._selection.features.columns]
        partitions = Partitions(str(self), self.key_schema(), names, self._sizes, in_order=True)
        return TaskInputs(self._frame, len(self._sizes), _PivotedParts(partitions, self._keys))

    def first_list(self) -> TaskInputs:
        raise AssertionError("A pivot has no list column.")

    as_one_task = first_list

    def verify(self) -> None:
        """The long table was unchanged when it was read."""

    @cached_property
    def _sizes(self) -> list[int]:
        return partition_sizes(self._cluster, self._frame)

    @cached_property
    def _frame(self) -> DataFrame:
        keys = self._sent_keys.names
        pairs = self._pairs().repartition(*keys)
        # A gap stays apart, for its rule to meet before it spoils a sum.
        sums = pairs.groupBy(*keys, "key", sql.isnan("value")).agg(sql.sum("value").alias("value"))
        rows = sums.groupBy(*keys).agg(sql.sort_array(sql.collect_list(sql.struct("key", "value"))))
        frame = self._kept(rows.orderBy(*map(sql.asc_nulls_last, keys)))
        if len(keys) > len(self._selection.keys):
            self._check_weights(frame, keys[:-1])
        return frame

    def _pairs(self) -> DataFrame:
        sent = [*self._sent_keys, pa.field("key", pa.string()), pa.field("value", pa.float64())]
        fields = [StructField(field.name, spark_type(field)) for field in sent]
        schema = StructType([*fields, StructField(INDEX, LongType()), StructField(REPORT, BinaryType())])
        output = [pa.field(field.name, arrow_type(field.dataType)) for field in fields]
        inputs = self._long.begin("Pivoting")
        task = Task(inputs.reader, self._long.selection, self._long.budget, partial(_send_pairs, output), output)
        kept = self._kept(self._cluster.map(inputs.frame, task, schema))
        reports = kept.where(f"{INDEX} IS NOT NULL").select(INDEX, REPORT)
        self._long.finish(self._cluster.gather(reports, inputs.tasks, lambda first, second: first))
        return kept.where(f"{INDEX} IS NULL").drop(INDEX, REPORT)

    def _kept(self, frame: DataFrame) -> DataFrame:
        with self._cluster.running():
            return frame.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)

    def _check_weights(self, frame: DataFrame, keys: list[str]) -> None:
        with self._cluster.running():
            twice = frame.groupBy(*keys).count().where("count > 1").select(*keys).limit(1).toArrow()
        if len(twice):
            found = restored(twice.combine_chunks().to_batches()[0], self.key_schema())
            raise several_weights(self._selection, self._name, found)


@dataclass(frozen=True)
class _PivotedParts:
    partitions: Partitions
    keys: pa.Schema

    def part(self, index: int, batches: Batches) -> tuple[Source, int]:
        return self.partitions.part(index, map(self._in_own_types, batches))

    def _in_own_types(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return restored(batch.select(range(len(self.keys))), self.keys).append_column("pairs", batch.columns[-1])


def _send_pairs(output: list[pa.Field], rows: LocalRows) -> Generator[pa.RecordBatch]:
    def as_pairs(block: Block, keys: pa.RecordBatch) -> pa.RecordBatch:
        found, values = pairs_of(block)
        labels = pa.array(found.levels, pa.string()).take(from_vector(found.codes))
        columns = [*comparable(keys).columns, labels, from_vector(values.astype(np.float64))]
        return with_no_report(list(map(cast_exactly, columns, output)), output)

    with closing(rows.each("Pivoting", as_pairs)) as batches:
        yield from batches
