"""A run's dealings with its target: checking it, then scoring the rows into it or clearing it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from pca_ops.connectors.target import Replacement, Target
from pca_ops.data.group_output import GroupScorer
from pca_ops.data.groups import Unmodelled
from pca_ops.data.output import Findings, Layout, Scorer
from pca_ops.data.selection import Selection
from pca_ops.data.side_tables import SIDE_TABLES
from pca_ops.engines.base import SourceRows
from pca_ops.errors import DataError, OptionError, TargetError, listed
from pca_ops.fitting.drift import largest
from pca_ops.linalg.rows import Array, read_through
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection
from pca_ops.model.version import ModelStamp, Version
from pca_ops.pipeline.gate import Judge, Verdict
from pca_ops.pipeline.groups import check_rows_have_models, otherwise_of, refuse_all_unmodelled
from pca_ops.pipeline.plan import Plan
from pca_ops.store.versions import ModelStore


@dataclass(frozen=True)
class Publication:
    """How the scoring pass ended. Its rows are in the target unless the verdict refused them."""

    layout: Layout
    verdict: Verdict | None
    unseen: Array | None  # rows whose level the model never saw, by column of categories
    unmodelled: Unmodelled | None


def check_before_reading(plan: Plan, target: Target, selection: Selection, store: ModelStore) -> None:
    """Refuse at once what the names of the columns already rule out."""
    layout = Layout.of(plan.job, selection, None, plan.n_components)
    replacement = _replacement(plan, layout, plan.reused.stamp if plan.reused else None)
    target.check(replace(replacement, format_1_stamp=store.format_1_stamp))


def check_before_commit(plan: Plan, target: Target, rows: SourceRows, model: Projection, store: ModelStore) -> None:
    """Refuse a target that would not take this fit's rows, while nothing is stored yet."""
    check_rows_have_models(plan.job, model)
    layout = Layout.of(plan.job, rows.selection, rows.key_schema(), model.n_components)
    stamp = ModelStamp(plan.in_force.family if plan.in_force else store.family(), model.schema.digest)
    try:
        target.check(replace(_replacement(plan, layout, stamp), format_1_stamp=store.format_1_stamp))
    except TargetError:
        # Another first run may have stored its version and published its rows just now.
        if stamp.family or not (family := store.family()):
            raise
        target.check(_replacement(plan, layout, replace(stamp, family=family)))


def publish(plan: Plan, target: Target, rows: SourceRows, version: Version, judge: Judge | None) -> Publication:
    """Score the rows into a staging place, and replace the partition with them."""
    job, model = plan.job, version.projection
    if model.kernel and job.emit == "reconstruction":
        raise OptionError("Option emit='reconstruction' has no meaning with this model, which has a kernel.")
    if rows.key_schema() is None:
        read_through(rows)
    layout = Layout.of(job, rows.selection, rows.key_schema(), model.n_components)
    scorer = Scorer(version, layout, job.emit, job.output, judge.limits if judge else None)
    if isinstance(model, GroupedProjection):
        scorer = GroupScorer(**vars(scorer), model=model, otherwise=otherwise_of(job))
    side_tables = {kind: partial(make_rows, version) for kind, make_rows in SIDE_TABLES.items()}
    replacement = replace(_replacement(plan, layout, version.stamp), side_tables=side_tables)
    with rows.stage(scorer, target, replacement) as staged:
        refuse_all_dropped(rows)
        verdict, found = None, staged.findings or Findings(None, None)
        refuse_all_unmodelled(rows, found.unmodelled)
        if judge and found.outliers:
            # A run that fits has passed the gate already, before it stored its version.
            verdict = judge.verdict(rows, found.outliers, may_refuse=plan.is_gated and not plan.fits)
        if not (verdict and verdict.refused):
            staged.publish()
    return Publication(layout, verdict, found.unseen, found.unmodelled)


def without_rows(plan: Plan) -> Replacement:
    """What a run with an empty source would put in its partition's place."""
    output = plan.job.output
    score_columns = frozenset({output.vector_column, f"{output.prefix}1"})
    if plan.job.emit == "reconstruction" and plan.previous:
        score_columns = frozenset(plan.previous.schema.all_columns)
    return Replacement(plan.job.partition, score_columns=score_columns)


def refuse_all_dropped(rows: SourceRows) -> None:
    """Raise if the pass so far has left no row."""
    tally = rows.tally
    if tally.read and tally.read == tally.dropped:
        schema = rows.selection.schema
        columns = list(largest(schema.columns, tally.gaps(schema).by_column, schema.width))
        raise DataError(
            f"All {tally.read:,} rows have a NULL or NaN among {listed(columns)}, so missing='drop' leaves none."
        )


def _replacement(plan: Plan, layout: Layout, model: ModelStamp | None) -> Replacement:
    if model and plan.job.output.normalize:
        model = model.normalized()
    is_deliberate = plan.fits or isinstance(plan.job.model_version, int)
    return Replacement(plan.job.partition, layout, model, may_change_features=is_deliberate)
