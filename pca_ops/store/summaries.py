"""Stored summaries of partitions, from which a rolling window is fitted without reading rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

from pca_ops.connectors.parquet.listing import hive_path, hive_values, natural_order
from pca_ops.spec.spellings import refuse_other_spellings
from pca_ops.spec.values import PartitionValue, moment, partition_text
from pca_ops.store.format import StoredSummary, decode_summary, encode_summary
from pca_ops.store.shelf import Shelf
from pca_ops.store.versions import STAMP, STAMP_PATTERN

_FARTHEST_ZONE = timedelta(hours=14)
_DATE_DIGITS = re.compile(r"((?:19|20)\d\d)[-/_.]?(\d\d)(?:[-/_.]?(\d\d)(?:[-/_. ]?(\d\d))?)?")


@dataclass(frozen=True)
class SummaryEntry:
    date: datetime
    partition: str  # column=value, joined by commas, each part percent-encoded

    @property
    def key(self) -> str:
        return f"summaries/{self.date:{STAMP}}_{self.partition}.npz"

    @property
    def label(self) -> str:
        return unquote(self.partition)


class SummaryStore:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def check(self, partition: dict[str, PartitionValue]) -> None:
        held = [hive_values(f"{entry.partition.replace(',', '/')}/") for entry in self._entries()]
        for name, value in partition.items():
            refuse_other_spellings(name, value, (values.get(name) for values in held), self._shelf)

    def put(self, partition: dict[str, PartitionValue], as_of: datetime | None, stored: StoredSummary) -> None:
        """Replace the partition's summary. Its date is the one in its name, else the run's, else its first run's."""
        earlier = self._entries_of(partition)
        first_run = earlier[0].date if earlier else datetime.now(UTC)
        date = _date_in(partition) or as_of or _likely_date_in(partition) or first_run
        entry = SummaryEntry(date, _name(partition))
        self._shelf.put(entry.key, encode_summary(stored), overwrite=True)
        for stale in set(earlier) - {entry}:
            self._shelf.delete(stale.key)

    def delete(self, partition: dict[str, PartitionValue]) -> None:
        for entry in self._entries_of(partition):
            self._shelf.delete(entry.key)

    def newest(self, count: int, as_of: datetime | None, own: dict[str, PartitionValue]) -> list[SummaryEntry]:
        """Oldest first. The run's `own` partition counts even if its day has begun only east of UTC."""
        limit = as_of or datetime.now(UTC)
        if (date := _date_in(own)) and limit < date <= limit + _FARTHEST_ZONE:
            limit = date
        by_partition = {entry.partition: entry for entry in self._entries()}
        ordered = sorted(by_partition.values(), key=lambda entry: (entry.date, natural_order(entry.partition)))
        return [entry for entry in ordered if entry.date <= limit][-count:]

    def load(self, entry: SummaryEntry) -> StoredSummary:
        return decode_summary(self._shelf.get(entry.key), f"The summary of {entry.label} in {self._shelf}")

    def _entries(self) -> Iterator[SummaryEntry]:
        for name in sorted(self._shelf.names("summaries")):
            if match := re.fullmatch(rf"({STAMP_PATTERN})_(.+)\.npz", name):
                yield SummaryEntry(datetime.fromisoformat(match[1]), match[2])

    def _entries_of(self, partition: dict[str, PartitionValue]) -> list[SummaryEntry]:
        return [entry for entry in self._entries() if entry.partition == _name(partition)]


def _name(partition: dict[str, PartitionValue]) -> str:
    return hive_path(dict(sorted(partition.items()))).replace("/", ",")


def _date_in(partition: dict[str, PartitionValue]) -> datetime | None:
    for text in map(partition_text, partition.values()):
        if re.match(r"(19|20)\d\d-?W?\d\d", text):
            with suppress(ValueError):
                return moment(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
    return None


def _likely_date_in(partition: dict[str, PartitionValue]) -> datetime | None:
    """A form such as 202601, which could also be an id, and so counts only without `as_of` and in the past."""
    texts = {name.lower(): partition_text(value) for name, value in partition.items()}
    spread = "".join(texts[name].zfill(2) for name in ("year", "month", "day", "hour") if name in texts)
    for found in filter(None, map(_DATE_DIGITS.fullmatch, [spread, *texts.values()])):
        with suppress(ValueError):
            date = datetime(int(found[1]), int(found[2]), int(found[3] or 1), int(found[4] or 0), tzinfo=UTC)
            return date if date <= datetime.now(UTC) else None
    return None
