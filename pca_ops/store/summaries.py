"""Stored summaries of partitions, from which a rolling window is fitted without reading rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote

from pca_ops.spec.calendar import likely_time_of
from pca_ops.spec.partition import Partition
from pca_ops.store.blobs import BlobStore
from pca_ops.store.format import PartitionSummary, decode_summary, encode_summary

STAMP = "%Y%m%dT%H%M%S.%fZ"  # a time in a key
STAMP_PATTERN = r"\d{8}T\d{6}\.\d{6}Z"


@dataclass(frozen=True)
class SummaryEntry:
    """What a listing tells of a summary."""

    partition: Partition
    filed_under: datetime  # the date in its key

    @property
    def key(self) -> str:
        return f"summaries/{self.filed_under:{STAMP}}_{self.partition.label}.npz"

    @property
    def name(self) -> str:
        return unquote(self.partition.label)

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
        by_partition = {entry.partition.label: entry for entry in self._files()}
        return sorted(by_partition.values(), key=lambda entry: entry.position)

    def entry_for(self, partition: Partition, as_of: datetime | None) -> SummaryEntry:
        """Where a run's summary goes. Without a time of its own, a partition has the run's, else its first run's."""
        files = self._files()
        for column in partition:
            held = (entry.partition.texts.get(column) for entry in files)
            partition.refuse_other_spellings(column, held, self._blobs)
        earlier = (entry.filed_under for entry in files if entry.partition.label == partition.label)
        time = partition.time or as_of or likely_time_of(partition.texts) or next(earlier, datetime.now(UTC))
        return SummaryEntry(partition, time)

    def load(self, entry: SummaryEntry) -> PartitionSummary:
        return decode_summary(self._blobs.get(entry.key), f"The summary of {entry.name} in {self._blobs}")

    def put(self, entry: SummaryEntry, summary: PartitionSummary) -> None:
        """Replace the partition's summary."""
        earlier = self._keys_of(entry.partition)
        self._blobs.put(entry.key, encode_summary(summary), overwrite=True)
        for key in earlier - {entry.key}:
            self._blobs.delete(key)

    def delete(self, partition: Partition) -> None:
        for key in self._keys_of(partition):
            self._blobs.delete(key)

    def _files(self) -> list[SummaryEntry]:
        names = (re.fullmatch(rf"({STAMP_PATTERN})_(.+)\.npz", name) for name in sorted(self._blobs.names("summaries")))
        return [SummaryEntry(Partition.from_label(name[2]), datetime.fromisoformat(name[1])) for name in names if name]

    def _keys_of(self, partition: Partition) -> set[str]:
        return {entry.key for entry in self._files() if entry.partition.label == partition.label}
