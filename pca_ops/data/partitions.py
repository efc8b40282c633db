"""Rows that each go to their own partition: which partitions they are in, and the rows sorted into them."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector, plain_type
from pca_ops.data.spool import BatchFile
from pca_ops.errors import DataError, listed
from pca_ops.linalg.rows import Array
from pca_ops.spec.partition import Partition, refuse_two_spellings

MAX_PARTITIONS = 10_000
_SORTED_BYTES = 24_000_000  # Each partition gets one piece of so many bytes of rows.

Values = tuple[Any, ...]  # one partition's, in the order of its columns


@dataclass(frozen=True)
class HeldPartitions:
    """The partitions that some rows are in."""

    columns: Sequence[str]
    values: frozenset[Values]

    def __post_init__(self) -> None:
        _check_count(len(self.values), self.columns)

    @classmethod
    def of(cls, batch: pa.RecordBatch, columns: Sequence[str]) -> Self:
        return cls(columns, frozenset(_numbered(batch, columns)[0]))

    def merge(self, other: HeldPartitions) -> HeldPartitions:
        return HeldPartitions(self.columns, self.values | other.values)

    def in_order(self) -> list[Partition]:
        """Oldest first. Refuses two that differ only in spelling."""
        partitions = {partition.label: partition for partition in (_partition(self.columns, v) for v in self.values)}
        refuse_two_spellings(list(partitions.values()))
        undated = datetime.min.replace(tzinfo=UTC)
        return sorted(partitions.values(), key=lambda partition: (partition.time or undated, partition.order))


class PartitionSpool:
    """Takes rows in any order, and gives each partition's back in that order. They wait in one temporary file."""

    def __init__(self, columns: Sequence[str], memory: int) -> None:
        self._columns, self._limit = columns, min(_SORTED_BYTES, memory // 16)
        self._file = BatchFile()
        self._unsorted: list[pa.RecordBatch] = []
        self._unsorted_bytes = 0
        self._labels: dict[Values, str] = {}
        self._offsets: dict[str, array[int]] = {}
        self.rows: Counter[str] = Counter()  # by label

    def add(self, batch: pa.RecordBatch) -> None:
        """Call `flush` after the last."""
        if self._unsorted and not batch.schema.equals(self._unsorted[0].schema):
            self.flush()
        self._unsorted.append(batch)
        self._unsorted_bytes += batch.get_total_buffer_size()
        if self._unsorted_bytes >= self._limit:
            self.flush()

    def flush(self) -> None:
        """Sort the rows that are in memory into the file."""
        if not self._unsorted:
            return
        rows = pa.concat_batches(self._unsorted)
        self._unsorted, self._unsorted_bytes = [], 0
        found, numbers = _numbered(rows, self._columns)
        members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        for values, positions in zip(found, members, strict=False):
            if values not in self._labels:
                self._labels[values] = _partition(self._columns, values).label
            label, piece = self._labels[values], _with_own_categories(rows.take(from_vector(positions)))
            self._offsets.setdefault(label, array("q")).append(self._file.append(piece))
            self.rows[label] += len(piece)
        _check_count(len(self._labels), self._columns)

    def held(self) -> HeldPartitions:
        return HeldPartitions(self._columns, frozenset(self._labels))

    def batches(self, partition: Partition) -> Iterator[pa.RecordBatch]:
        return map(self._file.read, self._offsets[partition.label])

    def close(self) -> None:
        self._file.close()


def _numbered(batch: pa.RecordBatch, columns: Sequence[str]) -> tuple[list[Values], Array]:
    """The distinct partitions of some rows, and each row's place among them."""
    if not batch.num_rows:
        return [], np.empty(0, int)
    numbers = np.zeros(batch.num_rows, np.int64)
    for name in columns:
        encoded = _checked_column(batch[name], name).dictionary_encode()
        combined = numbers * len(encoded.dictionary) + np.from_dlpack(encoded.indices)
        _, firsts, numbers = np.unique(combined, return_index=True, return_inverse=True)
    _check_count(len(firsts), columns)
    distinct = [_values(batch[name].take(from_vector(firsts)), name) for name in columns]
    return list(zip(*distinct, strict=True)), numbers


def _values(column: pa.Array, name: str) -> list[Any]:
    """A time is given as text. To Python, the two 02:30 of a night when the clocks go back are equal."""
    kind = plain_type(column.type)
    if not pa.types.is_timestamp(kind):
        return list(column.to_pylist())
    try:
        times = column.cast(pa.timestamp("us", kind.tz))
    except pa.ArrowInvalid:
        raise DataError(f"Column {name!r} has times that are too fine to name a partition. Round them.") from None
    return [when.isoformat() for when in times.to_pylist()]


def _checked_column(column: pa.Array, name: str) -> pa.Array:
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    if column.null_count:
        raise DataError(
            f"Column {name!r} is NULL in some rows, which so have no partition. Fill it, or leave them out with the "
            f"source's filter [{name!r}, 'is not', None]."
        )
    kind = plain_type(column.type)
    tests = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_date, pa.types.is_timestamp)
    if kind != column.type or not (kind in (pa.string(), pa.large_string()) or any(test(kind) for test in tests)):
        raise DataError(
            f"Option 'partition' takes text, whole numbers, booleans or times, and {name!r} is {column.type}."
        )
    return column


def _partition(columns: Sequence[str], values: Values) -> Partition:
    try:
        return Partition.parse(dict(zip(columns, values, strict=True)))
    except ValueError as error:
        raise DataError(f"Some rows cannot be given a partition: {error}.") from None


def _check_count(count: int, columns: Sequence[str]) -> None:
    if count > MAX_PARTITIONS:
        raise DataError(
            f"The source has more than {MAX_PARTITIONS:,} partitions by {listed(columns)}, which is the limit for one "
            "run. Check 'partition', or load them in several runs with 'filters'."
        )


def _with_own_categories(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Each piece would otherwise be stored with the categories of all."""
    for index, column in enumerate(rows.columns):
        if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > len(column) and not column.type.ordered:
            own = column.dictionary_decode().dictionary_encode().cast(column.type)
            rows = rows.set_column(index, rows.schema.field(index), own)
    return rows
