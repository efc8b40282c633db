"""Fitting a run's rows, and committing the fit as a version."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_ops.engines.base import SourceRows
from pca_ops.errors import DataError, listed
from pca_ops.fitting.calibrate import fit_and_calibrate
from pca_ops.fitting.drift import with_gap_shares
from pca_ops.fitting.findings import log_alignment, log_findings
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.align import align_with_groups, same_fit_with_groups
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit, Version
from pca_ops.pipeline.agreement import check_options
from pca_ops.pipeline.groups import fit_groups_on_rows
from pca_ops.pipeline.plan import Plan
from pca_ops.spec.job import Job
from pca_ops.store.versions import ModelStore


@dataclass(frozen=True)
class Choice:
    """The version that a run goes on with."""

    version: Version
    fitted: bool  # by this run, or by an earlier try of it


def fit_rows(plan: Plan, rows: SourceRows) -> Fit:
    """A fit on the run's own rows."""
    read = rows.selection
    fitter = Fitter(plan.job, read.schema, read.float32, plan.previous).learn_levels(rows)
    prepared = fitter.prepared(rows)
    model: Projection
    if read.schema.groups:
        model = fit_groups_on_rows(fitter, rows)
    elif plan.job.monitor:
        model = fit_and_calibrate(fitter, prepared)
    else:
        model = fitter.fit(prepared)
    return Fit(with_gap_shares(model, [rows.tally.gaps(read.schema)]))


def commit(job: Job, store: ModelStore, fit: Fit, rows: SourceRows | None) -> Choice:
    """Store the fit as the next version, unless an earlier try stored it or another first run was faster."""
    log_findings(fit.projection)
    version, is_new = store.commit(partial(_to_store, job, store, fit, rows), job.as_of)
    store.complete(version)
    if not is_new and not job.refits:
        check_options(job, version, [])
        if version.projection.schema != fit.projection.schema:
            raise DataError(
                f"The model has the features {listed(version.projection.features)}, and this run read "
                f"{listed(fit.projection.features)}. Run it again with mode='transform'."
            )
        return Choice(version, fitted=False)
    if version.alignment:
        log_alignment(version.alignment, version.projection.n_components)
    return Choice(version, fitted=True)


def sample_scores(model: Projection, rows: SourceRows | None) -> Array:
    """The first two scores of the rows that were sampled for the report."""
    if not rows or not rows.tally.sample:
        return np.empty((0, 2))
    return model.scores(rows.tally.sample.as_block())[:, :2]


def _to_store(job: Job, store: ModelStore, fit: Fit, rows: SourceRows | None, in_force: Version | None) -> Fit:
    """The fit, aligned with its predecessor; or the stored version that makes it needless."""
    if in_force and not job.refits:
        return in_force
    predecessor = in_force
    if repeated := _repeated(job, store, fit, in_force):
        if not repeated.alignment or repeated.alignment["method"] == job.align:
            return repeated
        predecessor = store.predecessor(repeated) or repeated
    if predecessor:
        fit = align_with_groups(fit, predecessor, job.align)
    return replace(fit, sample_scores=sample_scores(fit.projection, rows))


def _repeated(job: Job, store: ModelStore, fit: Fit, in_force: Version | None) -> Version | None:
    """The version of the run's date that already holds this fit."""
    # Later partitions may have refitted since, on the same date or with none given.
    for version in filter(None, [in_force, store.last_on_window(fit, job.as_of)]):
        same_run = job.as_of in (None, version.as_of) and version.window == fit.window
        if same_run and same_fit_with_groups(version.projection, fit.projection):
            return version
    return None
