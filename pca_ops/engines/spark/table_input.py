"""A catalog table or view as Spark's source: Spark reads it, and feeds each partition to a task as Arrow batches."""

from __future__ import annotations

import copy
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.types import StringType

from pca_ops.connectors.source import Chunk
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.filtering import ranges_of
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.spark.catalog import Table, arrow_type, identifier
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.rows import TaskInputs
from pca_ops.engines.spark.tasks import Batches
from pca_ops.errors import DataError, StorageError
from pca_ops.spec.filters import Filter

# Formats that give the same rows in the same partitions on every read, whichever columns are asked for.
_REREAD = ("parquet", "orc", "avro", "delta", "iceberg", "hive")


class TableSource:
    def __init__(self, table: Table) -> None:
        if not table.exists():
            raise DataError(f"The source {table} does not exist in Spark's catalog. Check the name.")
        self.table, self.details, self._frame = table, table.details(), table.read()
        with table.cluster.running():
            self.schema = pa.schema([(field.name, arrow_type(field.dataType)) for field in self._frame.schema])

    def __str__(self) -> str:
        return str(self.table)

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        """The same table, less the rows and the partitions that Spark can rule out."""
        narrow = copy.copy(self)
        narrow._frame = narrowed_frame(self._frame, self.schema, filters)
        return narrow

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema(map(self.schema.field, selection.keys))

    def select(self, selection: Selection) -> tuple[DataFrame, list[str]]:
        """The columns to send, and their names. Spark turns one array into Arrow twice as fast as its columns."""
        # Numbered, since Spark would take a dot in a column's name for a struct's field.
        frame = self._frame.toDF(*(f"c{index}" for index in range(len(self.schema))))
        sql = {name: f"c{self.schema.get_field_index(name)}" for name in selection.columns}
        if selection.feature_columns and not selection.list_columns:
            kind = "FLOAT" if selection.float32 else "DOUBLE"
            features = ", ".join(f"CAST({sql[name]} AS {kind})" for name in selection.feature_columns)
            sql = {PACKED: f"array({features}) AS features"} | {name: sql[name] for name in selection.other_columns}
        return frame.selectExpr(*sql.values()), list(sql)


def narrowed_frame(frame: DataFrame, schema: pa.Schema, filters: Sequence[Filter]) -> DataFrame:
    """A frame with every row that the filters keep."""
    uncollated = [field.name for field in frame.schema if field.dataType == StringType()]
    for bounds in ranges_of(filters, schema, uncollated):
        column = frame[identifier(bounds.column)]
        if bounds.among is not None:
            frame = frame.where(column.isin(bounds.among))
        if bounds.lowest is not None:
            frame = frame.where(column >= bounds.lowest)
        if bounds.highest is not None:
            frame = frame.where(column <= bounds.highest)
    return frame


class TableInput:
    def __init__(self, source: TableSource, selection: Selection, in_order: bool) -> None:
        """`in_order` insists that every pass numbers the rows alike."""
        self._source, self._cluster, self._in_order = source, source.table.cluster, in_order
        self._keys = source.key_schema(selection)
        self._selected, self._names = source.select(selection)

    def __str__(self) -> str:
        return str(self._source)

    def count(self) -> int:
        return sum(self._sizes)

    def key_schema(self) -> pa.Schema:
        return self._keys

    def task_inputs(self, width: int) -> TaskInputs:
        reader = Partitions(str(self), self._keys, self._names, self._sizes, self._in_order)
        return TaskInputs(self._frame, len(self._sizes), reader)

    def first_list(self) -> TaskInputs:
        present = self._frame.where(f"{self._frame.columns[0]} IS NOT NULL").limit(1)
        return TaskInputs(present, 1, Partitions(str(self), self._keys, self._names, [], False))

    def as_one_task(self) -> TaskInputs:
        return TaskInputs(self._frame.coalesce(1), 1, Partitions(str(self), self._keys, self._names, [], False))

    def verify(self) -> None:
        """Spark fails a task whose file has gone, and table formats keep the files of old snapshots."""

    @cached_property
    def _frame(self) -> DataFrame:
        """A view may sample or shuffle, and a text format skip bad lines, so those are read once and kept."""
        if self._source.details.get("Provider", "").lower() in _REREAD:
            return self._selected
        with self._cluster.running():
            return self._selected.localCheckpoint(storageLevel=StorageLevel.DISK_ONLY)

    @cached_property
    def _sizes(self) -> list[int]:
        """The rows of each partition."""
        sizes = partition_sizes(self._cluster, self._frame)
        if not sizes and (folder := self._source.details.get("Location")):
            self._refuse_missing(folder)
        return sizes

    def _refuse_missing(self, folder: str) -> None:
        """Spark reads a table whose folder has gone as an empty one, and `on_empty` might then clear the target."""
        with self._cluster.running():
            try:
                self._cluster.session.read.format("binaryFile").load(folder).limit(0).collect()
            except PySparkException as error:
                if error.getCondition() != "PATH_NOT_FOUND":
                    raise
                raise DataError(f"The folder of the source {self}, {folder}, does not exist.") from None


def partition_sizes(cluster: Cluster, frame: DataFrame) -> list[int]:
    """The rows of each partition, up to the last that has any."""
    parts = frame.selectExpr("spark_partition_id() AS part")
    with cluster.running():
        counted = {row["part"]: row["count"] for row in parts.groupBy("part").count().collect()}
    return [counted.get(index, 0) for index in range(max(counted, default=-1) + 1)]


@dataclass(frozen=True)
class Partitions:
    """Makes a source of the batches that Spark feeds a task."""

    name: str
    keys: pa.Schema
    columns: list[str]
    sizes: list[int]
    in_order: bool

    def part(self, index: int, batches: Batches) -> tuple[_Partition, int]:
        expected = sum(self.sizes[index : index + 1]) if self.in_order else None
        named = (batch.rename_columns(self.columns) for batch in batches)
        return _Partition(self.name, self.keys, named, expected), sum(self.sizes[:index])


@dataclass
class _Partition:
    """A source that can be read once."""

    name: str
    schema: pa.Schema  # of the keys
    batches: Batches
    row_count: int | None

    def __str__(self) -> str:
        return self.name

    def key_schema(self, selection: Selection) -> pa.Schema:
        return self.schema

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return False

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        step, read = budget.block_rows(selection.width, 4 if selection.float32 else 8), 0
        for batch in self.batches:
            read += batch.num_rows
            if self.row_count is not None and read > self.row_count:
                break
            yield from (Chunk.of(batch.slice(start, step)) for start in range(0, batch.num_rows, step))
        if self.row_count not in (None, read):
            raise StorageError(
                f"Spark read {self.name} in other partitions than it counted, and 'monitor' needs the same on every "
                "pass. If the table changed, run it again; if not, give a view of it, which is read only once."
            )

    def verify(self) -> None:
        """The driver compares the rows of all partitions with its count."""
