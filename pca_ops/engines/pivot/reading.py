"""The one pass over a long table: its labels become codes, and its runs are set aside."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk, Source, as_chunks
from pca_ops.control import Control
from pca_ops.data.arrays import from_vector
from pca_ops.data.blocks import encode
from pca_ops.data.budget import Budget
from pca_ops.data.keys import cast_exactly, common_type
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.pivot.runs import Runs, are_in_order, whole_number_range
from pca_ops.engines.threads import in_order
from pca_ops.linalg.categories import Categories
from pca_ops.linalg.labels import Labels
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import SparseRows

_SMALL_CHUNK_ROWS = 200_000


@dataclass(frozen=True)
class _Piece:
    """Some runs that were set aside."""

    pairs: int
    keys: Callable[[], pa.RecordBatch]
    rows: Callable[[], SparseRows]
    ends: pa.RecordBatch  # the first keys and the last
    is_in_order: bool
    key_range: range | None


@dataclass
class LongTable:
    """`selection` is what to read of the source: the keys, the labels as categories, and any values as a feature."""

    source: Source
    selection: Selection
    spool: Spool
    labels: Labels = field(default_factory=Labels)
    _pieces: list[_Piece] = field(default_factory=list)

    def read(self, budget: Budget, control: Control) -> pa.Schema:
        """Read all rows, and give the keys' types."""
        declared = self.source.key_schema(self.selection)
        control.begin("Pivoting", self.source.row_count)
        with closing(self.source.chunks(self.selection, budget, None)) as chunks:
            tasks = self._tasks(_joined(as_chunks(chunks), self.selection, budget.largest_block // 2))
            for piece in in_order(tasks, budget.threads, budget.threads):
                control.advance(piece.pairs)
                self._pieces.append(piece)
        self.source.verify()
        if declared is not None:
            return declared
        seen = {name: [pa.null(), *(piece.ends[name].type for piece in self._pieces)] for name in self.selection.keys}
        return pa.schema({name: common_type(kinds, name, str(self.source)) for name, kinds in seen.items()})

    def is_in_order(self, keys: pa.Schema) -> bool:
        """Whether the source gave its rows in the order of their keys."""
        if not all(piece.is_in_order for piece in self._pieces):
            return False
        return not self._pieces or are_in_order(pa.concat_batches([_cast(piece.ends, keys) for piece in self._pieces]))

    @property
    def pairs(self) -> int:
        """How many rows it has."""
        return sum(piece.pairs for piece in self._pieces)

    def key_range(self, keys: pa.Schema) -> range | None:
        """Where the keys lie, if each is one whole number."""
        alike = (piece for piece in self._pieces if piece.ends.schema.types == keys.types)
        ranges = [piece.key_range for piece in alike if piece.key_range]
        if len(ranges) < len(self._pieces):
            return None
        return range(min(found.start for found in ranges), max(found.stop for found in ranges))

    def take_runs(self, keys: pa.Schema) -> Generator[Runs]:
        """The runs in the source's order. Each one's memory is freed as it is taken."""
        while self._pieces:
            piece = self._pieces.pop(0)
            yield Runs(_cast(piece.keys(), keys), piece.rows())

    def _tasks(self, chunks: Iterable[Chunk]) -> Iterator[Callable[[], _Piece]]:
        start = 0
        for chunk in chunks:
            yield partial(self._piece, chunk, start)
            start += chunk.rows

    def _piece(self, chunk: Chunk, start: int) -> _Piece:
        encoded = encode(chunk.load(), self.selection, start, str(self.source))
        found, values = pairs_of(encoded.block)
        used = np.flatnonzero(np.bincount(found.codes))  # A dictionary may hold labels that no row has.
        codes = np.zeros(len(found.levels), np.int32)
        codes[used] = self.labels.add([found.levels[index] for index in used.tolist()])
        runs = Runs.of_pairs(encoded.keys, codes.take(found.codes), values, len(self.labels))
        ends = runs.keys.take(from_vector(np.array([0, len(runs) - 1])))
        # A sample shows disorder at once, where sorting all the keys to compare would take long.
        is_in_order = are_in_order(runs.keys[:: 1 + len(runs) // 1000]) and are_in_order(runs.keys)
        keys, rows = self.spool.keep_batch(runs.keys), self.spool.keep_sparse(runs.rows)
        return _Piece(chunk.rows, keys, rows, ends, is_in_order, whole_number_range(runs.keys))


def pairs_of(block: Block) -> tuple[Categories, Array]:
    """The label and the value of each row of a long table. Where pairs are counted, every value is 1."""
    (labels,) = block.categories.values()
    return labels, block.values[:, 0] if block.values.size else np.ones(len(block.values))


def _joined(chunks: Iterable[Chunk], selection: Selection, size: int) -> Iterator[Chunk]:
    """Small chunks, put together up to `size` bytes. Labels are looked up for each chunk, so large ones cost less."""
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for chunk in chunks:
        batch = _loaded(chunk, selection) if chunk.values or chunk.rows < _SMALL_CHUNK_ROWS else None
        if held and (batch is None or batch.schema != held[0].schema or held_bytes + batch.nbytes > size):
            yield Chunk.of(pa.concat_batches(held))
            held, held_bytes = [], 0
        if batch is None:
            yield chunk
        elif len(batch):
            held.append(batch)
            held_bytes += batch.nbytes
    if held:
        yield Chunk.of(pa.concat_batches(held))


def _loaded(chunk: Chunk, selection: Selection) -> pa.RecordBatch:
    if not chunk.values:
        return chunk.load()
    values = from_vector(chunk.values()[:, 0])
    return chunk.load().append_column(selection.feature_columns[0], values)


def _cast(keys: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(cast_exactly, keys.columns, schema)), schema=schema)
