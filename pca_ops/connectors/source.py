"""What every source offers."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import pyarrow as pa

from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.linalg.rows import Array
from pca_ops.linalg.sparse import SparseRows


class Handover[T]:
    """Gives a value away once, so that its memory is freed as soon as the taker is done with it."""

    def __init__(self, value: T) -> None:
        self._value: T | None = value

    def take(self) -> T:
        """The value, which this then no longer holds."""
        value, self._value = self._value, None
        assert value is not None, "It was taken before."
        return value


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `load` may run on any thread, so that chunks decode side by side."""

    rows: int
    load: Callable[[], pa.RecordBatch]  # called once
    values: Callable[[], Array] | None = None  # the features, where the batch has only the other columns
    sparse: Callable[[], SparseRows] | None = None  # the same, as a pivot gives them

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> Self:
        """Rows that are already decoded."""
        return cls(batch.num_rows, Handover(batch).take)


@dataclass(frozen=True)
class Stream:
    """Many consecutive rows that can only be decoded from first to last. Streams decode side by side."""

    rows: int
    key_bytes: int  # of one row
    batches: Callable[[], Generator[pa.RecordBatch]]


def as_chunks(pieces: Iterable[Chunk | Stream]) -> Generator[Chunk]:
    """The same rows, with each stream decoded on the calling thread."""
    for piece in pieces:
        if isinstance(piece, Stream):
            yield from map(Chunk.of, piece.batches())
        else:
            yield piece


@dataclass(frozen=True)
class TableVersion:
    """One version of a Delta table, or one snapshot of an Iceberg table."""

    folder: str
    version: int | None  # None in an Iceberg table that never had rows


def table_version_of(place: object) -> TableVersion | None:
    """The version that a source reads, or that a target has committed, where its format has versions."""
    return getattr(place, "table_version", None)


@runtime_checkable
class Peekable(Protocol):
    """A source whose first rows can be looked at, apart from any pass."""

    def peek(self, column: str) -> Generator[pa.RecordBatch]:
        """One column from the first row on, a few rows at a time."""


class Source(Protocol):
    """Its `str` names it in messages."""

    schema: pa.Schema  # each column, typed as it would read as a feature
    row_count: int | None  # None until it has been read

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        """The keys' types, or None where only their values tell. Refuses a selection that part of the source lacks."""

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        """Whether a second pass gives the same rows, about as fast as a spool would."""

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk | Stream]:
        """All rows, in order. With a `spool`, a chunk's `values` can be called again until that is closed."""

    def verify(self) -> None:
        """Raise if the source has changed since it was opened."""
