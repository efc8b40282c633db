"""Removing the versions and summaries that no run from some date on needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from pca_ops.errors import ModelError
from pca_ops.model.version import Version
from pca_ops.store.summaries import SummaryEntry
from pca_ops.store.versions import Entry, ModelStore, in_force


@dataclass(frozen=True)
class Pruning:
    """What goes, and what is older than the cut but stays."""

    versions: list[Entry]
    kept_versions: dict[int, str]  # each with its reason
    summaries: list[SummaryEntry]
    kept_summaries: int  # for the windows that end on or after the cut


def plan_pruning(store: ModelStore, before: datetime) -> Pruning:
    """What `prune` would do. A cut in the future counts as now, so that today's runs keep their model."""
    cut = min(before, datetime.now(UTC))
    entries, summaries = store.entries(), [entry for entry in store.summaries.entries() if not entry.pruned]
    if not entries and not summaries:
        store.require(None)
    reasons = _reasons_to_keep(store, entries, cut)
    longest_window, in_later_windows = 0, set[str]()
    for version in _read(store, [entry for entry in entries if entry.as_of >= cut or entry.number in reasons]):
        longest_window = max(longest_window, version.options["window"] or 0)
        if version.as_of < cut:
            continue
        if version.window:  # A partition can be much older than the date of its run.
            in_later_windows.update(version.window["partitions"])
        if version.alignment and version.projection.calibration:
            reasons.setdefault(version.alignment["previous_version"], f"it judges reruns of version {version.number}")

    old, old_summaries = [entry for entry in entries if entry.as_of < cut], [s for s in summaries if s.time < cut]
    out_of_reach = old_summaries[: max(0, len(old_summaries) - longest_window)]
    spare = list(takewhile(lambda summary: summary.name not in in_later_windows, out_of_reach))
    return Pruning(
        versions=[entry for entry in old if entry.number not in reasons],
        kept_versions={entry.number: reasons[entry.number] for entry in old if entry.number in reasons},
        summaries=spare,
        kept_summaries=len(old_summaries) - len(spare),
    )


def prune(store: ModelStore, before: datetime) -> Pruning:
    """Remove what the plan names. If this is interrupted, the next call finishes it."""
    plan_pruning(store, before)  # A location that holds no model is refused before a lock is made in it.
    with store.locked() as lease:
        pruning = plan_pruning(store, before)
        if pruning.versions:
            store.remember_format_1()
        for entry in pruning.versions:
            lease.check()
            store.mark_pruned(entry)
    store.remove_pruned()
    for summary in pruning.summaries:
        store.summaries.prune(summary)
    return pruning


def _reasons_to_keep(store: ModelStore, entries: list[Entry], cut: datetime) -> dict[int, str]:
    reasons = {}
    if current := in_force(entries, cut):
        reasons[current.number] = "in force at the cut"
    elif entries:  # All are retired, and the next fit takes its family from this one.
        reasons[entries[-1].number] = "the last version"
    return reasons | {number: f"tagged {name}" for name, number in store.tags.all().items()}


def _read(store: ModelStore, entries: list[Entry]) -> Iterator[Version]:
    """One that cannot be read stops the prune: its window is unknown, and an older version may have to stand in."""
    for entry in entries:
        try:
            yield store.load(entry.number)
        except ModelError as error:
            if not entry.retired:
                raise ModelError(f"Nothing is pruned while a version that would stay cannot be read. {error}") from None
