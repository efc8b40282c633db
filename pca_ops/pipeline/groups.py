"""What `group_by` adds to a run: the fit of the groups, and what the result and the log say of them."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from pca_ops.control import log
from pca_ops.data.budget import Budget
from pca_ops.data.groups import Unmodelled, grouping_of, no_model_for
from pca_ops.engines.base import SourceRows
from pca_ops.engines.threads import in_order
from pca_ops.errors import DataError, listed
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.fitter import GroupFitter, GroupSource
from pca_ops.fitting.groups.rows import RowGroups
from pca_ops.linalg.rows import read_through
from pca_ops.model.grouping import MOST_NAMED, Grouping, in_label_order
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection
from pca_ops.spec.job import Job


def fit_groups(fitter: Fitter, grouping: Grouping, source: GroupSource) -> GroupedProjection:
    """A model for each group, solved on the job's threads."""
    threads = Budget.of(fitter.options).threads
    return GroupFitter(fitter, grouping, source, partial(in_order, workers=threads, threads=threads)).fit()


def fit_groups_on_rows(fitter: Fitter, rows: SourceRows) -> GroupedProjection:
    """The same, on a run's own rows."""
    read = rows.selection
    every_row_counts = not read.weight and "drop" not in read.gap_rules
    with rows.only_groups() if every_row_counts else nullcontext() as only_groups:
        return fit_groups(fitter, grouping_read(rows), RowGroups(fitter, fitter.prepared(rows), only_groups))


def grouping_read(rows: SourceRows) -> Grouping:
    """The grouping of a run's rows."""
    if rows.key_schema() is None:
        read_through(rows)
    return grouping_of(rows.selection.schema.groups, rows.key_schema())


def otherwise_of(job: Job) -> str:
    """What becomes of a row whose group has no model."""
    return job.group_by.otherwise if job.group_by else "pooled"


def check_rows_have_models(job: Job, model: Projection) -> None:
    """Refuse, while nothing is stored yet, a fit whose own rows `otherwise` would then refuse."""
    if not isinstance(model, GroupedProjection):
        return
    left_out = list(chain.from_iterable(model.left_out.values()))
    # A window also holds groups that the run's own partition lacks.
    if left_out and otherwise_of(job) == "error" and not job.window:
        raise no_model_for(model, left_out)
    if not model.groups.labels and otherwise_of(job) != "pooled":
        raise no_model_for(model, left_out)


def refuse_all_unmodelled(rows: SourceRows, unmodelled: Unmodelled | None) -> None:
    """Raise where `otherwise="drop"` has left no row, which would empty the partition."""
    if unmodelled and unmodelled.dropped == rows.tally.read - rows.tally.dropped:
        raise DataError(f"None of the {unmodelled.rows:,} rows' groups has a model, so otherwise='drop' leaves none.")


def group_figures(model: GroupedProjection) -> dict[str, Any]:
    """What a result says of a version's groups. Its size does not depend on their number."""
    grouping, labels, explained = model.grouping, model.groups.labels, model.groups.explained
    spread = None
    if labels:
        spread = {"min": float(explained.min()), "median": float(np.median(explained)), "max": float(explained.max())}
    return {
        "columns": grouping.columns,
        "with_model": len(labels),
        "explained": spread,
        "worst": model.least_explained(MOST_NAMED),
        **{reason: {"count": len(own), "first": grouping.first_names(own)} for reason, own in model.left_out.items()},
    }


def unmodelled_figures(model: GroupedProjection, unmodelled: Unmodelled) -> dict[str, Any]:
    """What it says of the rows whose group has no model. Also says so in the log."""
    first = model.grouping.first_names(in_label_order(unmodelled.new))
    if unmodelled.rows:
        fate = "were dropped" if unmodelled.dropped else "took the pooled one"
        names = f" New since the fit: {listed(first)}." if first else ""
        log.warning("%s rows are in groups that have no model, and %s.%s", f"{unmodelled.rows:,}", fate, names)
    return {"new": {"count": len(unmodelled.new), "first": first}, "rows_without_model": unmodelled.rows}
