"""Stored summaries of partitions, from which a rolling window is fitted without reading rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pca_ops.errors import ModelError
from pca_ops.spec.calendar import likely_time_of
from pca_ops.spec.partition import Partition, check_spellings
from pca_ops.store.blobs import BlobStore
from pca_ops.store.format import PartitionSummary, decode_summary, encode_summary

STAMP = "%Y%m%dT%H%M%S.%fZ"  # a time in a key
STAMP_PATTERN = r"\d{8}T\d{6}\.\d{6}Z"
_NAME = re.compile(rf"({STAMP_PATTERN})_(.+)\.(npz|pruned)")


@dataclass(frozen=True)
class SummaryEntry:
    """What a listing tells of a summary."""

    partition: Partition
    filed_under: datetime  # the date in its key
    pruned: bool = False  # Only an empty marker is left, so that no window passes over the partition.

    @property
    def key(self) -> str:
        suffix = "pruned" if self.pruned else "npz"
        return f"summaries/{self.filed_under:{STAMP}}_{self.partition.label}.{suffix}"

    @property
    def name(self) -> str:
        return self.partition.name

    @property
    def time(self) -> datetime:
        return self.partition.time or self.filed_under

    @property
    def position(self) -> tuple[datetime, list[tuple[int, str]]]:
        """Its place in a window."""
        return self.time, self.partition.order


class SummaryStore:
    """One summary for each partition."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs

    def entries(self) -> list[SummaryEntry]:
        """Oldest first."""
        markers_first = sorted(self._files(), key=lambda entry: not entry.pruned)
        by_partition = {entry.partition.label: entry for entry in markers_first}
        return sorted(by_partition.values(), key=lambda entry: entry.position)

    def entries_for(self, partitions: Sequence[Partition], as_of: datetime | None) -> list[SummaryEntry]:
        """Where a run's summaries go, oldest first.

        Without a time of its own, a partition has the run's, else its first run's.
        """
        files, now = self._files(), datetime.now(UTC)
        for column in partitions[0]:
            check_spellings(partitions, column, (entry.partition.texts.get(column) for entry in files), self._blobs)
        first_filed = {entry.partition.label: entry.filed_under for entry in reversed(files)}
        entries = []
        for partition in partitions:
            time = partition.time or as_of or likely_time_of(partition.texts) or first_filed.get(partition.label, now)
            entries.append(SummaryEntry(partition, time))
        return sorted(entries, key=lambda entry: entry.position)

    def load(self, entry: SummaryEntry) -> PartitionSummary:
        where = f"The summary of {entry.name} in {self._blobs}"
        if entry.pruned:
            raise ModelError(
                f"{where} was pruned, and this window needs it. Rerun that partition with mode='summarize', or use a "
                "shorter window."
            )
        return decode_summary(self._blobs.get(entry.key), where)

    def put(self, summaries: Iterable[tuple[SummaryEntry, PartitionSummary]]) -> None:
        """Replace these partitions' summaries, one after the other."""
        earlier: dict[str, set[str]] = {}
        for entry in self._files():
            earlier.setdefault(entry.partition.label, set()).add(entry.key)
        for entry, summary in summaries:
            self._blobs.put(entry.key, encode_summary(summary), overwrite=True)
            kept = {entry.key, replace(entry, pruned=True).key}  # A prune may be about to remove the file.
            for key in earlier.get(entry.partition.label, set()) - kept:
                self._blobs.delete(key)

    def prune(self, entry: SummaryEntry) -> None:
        """Leave a marker in the summary's place."""
        self._blobs.put(replace(entry, pruned=True).key, b"", overwrite=True)
        self._blobs.delete(entry.key)

    def delete(self, partition: Partition) -> None:
        for key in self._keys_of(partition):
            self._blobs.delete(key)

    def _files(self) -> list[SummaryEntry]:
        names = filter(None, map(_NAME.fullmatch, sorted(self._blobs.names("summaries"))))
        return [
            SummaryEntry(Partition.from_label(label), datetime.fromisoformat(time), suffix == "pruned")
            for time, label, suffix in (name.groups() for name in names)
        ]

    def _keys_of(self, partition: Partition) -> set[str]:
        return {entry.key for entry in self._files() if entry.partition.label == partition.label}
