"""One run: choose or fit a model, transform, publish."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.sql.text import TableName
from pca_ops.control import log
from pca_ops.data.output import SCORE_COLUMNS, Layout, Scorer, Sink
from pca_ops.data.selection import Columns
from pca_ops.engines.base import Engine, SourceRows
from pca_ops.engines.local import LocalEngine
from pca_ops.errors import DataError, DriftError, listed
from pca_ops.fitting.align import SAME_MEANING, align
from pca_ops.fitting.fitter import Fitter, log_findings
from pca_ops.fitting.monitor import calibrate
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.pipeline.agreement import check_features, check_options
from pca_ops.pipeline.window import fit_window
from pca_ops.result import Result
from pca_ops.spec.job import Job
from pca_ops.spec.locations import Location
from pca_ops.spec.values import partition_text
from pca_ops.store.format import StoredSummary
from pca_ops.store.summaries import SummaryStore
from pca_ops.store.versions import ModelStore


@dataclass
class Run:
    """After `execute`, even one that raised DriftError, the attributes say what the run saw."""

    job: Job
    connections: Connections
    model: Projection | None = None
    layout: Layout | None = None
    sample_scores: Array = field(default_factory=lambda: np.empty((0, 2)))

    def execute(self) -> Result:
        began = time.perf_counter()
        for location in self.job.locations:
            self.connections.control.hide(*location.secrets())
        self.connections.control.hide(*self.job.engine.secrets())
        self.result = Result(self.job.model.public())
        try:
            self.connections.control.supervise(self._execute)
        finally:
            self.result.seconds = round(time.perf_counter() - began, 3)
        return self.result

    def _execute(self) -> None:
        job = self.job
        self._store = ModelStore.open(job.model, self.connections, must_exist=job.mode == "transform")
        self._summaries = SummaryStore(self._store.shelf)
        self.result.partition = {name: partition_text(value) for name, value in job.partition.items()} or None
        stored = None
        if job.mode != "summarize":
            stored = (self._store.require if job.mode == "transform" else self._store.find)(
                job.model_version, job.as_of
            )
        if stored and not job.refits:
            check_options(job, stored)
            self._store.complete(stored)  # Now, since an open source would lock a SQLite file that holds both.
        if job.source is None:
            self._commit(None, None, stored)
            return
        with ExitStack() as exits:
            self._process(self._engine(job.source, exits), stored)

    def _engine(self, source: Location, exits: ExitStack) -> Engine:
        if self.job.engine.type == "spark":
            from pca_ops.engines.spark import open_engine

            return open_engine(self.job, source, self.connections, exits)
        return LocalEngine(self.job, source, self.connections, exits)

    def _process(self, engine: Engine, stored: Projection | None) -> None:
        job, sink = self.job, engine.sink
        reused = None if job.refits else stored
        if sink and job.target:
            sink.check(None)
            self.result.target = job.target.public()
        if job.summarizes:
            self._summaries.check(job.partition)
        if not engine.schema:
            return self._no_rows(engine, stored)

        columns = Columns(engine.schema, engine.source_name)
        if reused:
            check_features(job, reused, columns)
        options = job.model_copy(update={"weight": reused.options["weight"]}) if reused else job
        selection = columns.select(options, reused, job.keys, job.partition, weighted=job.summarizes or not reused)
        if sink and not (selection.is_list and job.emit == "reconstruction"):
            width = reused.n_components if reused else Fitter(job, [], None, False, stored).wanted
            sink.check(Layout.of(job, selection, None, width if isinstance(width, int) else None))
        rows = engine.rows(selection, many_passes=job.summarizes or not reused)
        if rows.is_empty():
            return self._no_rows(engine, stored)

        try:
            summary = self._summarize(rows, options) if job.summarizes else None
            if summary and not reused:
                self._summaries.put(job.partition, job.as_of, summary)
            if job.mode != "summarize":
                model = self._adopt(reused, fitted=False) if reused else self._commit(rows, sink, stored)
                if sink:
                    self._transform(rows, sink, model)
            if summary and reused:  # Only now, so that rows which the drift gate refuses stay out of later fits.
                self._summaries.put(job.partition, job.as_of, summary)
        except DataError:
            self._refuse_all_dropped(rows)
            raise
        finally:
            self.result.rows_read, self.result.rows_dropped = rows.tally.read, rows.tally.dropped
        return None

    def _no_rows(self, engine: Engine, stored: Projection | None) -> None:
        if self.job.on_empty == "fail":
            raise DataError(f"There are no rows in {engine.source_name}, and on_empty='fail'.")
        self.result.skipped = self.job.on_empty == "skip"
        log.warning("There are no rows in %s (on_empty=%r).", engine.source_name, self.job.on_empty)
        if self.job.on_empty == "clear":
            if engine.sink:
                restored = stored and self.job.emit == "reconstruction" and (stored.list_column or stored.features[0])
                engine.sink.clear({restored} if restored else SCORE_COLUMNS)
            if self.job.summarizes:
                self._summaries.delete(self.job.partition)

    def _refuse_all_dropped(self, rows: SourceRows) -> None:
        if rows.tally.read and rows.tally.read == rows.tally.dropped:
            raise DataError(
                f"All {rows.tally.read:,} rows have a NULL or NaN among {listed(rows.selection.feature_columns)}, so "
                "missing='drop' leaves none. Run with missing='error' to see which columns."
            )

    def _summarize(self, rows: SourceRows, options: Job) -> StoredSummary:
        read = rows.selection
        summary = Fitter(options, read.features, read.list_column, read.float32).summarize_exactly(rows)
        self.connections.control.check()
        self.result.n_features = read.width
        return StoredSummary(summary, read.features, read.list_column, read.float32, options.weight)

    def _fit(self, rows: SourceRows | None, previous: Projection | None) -> Projection:
        if self.job.window or not rows:
            model = fit_window(self.job, self._summaries, rows.selection if rows else None, previous)
        else:
            selection = rows.selection
            fitter = Fitter(self.job, selection.features, selection.list_column, selection.float32, previous)
            model = fitter.fit(rows)
            if self.job.monitor:
                model = calibrate(model, fitter, rows)
        log_findings(model)
        return model

    def _commit(self, rows: SourceRows | None, sink: Sink | None, previous: Projection | None) -> Projection:
        """Fit, and store the fit unless the version in force already is it."""
        job = self.job
        fitted = self._fit(rows, previous)
        if rows and sink:
            sink.check(Layout.of(job, rows.selection, rows.key_schema(), fitted.n_components))

        def finish(current: Projection | None) -> Projection:
            self.connections.control.check()
            if current and not job.refits:  # Another first run was faster.
                return current
            if current and job.as_of in (None, current.as_of) and current.same_fit(fitted):
                if not current.alignment or current.alignment["method"] == job.align:
                    return current
                current = self._store.load(current.alignment["previous_version"])
            model = align(fitted, current, job.align) if current else fitted
            return replace(model, sample_scores=_sample_scores(rows, model))

        model, created = self._store.commit(finish, job.as_of)
        self._store.complete(model)
        if not created and not job.refits:
            check_options(job, model)
            if rows:
                self._check_same_features(rows, model)
        if job.refits and model.alignment:
            self.result.alignment = model.alignment
            _log_alignment(model)
        return self._adopt(model, fitted=created or job.refits)

    def _check_same_features(self, rows: SourceRows, model: Projection) -> None:
        if model.features != rows.selection.features:
            raise DataError(
                f"The model has the features {listed(model.features)}, and this run read "
                f"{listed(rows.selection.features)}. Run it again with mode='transform'."
            )

    def _adopt(self, model: Projection, fitted: bool) -> Projection:
        self.model, self.sample_scores, result = model, model.sample_scores, self.result
        result.model_version, result.fitted, result.solver = model.version, fitted, model.solver
        result.n_features, result.n_components = len(model.features), model.n_components
        result.explained_variance = model.explained_variance.tolist()
        result.explained_variance_ratio = model.explained_variance_ratio.tolist()
        result.singular_values = model.singular_values.tolist()
        result.total_variance, result.reconstruction_error = model.total_variance, model.reconstruction_error
        result.window = model.window
        result.variance, result.loadings = (self._side_table(kind, model) for kind in ("variance", "loadings"))
        return model

    def _side_table(self, kind: str, model: Projection) -> str | dict[str, object]:
        target = self.job.target
        if self.job.transforms and target and target.table and target.in_database:
            return target.public(table=str(TableName.parse(target.table).with_suffix(kind)))
        return self._store.shelf.table_location(kind, model.version or 0)

    def _transform(self, rows: SourceRows, sink: Sink, model: Projection) -> None:
        job = self.job
        self.layout = Layout.of(job, rows.selection, rows.key_schema(), model.n_components)
        scorer = Scorer.of(job, model, self.layout)
        with rows.stage(scorer, sink) as staged:
            self._refuse_all_dropped(rows)
            self.sample_scores = _sample_scores(rows, model)
            if job.monitor and scorer.limits and staged.outliers:
                self.result.drift = drift = staged.outliers.drift(scorer.limits, job.monitor)
                if drift["drifted"]:
                    message = (
                        f"Drift: {drift['fraction']:.1%} of the rows are outliers, above max_fraction="
                        f"{job.monitor.max_fraction:g}; most of all in {listed(drift['top_features'])}."
                    )
                    if job.monitor.on_drift == "fail":
                        raise DriftError(f"{message} No rows were published. Mend the data, or refit.", self.result)
                    log.warning("%s", message)
            staged.publish()
        self.result.rows_written = rows.tally.read - rows.tally.dropped


def _sample_scores(rows: SourceRows | None, model: Projection) -> Array:
    if not rows or not rows.tally.sample:
        return np.empty((0, 2))
    values = rows.tally.sample.values
    return model.scores(np.where(np.isnan(values), model.feature_mean, values))[:, :2]


def _log_alignment(model: Projection) -> None:
    found = model.alignment or {}
    version = found["previous_version"]
    if found["features_added"] or found["features_removed"] or found["previous_n_components"] != model.n_components:
        log.warning(
            "Since version %d, %d features were added and %d removed, and the width went from %d to %d. "
            "Only what the two share is aligned.",
            *(version, found["features_added"], found["features_removed"]),
            *(found["previous_n_components"], model.n_components),
        )
    if found["changed"]:
        log.warning(
            "No longer what they meant in version %d (similarity under %g): %s. Retrain what consumes them.",
            *(version, SAME_MEANING, listed(found["changed"])),
        )
