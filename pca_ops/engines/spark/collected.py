"""A table in Spark's catalog, brought into this process."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
from pyspark.sql import DataFrame

from pca_ops.connectors.registry import Resources
from pca_ops.connectors.source import Chunk
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.spark.catalog import Table, identifier
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.table_input import TableSource, narrowed_frame
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.filters import Filter
from pca_ops.spec.locations import SparkTableLocation


@dataclass
class CollectedTable:
    """A source whose selected rows arrive all at once."""

    table: Table
    frame: DataFrame
    schema: pa.Schema
    row_count: int | None = None

    @classmethod
    def open(cls, location: SparkTableLocation, engine: EngineOptions, resources: Resources) -> Self:
        """Reach Spark, and describe the table."""
        table = Table.named(Cluster(engine, resources.connections, resources.exits), location.table)
        schema = TableSource(table).schema
        return cls(table, table.read(), schema)

    def __str__(self) -> str:
        return str(self.table)

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        return replace(self, frame=narrowed_frame(self.frame, self.schema, filters))

    def key_schema(self, selection: Selection) -> pa.Schema:
        return pa.schema(map(self.schema.field, selection.keys))

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return False

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        with self.table.cluster.running():
            rows = self.frame.select(*map(identifier, selection.columns)).toArrow()
        yield from map(Chunk.of, rows.to_batches())

    def verify(self) -> None:
        """One action sees one snapshot."""
