"""A source's rows sorted by partition, so that each partition can be read alone."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

import pyarrow as pa

from pca_ops.connectors.source import Chunk, Source
from pca_ops.control import Control
from pca_ops.data.arrays import from_rows
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.partitions import PartitionSpool
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.passes import LocalRows
from pca_ops.linalg.rows import read_through
from pca_ops.spec.partition import Partition


class SplitRows(LocalRows):
    """All rows, oldest partition first. The source is read once, into a spool."""

    def __init__(
        self, source: Source, unread: LocalRows, spool: PartitionSpool, budget: Budget, control: Control
    ) -> None:
        unread.give_unread("Sorting by partition", lambda chunk: spool.add(_whole(chunk)))
        spool.flush()
        name, partitions = f"{source}, sorted by partition", spool.held().in_order()
        self._sorted = _Sorted(name, source.schema, unread.key_schema(), spool, partitions)
        super().__init__(self._sorted, unread.selection, budget, control, many_passes=True)
        read_through(self)

    def of(self, partition: Partition) -> AbstractContextManager[LocalRows]:
        """One partition's rows."""
        source = replace(self._sorted, name="that partition", partitions=[partition])
        return closing(LocalRows(source, self.selection, self._budget, self._control, many_passes=True))


@dataclass
class _Sorted:
    """Some of a spool's partitions, as a source."""

    name: str
    schema: pa.Schema
    keys: pa.Schema | None
    spool: PartitionSpool
    partitions: list[Partition]

    def __post_init__(self) -> None:
        self.row_count: int | None = sum(self.spool.rows[partition.label] for partition in self.partitions)

    def __str__(self) -> str:
        return self.name

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        return self.keys

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return True

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        for partition in self.partitions:
            yield from map(Chunk.of, self.spool.batches(partition))

    def verify(self) -> None:
        """A spool does not change."""


def _whole(chunk: Chunk) -> pa.RecordBatch:
    if not chunk.values:
        return chunk.load()
    return chunk.load().append_column(PACKED, from_rows(chunk.values()))
