"""A fit on the stored summaries of the newest partitions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from pca_ops.control import log
from pca_ops.core.fit import Fitter
from pca_ops.core.monitor import calibrate_on_summaries
from pca_ops.core.projection import Projection
from pca_ops.core.summary import Summary
from pca_ops.data.selection import Columns
from pca_ops.errors import ModelError, listed
from pca_ops.spec.job import Job
from pca_ops.store.summaries import SummaryStore


def fit_window(job: Job, size: int, summaries: SummaryStore, previous: Projection | None) -> Projection:
    entries = summaries.newest(size, job.as_of)
    if not entries:
        until = f" dated up to {job.as_of:%Y-%m-%d %H:%M}" if job.as_of else ""
        raise ModelError(f"{job.model} has no summary{until} to fit on. Store some with mode='summarize'.")
    newest = summaries.load(entries[-1])
    features = newest.features
    if job.features and not newest.list_column and not job.source:
        schema = pa.schema([(name, pa.float64()) for name in features])
        exclude = [name for name in job.exclude if name in features or "*" in name]
        features = Columns(schema, "the stored summaries").match(job.model_copy(update={"exclude": exclude}), [])

    def partitions() -> Iterator[Summary]:
        for entry in entries:
            stored = summaries.load(entry)
            position = {name: index for index, name in enumerate(stored.features)}
            absent = [name for name in features if name not in position]
            if absent or stored.weight != (job.weight or newest.weight):
                problem = f"lacks {listed(absent)}" if absent else f"was made with weight={stored.weight!r}"
                raise ModelError(f"The summary of {entry.label} {problem}. Rerun that partition with mode='summarize'.")
            yield stored.summary.select([position[name] for name in features])

    options = job.model_copy(update={"weight": newest.weight})
    fitter = Fitter(options, features, newest.list_column, newest.float32, previous)
    model = fitter.fit_summary(reduce(Summary.merge, partitions()))
    if job.monitor:
        model = calibrate_on_summaries(model, fitter, partitions(), len(entries))
    if short := len(entries) < size:
        log.warning("The window is short: %d of %d partitions have a summary.", len(entries), size)
    return replace(model, window={"size": size, "short": short, "partitions": [entry.label for entry in entries]})
