"""Summaries of partitions, and a fit on the newest of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce

import pyarrow as pa

from pca_ops.control import log
from pca_ops.data.selection import Columns
from pca_ops.engines.base import SourceRows
from pca_ops.errors import ModelError, listed
from pca_ops.fitting.calibrate import calibrate_on_summaries
from pca_ops.fitting.drift import Gaps, with_gap_shares
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.tails import Tails, sample_size
from pca_ops.linalg.summary import Summary
from pca_ops.model.features import FeatureSchema
from pca_ops.model.version import Fit
from pca_ops.pipeline.plan import Plan
from pca_ops.spec.job import Job
from pca_ops.store.format import PartitionSummary
from pca_ops.store.summaries import SummaryEntry, SummaryStore


@dataclass(frozen=True)
class OwnSummary:
    """The summary of the run's partition, which is stored only once the run is known to go through."""

    entry: SummaryEntry
    content: PartitionSummary


def summarize(job: Job, rows: SourceRows, entry: SummaryEntry) -> OwnSummary:
    """The summary of a run's rows."""
    read = rows.selection
    summary, sample = Fitter(job, read.features, read.float32).summarize_exactly(rows, sample_size(read.width))
    gaps, tails = rows.tally.gaps(read.features), Tails.of(sample.values)
    return OwnSummary(entry, PartitionSummary(summary, read.features, read.float32, job.weight, gaps, tails))


def fit_window(plan: Plan, summaries: SummaryStore, own: OwnSummary | None) -> Fit:
    """Fit on the features of the run's own summary; without a source, on those of the newest."""
    job, size = plan.job, plan.job.window or 1
    entries = _up_to(own.entry, summaries.entries()) if own else _up_to_date(job, summaries.entries())
    entries = entries[-size:]
    if not entries:
        until = f" dated up to {job.as_of:%Y-%m-%d %H:%M}" if job.as_of else ""
        raise ModelError(f"{job.model} has no summary{until} to fit on. Store some with mode='summarize'.")
    newest = own.content if own else summaries.load(entries[-1])
    schema = newest.schema if own else _chosen_features(job, newest.schema)
    gaps: dict[str, Gaps | None] = {}

    def partitions() -> Iterator[tuple[Summary, Tails | None]]:
        """Read as they are merged, since together they may not fit in memory."""
        for entry in entries:
            stored = newest if entry is entries[-1] else summaries.load(entry)
            if problem := _misfit(stored, schema, job.weight or newest.weight):
                raise ModelError(f"The summary of {entry.name} {problem}. Rerun that partition with mode='summarize'.")
            gaps[entry.name] = stored.gaps
            yield stored.summary.select(stored.schema.positions(schema.names)), stored.tails

    fitter = Fitter(job.model_copy(update={"weight": newest.weight}), schema, newest.float32, plan.previous)
    model = fitter.fit_summary(reduce(Summary.merge, (summary for summary, _ in partitions())))
    if job.monitor:
        model = calibrate_on_summaries(model, fitter, partitions(), len(entries))
    if short := len(entries) < size:
        log.warning("The window is short: %d of %d partitions have a summary.", len(entries), size)
    window = {"size": size, "short": short, "partitions": [entry.name for entry in entries]}
    return Fit(with_gap_shares(model, list(filter(None, gaps.values()))), window)


def _up_to(own: SummaryEntry, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """The run's partition and those before it, so that a rerun fits on the same ones whatever has run since."""
    others = (entry for entry in entries if entry.partition.label != own.partition.label)
    return [*(entry for entry in others if entry.position < own.position), own]


def _up_to_date(job: Job, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """For a fit with no source. A `partition` with a time, such as a day, takes in its own hours or shards."""
    if not job.partition.time:
        return [entry for entry in entries if entry.time <= (job.as_of or datetime.now(UTC))]
    return [
        entry for entry in entries if (entry.partition.only(job.partition).time or entry.time) <= job.partition.time
    ]


def _chosen_features(job: Job, held: FeatureSchema) -> FeatureSchema:
    if held.lists:
        return held
    columns = Columns(pa.schema([(name, pa.float64()) for name in held.columns]), "the stored summaries")
    # A name in `exclude` may have been left out of the summaries already.
    changes = {"features": job.features or held.columns, "exclude": columns.among(job.exclude)}
    return FeatureSchema.of_numbers(columns.match(job.model_copy(update=changes), []))


def _misfit(stored: PartitionSummary, schema: FeatureSchema, weight: str | None) -> str | None:
    lengths = {part.column: part.length for part in stored.schema.lists}
    for part in schema.lists:
        if lengths.get(part.column, part.length) != part.length:
            return f"holds lists of {lengths[part.column]} values, and this fit has {part.length}"
    if absent := stored.schema.lacking(schema):
        return f"lacks {listed(absent)}"
    if stored.weight != weight:
        return f"was made with weight={stored.weight!r}"
    return None
