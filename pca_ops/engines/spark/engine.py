"""A job's source and target on Spark, and what Spark cannot do."""

from __future__ import annotations

from contextlib import ExitStack
from typing import cast

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.filtered import narrowed, with_tested
from pca_ops.connectors.lake.target import LakeTarget
from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.connectors.parquet.target import ParquetTarget
from pca_ops.connectors.registry import Resources, open_source, open_target
from pca_ops.connectors.source import table_version_of
from pca_ops.connectors.target import Target
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.engines.spark.catalog import Table, spark_type
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.filtered_input import FilteredInput
from pca_ops.engines.spark.lake_output import LakeOutput
from pca_ops.engines.spark.overlap import refuse_table_overlaps
from pca_ops.engines.spark.parquet_input import ParquetInput
from pca_ops.engines.spark.parquet_output import ParquetOutput
from pca_ops.engines.spark.pivot_input import PivotInput
from pca_ops.engines.spark.rows import Input, Output, SparkRows
from pca_ops.engines.spark.table_input import TableInput, TableSource
from pca_ops.engines.spark.table_output import TableOutput
from pca_ops.errors import OptionError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import (
    DatabaseLocation,
    SourceLocation,
    SparkTableLocation,
    filters_of,
)


class SparkEngine:
    def __init__(self, job: Job, source: SourceLocation, connections: Connections, exits: ExitStack) -> None:
        target = job.target if job.transforms else None
        for role, location in {"source": source, "target": target}.items():
            if isinstance(location, DatabaseLocation):
                raise OptionError(
                    f"The {role}, {location}, is in a database, and Spark reads and writes only Parquet, Delta, "
                    "Iceberg and the tables of its catalog. Use one of those, or engine='local'."
                )
        self._job, self._cluster = job, Cluster(job.engine, connections, exits)
        tables = {
            role: Table.named(self._cluster, location.table)
            for role, location in {"source": source, "target": target}.items()
            if isinstance(location, SparkTableLocation)
        }
        refuse_table_overlaps(job, tables, connections)

        resources = Resources(connections, Budget.of(job), exits)
        self._source: TableSource | ParquetSource
        if "source" in tables:
            self._source = TableSource(tables["source"])
        else:
            self._source = cast(ParquetSource, open_source(source, resources))
        self.source_version = table_version_of(self._source)
        self._source, self._filters = narrowed(self._source, filters_of(source))
        self.source_name, self.schema = str(self._source), self._source.schema

        self.target: Target | None = None
        self._output: Output | None = None
        if "target" in tables:
            self.target = self._output = TableOutput(tables["target"])
        elif target:
            self.target = open_target(target, resources)
        if isinstance(self.target, ParquetTarget):
            self._output = ParquetOutput(self._cluster, self.target)
        elif isinstance(self.target, LakeTarget):
            self._output = LakeOutput(self.target)

    def rows(self, selection: Selection, many_passes: bool) -> SparkRows:
        if self._job.kernel and many_passes:
            raise OptionError(
                "Option 'kernel' cannot be fitted on Spark: its landmarks are rows, which would pass through the "
                "driver. Fit on a sample with engine='local'; Spark can then apply that model."
            )
        budget = Budget(self._job.memory, self._job.threads or 1)  # Spark runs a task on each core.
        wanted = selection.long if selection.pivot else selection
        read = with_tested(wanted, self._filters)
        source: Input
        if isinstance(self._source, TableSource):
            source = TableInput(self._source, read, in_order=bool(self._job.monitor) and many_passes)
        else:
            source = ParquetInput(self._cluster, self._source, read, self._job.engine.splits)
        if self._filters:
            source = FilteredInput(self._cluster, source, self._filters, wanted, budget)
        if selection.pivot:
            source = PivotInput(self._cluster, source, selection, budget)
        if isinstance(self._output, TableOutput):
            for key in source.key_schema():
                spark_type(key)  # Refuses a key that the table could not hold.
        return SparkRows(self._cluster, source, self._output, selection, budget)
