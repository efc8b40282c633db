"""What every source offers."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Protocol, Self

import pyarrow as pa

from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.linalg.rows import Array


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `load` may run on any thread, so that chunks decode side by side."""

    rows: int
    load: Callable[[], pa.RecordBatch]  # called once
    values: Callable[[], Array] | None = None  # the features, where the batch has only the other columns

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> Self:
        return cls(batch.num_rows, [batch].pop)  # The chunk lets go of the batch as soon as it is loaded.


class Source(Protocol):
    """Its `str` names it in messages."""

    schema: pa.Schema  # each column, typed as it would read as a feature
    row_count: int | None  # None until it has been read

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        """The keys' types, or None where only their values tell. Refuses a selection that part of the source lacks."""

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        """Whether a second pass gives the same rows, about as fast as a spool would."""

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        """With a `spool`, a chunk's `values` can be called again for as long as the spool is open."""

    def verify(self) -> None:
        """Raise if the source has changed since it was opened."""
