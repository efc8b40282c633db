"""Stored summaries of partitions, from which a rolling window is fitted without reading rows."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from urllib.parse import unquote

from pca_ops.errors import ModelError
from pca_ops.spec.calendar import likely_time_of
from pca_ops.spec.partition import Partition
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
        markers_first = sorted(self._files(), key=lambda entry: not entry.pruned)
        by_partition = {entry.partition.label: entry for entry in markers_first}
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
        where = f"The summary of {entry.name} in {self._blobs}"
        if entry.pruned:
            raise ModelError(
                f"{where} was pruned, and this window needs it. Rerun that partition with mode='summarize', or use a "
                "shorter window."
            )
        return decode_summary(self._blobs.get(entry.key), where)

    def put(self, entry: SummaryEntry, summary: PartitionSummary) -> None:
        """Replace the partition's summary."""
        earlier = self._keys_of(entry.partition)
        self._blobs.put(entry.key, encode_summary(summary), overwrite=True)
        for key in earlier - {entry.key, replace(entry, pruned=True).key}:  # A prune may be about to remove the file.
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
