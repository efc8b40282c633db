"""Removing the versions and summaries that no run from some date on needs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from pca_ops.errors import ModelError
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
    old = [entry for entry in entries if entry.as_of < cut]
    going = [entry for entry in old if entry.number not in reasons]

    reached = [entry for entry in summaries if entry.time <= cut]
    window = _longest_window(store, sorted(set(entries) - set(going))) if reached else 0
    spare = [entry for entry in reached[: max(0, len(reached) - window)] if entry.time < cut]
    return Pruning(
        versions=going,
        kept_versions={entry.number: reasons[entry.number] for entry in old if entry.number in reasons},
        summaries=spare,
        kept_summaries=sum(entry.time < cut for entry in summaries) - len(spare),
    )


def prune(store: ModelStore, before: datetime) -> Pruning:
    """Remove what the plan names. If this is interrupted, the next call finishes it."""
    plan_pruning(store, before)  # A location that holds no model is refused before a lock is made in it.
    with store.locked() as lease:
        pruning = plan_pruning(store, before)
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


def _longest_window(store: ModelStore, entries: list[Entry]) -> int:
    sizes = [0]
    for entry in entries:
        if entry.window or not entry.identity:  # Format 1 does not tell in a listing.
            with suppress(ModelError):
                sizes.append(store.load(entry.number).options["window"] or 0)
    return max(sizes)
