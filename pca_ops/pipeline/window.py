"""A fit on the stored summaries of the newest partitions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from pca_ops.control import log
from pca_ops.data.selection import Columns, Selection
from pca_ops.errors import ModelError, listed
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.monitor import calibrate_on_summaries
from pca_ops.linalg.summary import Summary
from pca_ops.model.projection import Projection
from pca_ops.spec.job import Job
from pca_ops.store.format import StoredSummary
from pca_ops.store.summaries import SummaryStore


def fit_window(job: Job, summaries: SummaryStore, read: Selection | None, previous: Projection | None) -> Projection:
    """Fit on the features that this run has `read`; without a source, on those of the newest summary."""
    size = job.window or 1
    entries = summaries.newest(size, job.as_of, job.partition)
    if not entries:
        until = f" dated up to {job.as_of:%Y-%m-%d %H:%M}" if job.as_of else ""
        raise ModelError(f"{job.model} has no summary{until} to fit on. Store some with mode='summarize'.")
    newest = summaries.load(entries[-1])
    features, list_column = (read.features, read.list_column) if read else (_chosen(job, newest), newest.list_column)

    def partitions() -> Iterator[Summary]:
        for entry in entries:
            stored = summaries.load(entry)
            if problem := _misfit(stored, features, job.weight or newest.weight):
                raise ModelError(f"The summary of {entry.label} {problem}. Rerun that partition with mode='summarize'.")
            position = {name: index for index, name in enumerate(stored.features)}
            yield stored.summary.select([position[name] for name in features])

    options = job.model_copy(update={"weight": newest.weight})
    fitter = Fitter(options, features, list_column, newest.float32, previous)
    model = fitter.fit_summary(reduce(Summary.merge, partitions()))
    if job.monitor:
        model = calibrate_on_summaries(model, fitter, partitions(), len(entries))
    if short := len(entries) < size:
        log.warning("The window is short: %d of %d partitions have a summary.", len(entries), size)
    return replace(model, window={"size": size, "short": short, "partitions": [entry.label for entry in entries]})


def _chosen(job: Job, newest: StoredSummary) -> list[str]:
    if newest.list_column:
        return newest.features
    columns = Columns(pa.schema([(name, pa.float64()) for name in newest.features]), "the stored summaries")
    # A name in `exclude` may have been left out of the summaries already.
    changes = {"features": job.features or newest.features, "exclude": columns.among(job.exclude)}
    return columns.match(job.model_copy(update=changes), [])


def _misfit(stored: StoredSummary, features: list[str], weight: str | None) -> str | None:
    if stored.list_column and len(stored.features) != len(features):
        return f"holds lists of {len(stored.features)} values, and this fit has {len(features)}"
    held = set(stored.features)
    if absent := [name for name in features if name not in held]:
        return f"lacks {listed(absent)}"
    return None if stored.weight == weight else f"was made with weight={stored.weight!r}"
