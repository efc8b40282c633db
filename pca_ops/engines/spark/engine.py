"""A job's source and target on Spark, and what Spark cannot do."""

from __future__ import annotations

import re
from contextlib import ExitStack

from pca_ops.data.connections import Connections
from pca_ops.data.output import Sink
from pca_ops.data.overlap import refuse_overlaps
from pca_ops.data.parquet.sink import ParquetSink
from pca_ops.data.parquet.source import ParquetSource
from pca_ops.data.selection import Selection
from pca_ops.data.source import Budget
from pca_ops.engines.spark.catalog import Table, spark_type
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.parquet_input import ParquetInput
from pca_ops.engines.spark.parquet_output import ParquetOutput
from pca_ops.engines.spark.rows import Input, Output, SparkRows
from pca_ops.engines.spark.table_input import TableInput
from pca_ops.engines.spark.table_output import TableOutput
from pca_ops.errors import OptionError, TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import Location


class SparkEngine:
    def __init__(self, job: Job, source: Location, connections: Connections, exits: ExitStack) -> None:
        target = job.target if job.transforms else None
        for role, location in {"source": source, "target": target}.items():
            if location and location.in_database:
                raise OptionError(
                    f"The {role}, {location}, is in a database, and Spark reads and writes only Parquet and the tables "
                    "of its catalog. Use one of those, or engine='local'."
                )
        self._job, self._cluster = job, Cluster(job.engine, connections, exits)
        tables = {
            role: Table.named(self._cluster, location.table)
            for role, location in {"source": source, "target": target}.items()
            if location and location.table
        }
        _refuse_overlaps(job, tables, connections)

        self._source: Input
        if "source" in tables:
            self._source = TableInput(tables["source"], in_order=bool(job.monitor) and job.mode != "transform")
        else:
            files = ParquetSource(connections.place(source), Budget.of(job), connections.control)
            self._source = ParquetInput(self._cluster, files, job.engine.splits)
        self.source_name, self.schema = str(self._source), self._source.schema

        self.sink: Sink | None = None
        self._output: Output | None = None
        if "target" in tables:
            self.sink = self._output = TableOutput(tables["target"], job.partition)
        elif target:
            self.sink = ParquetSink(connections.place(target), job.partition, connections.control)
            self._output = ParquetOutput(self._cluster, self.sink)

    def rows(self, selection: Selection, many_passes: bool) -> SparkRows:
        if self._job.kernel and many_passes:
            raise OptionError(
                "Option 'kernel' cannot be fitted on Spark: its landmarks are rows, which would pass through the "
                "driver. Fit on a sample with engine='local'; Spark can then apply that model."
            )
        if isinstance(self._output, TableOutput):
            for key in self._source.key_schema(selection):
                spark_type(key)  # Refuses a key that the table could not hold.
        budget = Budget(self._job.memory, self._job.threads or 1)  # Spark runs a task on each core.
        return SparkRows(self._cluster, self._source, self._output, selection, budget)


def _refuse_overlaps(job: Job, tables: dict[str, Table], connections: Connections) -> None:
    """A table counts by its name, and by its folder where that can be compared with the job's paths."""
    details = {role: table.details() for role, table in tables.items() if table.exists()}
    names = [[found.get(key) for key in ("Catalog", "Database", "Table", "Name")] for found in details.values()]
    if len(names) == 2 and names[0] == names[1] and any(names[0]):
        raise TargetError(f"The source is the target, {tables['target']}, whose rows a run replaces. Use another.")
    on_s3 = any(str(location.path).startswith("s3") for location in job.locations)
    folders = {}
    for role, found in details.items():
        path = re.sub(r"^file:/+", "/", re.sub(r"^s3[an]:", "s3:", found.get("Location", "")))
        if path.startswith("/") or (on_s3 and path.startswith("s3:")):
            folders[role] = Location.model_construct(path=path)
    refuse_overlaps(job.model_copy(update=folders), connections)
