"""One run: its plan, its source and its target. `stages` takes it from there."""

from __future__ import annotations

import time
from contextlib import ExitStack, closing

from pca_ops.connectors.connections import Connections
from pca_ops.control import log
from pca_ops.data.columns import Columns
from pca_ops.data.spool import Spool
from pca_ops.engines.base import Engine, SourceRows
from pca_ops.engines.local import LocalEngine
from pca_ops.errors import DataError, DriftError
from pca_ops.pipeline.agreement import check_options
from pca_ops.pipeline.fit import commit
from pca_ops.pipeline.gate import ACCEPTING
from pca_ops.pipeline.history import version_before
from pca_ops.pipeline.outcome import Outcome
from pca_ops.pipeline.partitions import SplitTarget, partitions_of, taking_many
from pca_ops.pipeline.plan import Plan, make_plan
from pca_ops.pipeline.publish import (
    check_before_reading,
    refuse_all_dropped,
    without_rows,
)
from pca_ops.pipeline.stages import Stages
from pca_ops.pipeline.window import fit_window
from pca_ops.spec.job import Job
from pca_ops.spec.locations import SourceLocation
from pca_ops.spec.partition import Partition
from pca_ops.store.versions import ModelStore

_MOST_SEARCHED = 50  # versions, for one that fits a job's options


def run_job(job: Job, connections: Connections) -> Outcome:
    """Run a job, with its secrets kept out of any error. A DriftError holds the outcome of the run that it stopped."""
    began, control = time.perf_counter(), connections.control
    for place in (*job.locations, job.engine):
        control.hide(*place.secrets())
    outcome = control.supervise(lambda: _run(job, connections))
    outcome = outcome.with_figures(seconds=round(time.perf_counter() - began, 3))
    if outcome.verdict and outcome.verdict.refused:
        raise DriftError(f"{outcome.verdict.message} Nothing was published or stored. {ACCEPTING}", outcome)
    return outcome


def _run(job: Job, connections: Connections) -> Outcome:
    job = job.model_copy(update={role: connections.identified(getattr(job, role)) for role in ("source", "target")})
    store = ModelStore.open(job.model, connections, must_exist=job.mode == "transform")
    job, in_force = version_before(job, store)
    plan = make_plan(job, in_force)
    if plan.reused:
        check_options(job, plan.reused, store.live(_MOST_SEARCHED))
        store.complete(plan.reused)  # Now, since an open source would lock a SQLite file that holds both.
    if job.source is None:
        fit = fit_window(plan, store.summaries, None)
        connections.control.check()
        return Outcome.of(job).with_version(commit(job, store, fit, None), store, None)
    with ExitStack() as exits:
        engine = _open_engine(job, job.source, connections, exits)
        entries = store.summaries.entries_for([job.partition], job.as_of) if job.summarizes and job.partition else []
        if not (rows := _open_rows(plan, engine, store)):
            return _without_rows(plan, engine, store).with_table_versions(engine)
        target = SplitTarget(engine.target, job, rows) if engine.target and job.split_by else engine.target
        if job.summarizes and job.split_by:
            entries = store.summaries.entries_for(partitions_of(rows), job.as_of)
            plan = _up_to(entries[-1].partition, plan, store)
        spool = exits.enter_context(closing(Spool(0)))
        try:
            stages = Stages(plan, store, rows, target, connections.control, spool)
            return stages.run(entries).with_table_versions(engine)
        except DataError:
            refuse_all_dropped(rows)
            raise


def _up_to(newest: Partition, plan: Plan, store: ModelStore) -> Plan:
    """A refit on many partitions stands among the versions where a run of the newest would."""
    if not plan.job.refits:
        return plan
    alone, in_force = version_before(plan.job.model_copy(update={"partition": newest}), store)
    return make_plan(plan.job.dated(alone.as_of), in_force)


def _open_engine(job: Job, source: SourceLocation, connections: Connections, exits: ExitStack) -> Engine:
    if job.engine.type == "spark":
        from pca_ops.engines.spark import open_engine

        return open_engine(job, source, connections, exits)
    return LocalEngine(job, source, connections, exits)


def _open_rows(plan: Plan, engine: Engine, store: ModelStore) -> SourceRows | None:
    """None where the source is empty."""
    if not engine.schema:
        return None
    selection = plan.select(Columns(engine.schema, engine.source_name))
    if engine.target and plan.job.split_by:  # What the target may hold depends on the source's partitions.
        taking_many(engine.target, plan.job)
    elif engine.target:
        check_before_reading(plan, engine.target, selection, store)
    rows = engine.rows(selection, many_passes=plan.reads_again)
    return None if rows.is_empty() else rows


def _without_rows(plan: Plan, engine: Engine, store: ModelStore) -> Outcome:
    job = plan.job
    if job.on_empty == "fail":
        raise DataError(f"There are no rows in {engine.source_name}, and on_empty='fail'.")
    log.warning("There are no rows in %s (on_empty=%r).", engine.source_name, job.on_empty)
    if job.on_empty == "skip":
        return Outcome.of(job).with_figures(skipped=True)
    if engine.target:
        engine.target.clear(without_rows(plan))
    if job.summarizes:
        store.summaries.delete(job.partition)
    return Outcome.of(job)
