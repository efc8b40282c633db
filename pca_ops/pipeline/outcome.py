"""What a run leaves its caller: the result, and what the report and the lineage need beside it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from pca_ops.control import log
from pca_ops.data.output import Layout
from pca_ops.engines.base import SourceRows
from pca_ops.errors import listed
from pca_ops.linalg.rows import Array
from pca_ops.model.version import Version
from pca_ops.pipeline.fit import Choice, sample_scores
from pca_ops.pipeline.gate import Verdict
from pca_ops.result import PublicLocation, Result
from pca_ops.spec.job import Job
from pca_ops.spec.locations import TableLocation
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

    @classmethod
    def of(cls, job: Job) -> Outcome:
        """Before the run has done anything."""
        target = job.target.public() if job.transforms and job.target else None
        return cls(job, Result(job.model.public(), target=target, partition=job.partition.texts or None))

    def with_figures(self, **figures: object) -> Outcome:
        return replace(self, result=replace(self.result, **figures))  # type: ignore[arg-type]

    def with_rows(self, rows: SourceRows) -> Outcome:
        """The counts of the rows that were read. Says in the log where gaps cost rows."""
        tally, read = rows.tally, rows.selection
        gaps = tally.gaps(read.features).most(_MOST_COLUMNS)
        if tally.dropped:
            counts = ", ".join(f"{column!r} ({count:,})" for column, count in list(gaps.items())[:8])
            log.warning(
                "Dropped %s of %s rows for gaps, most of all in %s.", f"{tally.dropped:,}", f"{tally.read:,}", counts
            )
        filled = gaps if read.missing == "mean" else {}
        if empty := [
            column for column, count in filled.items() if count >= tally.read and column not in read.list_columns
        ]:
            log.warning("No row has a value in %s, so all were filled with the training mean.", listed(empty))
        return self.with_figures(
            rows_read=tally.read, rows_dropped=tally.dropped, values_filled=filled, n_features=read.width
        )

    def with_version(self, choice: Choice, store: ModelStore, rows: SourceRows | None) -> Outcome:
        version, model = choice.version, choice.version.projection
        reads_its_features = rows is not None and rows.selection.features == model.schema
        scores = sample_scores(model, rows) if reads_its_features else version.sample_scores
        return replace(self, version=version, sample_scores=scores).with_figures(
            model_version=version.number,
            fitted=choice.fitted,
            solver=model.training.solver,
            n_features=model.schema.width,
            n_components=model.n_components,
            explained_variance=model.explained_variance.tolist(),
            explained_variance_ratio=model.explained_variance_ratio.tolist(),
            singular_values=model.singular_values.tolist(),
            total_variance=model.training.total_variance,
            reconstruction_error=model.reconstruction_error,
            window=version.window,
            alignment=version.alignment if choice.fitted else None,
            variance=self._side_table("variance", version, store),
            loadings=self._side_table("loadings", version, store),
        )

    def with_verdict(self, verdict: Verdict | None) -> Outcome:
        if not verdict:
            return self
        return replace(self, verdict=verdict).with_figures(drift=verdict.drift, refused=verdict.refused)

    def _side_table(self, kind: str, version: Version, store: ModelStore) -> PublicLocation:
        target = self.job.target
        if self.job.transforms and isinstance(target, TableLocation):
            from pca_ops.connectors.sql.text import TableName

            return target.public(table=str(TableName.parse(target.table).with_suffix(kind)))
        return store.shelf.table_location(kind, version.number)
