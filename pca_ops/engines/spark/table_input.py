"""A catalog table or view as Spark's source: Spark reads it, and feeds each partition to a task as Arrow batches."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from pyspark.sql import DataFrame

from pca_ops.data.blocks import PACKED
from pca_ops.data.selection import Selection
from pca_ops.data.source import Budget, Chunk
from pca_ops.data.spool import Spool
from pca_ops.engines.spark.catalog import Table, arrow_type
from pca_ops.engines.spark.rows import Feed
from pca_ops.engines.spark.tasks import Batches
from pca_ops.errors import DataError, StorageError


class TableInput:
    def __init__(self, table: Table, in_order: bool) -> None:
        """`in_order` insists that every pass numbers the rows alike."""
        self._table, self._in_order = table, in_order
        if not table.exists():
            raise DataError(f"The source {table} does not exist in Spark's catalog. Check the name.")
        frame = table.read()
        self.schema = pa.schema([(field.name, arrow_type(field.dataType)) for field in frame.schema])
        # Spark would take a dot in a column's name for a struct's field.
        self._frame = frame.toDF(*(f"c{index}" for index in range(len(self.schema))))

    def __str__(self) -> str:
        return str(self._table)

    def count(self) -> int:
        return sum(self._sizes)

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema([self.schema.field(name) for name in selection.keys])

    def feed(self, selection: Selection) -> Feed:
        frame, names = self._select(selection)
        return Feed(frame, len(self._sizes), _Partitions(str(self), self.schema, names, self._sizes, self._in_order))

    def first_list(self, selection: Selection) -> Feed:
        frame, names = self._select(selection)
        present = frame.where(f"{frame.columns[0]} IS NOT NULL").limit(1)
        return Feed(present, 1, _Partitions(str(self), self.schema, names, [], False))

    def verify(self) -> None:
        """Spark fails a task whose file has gone, and table formats keep the files of old snapshots."""

    @cached_property
    def _sizes(self) -> list[int]:
        """The rows of each partition. Counting reads no column."""
        with self._table.cluster.running():
            rows = self._frame.selectExpr("spark_partition_id() AS part").groupBy("part").count().collect()
        counted = {row["part"]: row["count"] for row in rows}
        return [counted.get(index, 0) for index in range(max(counted, default=-1) + 1)]

    def _select(self, selection: Selection) -> tuple[DataFrame, list[str]]:
        """The columns to send, and their names. Spark turns one array into Arrow twice as fast as its columns."""
        sql = {name: f"c{self.schema.get_field_index(name)}" for name in selection.columns}
        if not selection.is_list:
            kind = "FLOAT" if selection.float32 else "DOUBLE"
            features = ", ".join(f"CAST({sql[name]} AS {kind})" for name in selection.feature_columns)
            sql = {PACKED: f"array({features}) AS features"} | {name: sql[name] for name in selection.other_columns}
        return self._frame.selectExpr(*sql.values()), list(sql)


@dataclass(frozen=True)
class _Partitions:
    name: str
    schema: pa.Schema
    columns: list[str]
    sizes: list[int]
    in_order: bool

    def part(self, index: int, batches: Batches) -> tuple[_Partition, int]:
        expected = sum(self.sizes[index : index + 1]) if self.in_order else None
        named = (batch.rename_columns(self.columns) for batch in batches)
        return _Partition(self.name, self.schema, named, expected), sum(self.sizes[:index])


@dataclass
class _Partition:
    """A source that can be read once."""

    name: str
    schema: pa.Schema
    batches: Batches
    row_count: int | None

    def __str__(self) -> str:
        return self.name

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema([self.schema.field(name) for name in selection.keys])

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
                "pass. If the table changed, run it again; if it is a view with a join, store it as a table first."
            )

    def verify(self) -> None:
        """The driver compares the rows of all partitions with its count."""
