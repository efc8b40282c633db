"""Summaries of partitions, and a fit on the newest of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from pca_ops.control import log
from pca_ops.data.columns import Columns
from pca_ops.data.spool import Spool
from pca_ops.engines.base import SourceRows
from pca_ops.engines.split import SplitRows
from pca_ops.errors import DataError, ModelError, listed
from pca_ops.fitting.calibrate import calibrate_on_summaries
from pca_ops.fitting.drift import Gaps, with_gap_shares
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.stored import PartitionGroups, StoredGroups
from pca_ops.fitting.preparation import LevelCounts, prepare_step
from pca_ops.fitting.routes import summarize_exactly
from pca_ops.fitting.tails import Tails, sample_size
from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Summary
from pca_ops.model.encode import Encode
from pca_ops.model.features import FeatureSchema, positions
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit
from pca_ops.pipeline.groups import fit_groups, grouping_read
from pca_ops.pipeline.plan import Plan
from pca_ops.pipeline.publish import refuse_all_dropped
from pca_ops.spec.job import Job
from pca_ops.spec.model_options import GroupBy
from pca_ops.store.format import PartitionSummary, decode_summary, encode_summary
from pca_ops.store.summaries import SummaryEntry, SummaryStore

_MOST_LEVELS = 2000  # in one summary


@dataclass(frozen=True)
class OwnSummaries:
    """The summaries of the run's partitions, which are stored only once the run is known to go through."""

    entries: list[SummaryEntry]  # oldest first
    contents: dict[str, Callable[[], PartitionSummary]]  # by key

    def put_in(self, summaries: SummaryStore) -> None:
        summaries.put((entry, self.contents[entry.key]()) for entry in self.entries)


def summarize(job: Job, rows: SourceRows, entries: list[SummaryEntry], spool: Spool) -> OwnSummaries:
    """The summary of each of a run's partitions. Where there are many, they wait in the spool."""
    if not isinstance(rows, SplitRows):
        content = _summary(job, rows)
        return OwnSummaries(entries, {entries[0].key: lambda: content})
    contents: dict[str, Callable[[], PartitionSummary]] = {}
    for entry in entries:
        with rows.of(entry.partition) as own, _naming(entry, own):
            encoded = np.frombuffer(encode_summary(_summary(job, own)), np.uint8)
        contents[entry.key] = partial(_fetched, spool.keep_array(encoded), entry)
    return OwnSummaries(entries, contents)


def _fetched(fetch: Callable[[], Array], entry: SummaryEntry) -> PartitionSummary:
    return decode_summary(fetch().tobytes(), f"The summary of {entry.name}")


@contextmanager
def _naming(entry: SummaryEntry, rows: SourceRows) -> Iterator[None]:
    """Says which of many partitions an error is in."""
    try:
        try:
            yield
        finally:
            refuse_all_dropped(rows)
    except DataError as error:
        raise DataError(f"In the partition {entry.name}: {error}") from None


def _summary(job: Job, rows: SourceRows) -> PartitionSummary:
    read = rows.selection
    fitter = Fitter(job, read.schema, read.float32).learn_levels(rows, pools=False)
    if fitter.encode and len(fitter.encode.names) > _MOST_LEVELS:
        raise DataError(
            f"The categories have {len(fitter.encode.names):,} levels. A window cannot be exact unless each summary "
            f"keeps them all, and the limit is {_MOST_LEVELS:,}. Group the rare levels in the source, or fit on rows."
        )
    summary, sample = summarize_exactly(fitter.prepared(rows), fitter.problem, sample_size(fitter.problem.width))
    gaps, tails = rows.tally.gaps(read.schema), Tails.of(sample.values)
    content = PartitionSummary(summary, read.schema, read.float32, job.weight, gaps, tails, job.prepare, fitter.encode)
    if read.schema.groups:
        content = replace(content, groups=PartitionGroups.of(fitter, grouping_read(rows), fitter.prepared(rows)))
    return content


def fit_window(plan: Plan, summaries: SummaryStore, own: OwnSummaries | None) -> Fit:
    """Fit on the features of the run's newest summary; without a source, on those of the newest."""
    job, size = plan.job, plan.job.window or 1
    entries = _up_to(own.entries, summaries.entries()) if own else _up_to_date(job, summaries.entries())
    entries = entries[-size:]
    if not entries:
        until = f" dated up to {job.as_of:%Y-%m-%d %H:%M}" if job.as_of else ""
        raise ModelError(f"{job.model} has no summary{until} to fit on. Store some with mode='summarize'.")

    def load(entry: SummaryEntry) -> PartitionSummary:
        return own.contents[entry.key]() if own and entry.key in own.contents else summaries.load(entry)

    newest = load(entries[-1])
    taken_over: dict[str, object] = {
        "weight": job.weight or newest.weight,
        "prepare": job.prepare if own else newest.prepare | job.prepare,
    }
    if newest.schema.groups and not job.group_by:
        taken_over["group_by"] = GroupBy.parse({"columns": newest.schema.groups})
    options = job.model_copy(update=taken_over)
    schema = newest.schema if own else _chosen_features(options, newest.schema)
    gaps: dict[str, Gaps | None] = {}

    def checked() -> Iterator[PartitionSummary]:
        """Read anew for each use, since together they may not fit in memory."""
        for entry in entries:
            stored = newest if entry is entries[-1] else load(entry)
            if problem := _misfit(stored, schema, options):
                raise ModelError(f"The summary of {entry.name} {problem}. Rerun that partition with mode='summarize'.")
            gaps[entry.name] = stored.gaps
            yield stored

    encode = _levels_of_all(checked(), schema, options) if schema.categories else None
    fitter = Fitter(options, schema, newest.float32, plan.previous, encode)

    def partitions() -> Iterator[tuple[Summary, Tails | None]]:
        for stored in checked():
            yield stored.summary.regrouped(_destinations(stored, schema, encode), fitter.problem.width), stored.tails

    def groups() -> Iterator[PartitionGroups]:
        for stored in checked():
            assert stored.groups, "a summary without them does not fit"
            yield stored.groups.regrouped(_destinations(stored, schema, encode), fitter.problem.width)

    def fit_all_rows(fitter: Fitter) -> Projection:
        model = fitter.fit_summary(reduce(Summary.merge, (summary for summary, _ in partitions())))
        return calibrate_on_summaries(model, fitter, partitions(), len(entries)) if job.monitor else model

    model: Projection
    if newest.groups:
        source = StoredGroups(groups, len(entries), fitter.problem.width, fit_all_rows)
        model = fit_groups(fitter, newest.groups.grouping, source)
    else:
        model = fit_all_rows(fitter)
    if short := len(entries) < size:
        log.warning("The window is short: %d of %d partitions have a summary.", len(entries), size)
    window = {"size": size, "short": short, "partitions": [entry.name for entry in entries]}
    return Fit(with_gap_shares(model, list(filter(None, gaps.values()))), window)


def _up_to(own: list[SummaryEntry], entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """The run's partitions and those before its newest, so that a rerun fits on the same whatever has run since."""
    labels = {entry.partition.label for entry in own}
    earlier = [entry for entry in entries if entry.partition.label not in labels and entry.position < own[-1].position]
    return sorted([*earlier, *own], key=lambda entry: entry.position)


def _up_to_date(job: Job, entries: list[SummaryEntry]) -> list[SummaryEntry]:
    """For a fit with no source. A `partition` with a time, such as a day, takes in its own hours or shards."""
    if not job.partition.time:
        return [entry for entry in entries if entry.time <= (job.as_of or datetime.now(UTC))]
    return [
        entry for entry in entries if (entry.partition.only(job.partition).time or entry.time) <= job.partition.time
    ]


def _chosen_features(job: Job, held: FeatureSchema) -> FeatureSchema:
    """Those of a summary's features that the job names, or all."""
    kinds = dict.fromkeys(held.all_columns, pa.float64()) | {part.column: pa.list_(pa.float64()) for part in held.lists}
    columns = Columns(pa.schema(kinds | dict.fromkeys(held.groups, pa.string())), "the stored summaries")
    named = columns.among(job.features) if job.features else held.all_columns
    changes = {
        "features": job.features or held.columns,
        "categorical": job.categorical or [column for column in held.categories if column in named],
        "exclude": columns.among(job.exclude),  # A name in it may have been left out of the summaries already.
    }
    chosen = columns.features(job.model_copy(update=changes), [])
    for part in held.lists:
        chosen = chosen.with_length(part.column, part.length or 0)
    return chosen


def _misfit(stored: PartitionSummary, schema: FeatureSchema, options: Job) -> str | None:
    lengths = {part.column: part.length for part in stored.schema.lists}
    for part in schema.lists:
        if lengths.get(part.column, part.length) != part.length:
            return f"holds lists of {lengths[part.column]} values, and this fit has {part.length}"
    if schema.groups and stored.schema.groups != schema.groups:
        return f"was not made with group_by={list(schema.groups)}"
    if absent := stored.schema.lacking(schema):
        return f"lacks {listed(absent)}"
    if stored.weight != options.weight:
        return f"was made with weight={stored.weight!r}"
    if prepare_step(stored.prepare, schema) != prepare_step(options.prepare, schema):
        return "was made with other rules in 'prepare'"
    return None


def _levels_of_all(partitions: Iterator[PartitionSummary], schema: FeatureSchema, options: Job) -> Encode:
    counts = (
        LevelCounts.of_summary(stored.encode, stored.summary.rows, schema.categories)
        for stored in partitions
        if stored.encode
    )
    return reduce(LevelCounts.merge, counts).with_one_spelling_of_booleans().encode_step(options.prepare)


def _destinations(stored: PartitionSummary, schema: FeatureSchema, encode: Encode | None) -> Array:
    """The window's feature for each of a summary's, or -1. The levels that the window pools share one."""
    found = [np.array(positions(schema.names, stored.schema.names), int)]
    own = zip(stored.encode.columns, stored.encode.levels, strict=True) if stored.encode else ()
    for column, levels in own:
        if encode and column in encode.columns:
            index = encode.columns.index(column)
            found.append(schema.width + sum(encode.sizes[:index]) + encode.codes_of(index, levels))
        else:
            found.append(np.full(len(levels), -1))
    return np.concatenate(found)
