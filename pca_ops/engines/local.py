"""The local engine: any source to any target, on this machine."""

from __future__ import annotations

from contextlib import ExitStack, closing

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.overlap import refuse_overlaps
from pca_ops.connectors.registry import Resources, open_source, open_target
from pca_ops.connectors.source import table_version_of
from pca_ops.data.budget import Budget
from pca_ops.data.partitions import PartitionSpool
from pca_ops.data.selection import Selection
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.split import SplitRows
from pca_ops.engines.threads import limited_to
from pca_ops.errors import TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import SourceLocation, filters_of


class LocalEngine:
    """Reads and writes through the registry's connectors."""

    def __init__(self, job: Job, source: SourceLocation, connections: Connections, exits: ExitStack) -> None:
        self._budget, self._control, self._exits = Budget.of(job), connections.control, exits
        exits.enter_context(limited_to(self._budget.threads))
        self._summarizes_each = job.summarizes and bool(job.split_by)
        refuse_overlaps(job, connections)
        resources = Resources(connections, self._budget, exits)
        self._source = self._filtered = open_source(source, resources)
        self.source_name, self.schema = str(self._source), self._source.schema
        self.source_version = table_version_of(self._source)
        self.target = open_target(job.target, resources) if job.transforms and job.target else None
        if self.target and self.target.is_read_by(self._source):
            raise TargetError(f"The source reads the target, {job.target}, whose rows a run replaces. Use another.")
        if filters := filters_of(source):
            from pca_ops.connectors.filtered import with_filters  # Arrow's kernels take long to load.

            self._filtered = with_filters(self._source, filters)

    def rows(self, selection: Selection, many_passes: bool) -> LocalRows:
        source = self._filtered
        if selection.pivot:
            from pca_ops.engines.pivot.source import PivotSource

            source = self._exits.enter_context(closing(PivotSource(source, selection, self._budget, self._control)))
        rows = LocalRows(source, selection, self._budget, self._control, many_passes)
        self._exits.enter_context(closing(rows))
        if not self._summarizes_each or rows.is_empty():
            return rows
        spool = self._exits.enter_context(closing(PartitionSpool(selection.split_by, self._budget.memory)))
        return self._exits.enter_context(closing(SplitRows(source, rows, spool, self._budget, self._control)))
