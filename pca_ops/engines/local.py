"""The local engine: any source to any target, on this machine."""

from __future__ import annotations

from contextlib import ExitStack, closing
from functools import partial

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.overlap import refuse_overlaps
from pca_ops.connectors.parquet.sink import ParquetSink
from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.connectors.sql.sink import TableSink
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.data.output import Sink
from pca_ops.data.selection import Selection
from pca_ops.data.source import Budget, Source
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.threads import limited_to
from pca_ops.errors import TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import Location


class LocalEngine:
    def __init__(self, job: Job, source: Location, connections: Connections, exits: ExitStack) -> None:
        self._budget, self._control, self._exits = Budget.of(job), connections.control, exits
        exits.enter_context(limited_to(self._budget.threads))
        refuse_overlaps(job, connections)
        self._source: Source
        if source.path:
            self._source = ParquetSource(connections.place(source), self._budget, self._control)
        else:
            self._source = SqlSource(exits.enter_context(closing(connections.session(source, must_exist=True))), source)
        self.source_name, self.schema = str(self._source), self._source.schema

        self.sink: Sink | None = None
        if job.transforms and job.target and job.target.table:
            table = TableSink(partial(connections.session, job.target), job.target.table, job.partition, self._control)
            if isinstance(self._source, SqlSource) and self._source.tables_read() & table.addresses():
                raise TargetError(f"The source reads the target, {job.target}, whose rows a run replaces. Use another.")
            self.sink = table
        elif job.transforms and job.target:
            self.sink = ParquetSink(connections.place(job.target), job.partition, self._control)

    def rows(self, selection: Selection, many_passes: bool) -> LocalRows:
        rows = LocalRows(self._source, selection, self._budget, self._control, many_passes)
        return self._exits.enter_context(closing(rows))
