"""What a run leaves its caller: the result, and what the report and the lineage need beside it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from pca_ops.connectors.source import TableVersion, table_version_of
from pca_ops.control import log
from pca_ops.data.groups import Unmodelled
from pca_ops.data.output import Layout
from pca_ops.engines.base import Engine, SourceRows
from pca_ops.errors import listed
from pca_ops.fitting.drift import largest
from pca_ops.linalg.rows import Array
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.version import Version
from pca_ops.pipeline.fit import Choice, sample_scores
from pca_ops.pipeline.gate import Verdict
from pca_ops.pipeline.groups import group_figures, unmodelled_figures
from pca_ops.pipeline.publish import Publication
from pca_ops.result import PublicLocation, Result
from pca_ops.spec.job import Job
from pca_ops.spec.locations import TableLocation
from pca_ops.spec.partition import Partition
from pca_ops.store.versions import ModelStore

_MOST_COLUMNS = 100  # in a count by column, so that the result stays small


@dataclass(frozen=True)
class Outcome:
    """Each `with_` method gives the outcome with one more stage's figures."""

    job: Job
    result: Result
    version: Version | None = None
    layout: Layout | None = None
    sample_scores: Array = field(default_factory=lambda: np.empty((0, 2)))
    verdict: Verdict | None = None
    source_columns: list[str] = field(default_factory=list)  # those that held the features
    source_version: TableVersion | None = None
    target_version: TableVersion | None = None

    @classmethod
    def of(cls, job: Job) -> Outcome:
        """Before the run has done anything."""
        target = job.target.public() if job.transforms and job.target else None
        return cls(job, Result(job.model.public(), target=target, partition=job.partition.texts or None))

    def with_figures(self, **figures: object) -> Outcome:
        return replace(self, result=replace(self.result, **figures))  # type: ignore[arg-type]

    def with_table_versions(self, engine: Engine) -> Outcome:
        """The versions of the Delta and Iceberg tables that the run read and wrote."""
        read, written = engine.source_version, table_version_of(engine.target)
        return replace(self, source_version=read, target_version=written).with_figures(
            source_version=read and read.version, target_version=written and written.version
        )

    def with_rows(self, rows: SourceRows) -> Outcome:
        """The counts of the rows that were read. Says in the log where gaps cost rows."""
        tally, read = rows.tally, rows.selection
        schema, columns = read.schema, read.schema.columns
        if tally.dropped:
            gaps = tally.gaps(schema).by_column - tally.filled(schema)
            counts = ", ".join(f"{column!r} ({count:,})" for column, count in largest(columns, gaps, 8).items())
            log.warning("Dropped %s rows for gaps, most of all in %s.", f"{tally.dropped:,} of {tally.read:,}", counts)
        filled = tally.filled(schema)
        is_empty = filled == schema.widths * (tally.read - tally.dropped)
        # A sparse row counts as one gap, whatever other values it has.
        if not schema.sparse and (empty := [columns[index] for index in np.flatnonzero(is_empty)]):
            log.warning("No row has a value in %s, so all were filled.", listed(empty))
        return replace(self, source_columns=read.feature_sources).with_figures(
            rows_read=tally.read,
            rows_dropped=tally.dropped,
            values_filled=largest(columns, filled, _MOST_COLUMNS),
            n_features=read.width + len(schema.categories),
            partitions=_span(tally.partitions.in_order()) if tally.partitions else None,
        )

    def with_version(self, choice: Choice, store: ModelStore, rows: SourceRows | None) -> Outcome:
        version, model = choice.version, choice.version.projection
        written = self.job.output.first if self.job.transforms else None
        reads_its_features = rows is not None and rows.selection.schema == model.schema
        scores = sample_scores(model, rows) if reads_its_features else version.sample_scores
        return replace(self, version=version, sample_scores=scores).with_figures(
            model_version=version.number,
            fitted=choice.fitted,
            solver=model.training.solver,
            n_features=len(model.features),
            n_components=len(model.explained_variance[:written]),
            explained_variance=model.explained_variance[:written].tolist(),
            explained_variance_ratio=model.explained_variance_ratio[:written].tolist(),
            singular_values=model.singular_values[:written].tolist(),
            total_variance=model.training.total_variance,
            reconstruction_error=model.reconstruction_error,
            window=version.window,
            groups=group_figures(model) if isinstance(model, GroupedProjection) else None,
            alignment=version.alignment if choice.fitted else None,
            variance=self._side_table("variance", version, store),
            loadings=self._side_table("loadings", version, store),
        )

    def with_publication(self, published: Publication) -> Outcome:
        outcome = (
            replace(self, layout=published.layout)
            .with_verdict(published.verdict)
            ._with_unmodelled(published.unmodelled)
        )
        if not self.version or published.unseen is None:
            return outcome
        unseen = largest(self.version.projection.level_columns, published.unseen, _MOST_COLUMNS)
        if unseen:
            log.warning("Some rows have levels that the model never saw, in %s.", listed(list(unseen)))
        return outcome.with_figures(unseen_levels=unseen)

    def with_verdict(self, verdict: Verdict | None) -> Outcome:
        if not verdict:
            return self
        return replace(self, verdict=verdict).with_figures(drift=verdict.drift, refused=verdict.refused)

    def _with_unmodelled(self, unmodelled: Unmodelled | None) -> Outcome:
        if not (unmodelled and self.version and isinstance(model := self.version.projection, GroupedProjection)):
            return self
        return self.with_figures(
            groups=(self.result.groups or {}) | unmodelled_figures(model, unmodelled),
            rows_dropped=self.result.rows_dropped + unmodelled.dropped,
        )

    def _side_table(self, kind: str, version: Version, store: ModelStore) -> PublicLocation:
        target = self.job.target
        if self.job.transforms and isinstance(target, TableLocation):
            from pca_ops.connectors.sql.text import TableName

            return target.public(table=str(TableName.parse(target.table).with_suffix(kind)))
        return store.blobs.table_location(kind, version)


def _span(partitions: list[Partition]) -> dict[str, object]:
    return {"count": len(partitions), "first": partitions[0].name, "last": partitions[-1].name}
