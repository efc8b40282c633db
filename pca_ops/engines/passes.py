"""Passes over one source on this machine's threads."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk, Peekable, Source, Stream, as_chunks
from pca_ops.connectors.target import Replacement, Target
from pca_ops.control import Control
from pca_ops.data.arrays import fixed_bytes
from pca_ops.data.blocks import encode, never_sized, sized_by
from pca_ops.data.budget import Budget
from pca_ops.data.keys import common_type
from pca_ops.data.output import Findings, Scorer
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.base import Staged, Tally
from pca_ops.engines.threads import in_order, merge_all, merge_alongside
from pca_ops.errors import PCAError
from pca_ops.linalg.categories import Categories
from pca_ops.linalg.labels import Labels
from pca_ops.linalg.rows import Array, Block, Derived, Rows, merge_optional
from pca_ops.linalg.sample import Sample
from pca_ops.model.features import FeatureSchema, ListColumn

_SAMPLE_ROWS = 500
_SAMPLE_VALUES = 1_000_000
_SLOW_MERGE_BYTES = 4_000_000  # Merging results of this size would keep the reading thread from feeding the others.

Kept = Callable[[], tuple[Block, pa.RecordBatch]]


@dataclass(frozen=True)
class _Work[T]:
    """What a pass does with each block and its keys."""

    stage: str
    apply: Callable[[Block, pa.RecordBatch], T | None]
    workers: int
    merge: Callable[[T, T], T] | None = None  # for results that fold into one
    result_bytes: int = 0  # of one row, less its keys, for results that do not


@dataclass
class _Done[T]:
    """What came of one task's rows."""

    tally: Tally = field(default_factory=Tally)
    kept: list[Kept] = field(default_factory=list)
    results: list[T] = field(default_factory=list)


class LocalRows:
    """Reads the source on each pass, or only once where a spool is the faster or the only safe way to reread it."""

    def __init__(
        self,
        source: Source,
        selection: Selection,
        budget: Budget,
        control: Control,
        many_passes: bool,
        start: int | None = None,
    ) -> None:
        """`start` numbers the first row of an executor's part. It draws no sample, since no row goes to the driver."""
        self.selection, self.tally = selection, Tally()
        self._source, self._budget, self._control, self._start = source, budget, control, start
        self._keys = source.key_schema(selection)
        self._key_types: list[pa.Schema] = []
        self._labels = Labels()  # of a column of maps or vectors
        self._passes = 0
        self._sample: Sample | None = None
        self._kept: list[Kept] | None = None
        with self._blaming_changes():
            if isinstance(source, Peekable):
                self._peek_at_lists(source)
            self._spool = Spool(budget.spool_bytes(source.row_count, self.selection))
            self._opened = source.chunks(self.selection, budget, self._spool if many_passes else None)
            self._ahead = self._look_ahead()
        self._spools = self._keys is None or (many_passes and not self._is_worth_rereading())

    def close(self) -> None:
        """Stop reading, and drop the spool."""
        self._opened.close()
        self._spool.close()

    def is_empty(self) -> bool:
        return not (self._ahead or self.tally.read)

    def count(self) -> int | None:
        if self._passes:
            return self.tally.read
        return self._source.row_count

    def key_schema(self) -> pa.Schema | None:
        if self._keys is not None or not self._passes:
            return self._keys
        kinds = {name: [seen.field(name).type for seen in self._key_types] for name in self.selection.keys}
        return pa.schema({name: common_type(kinds[name], name, str(self._source)) for name in kinds})

    def fold[T](self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        work = _Work("Fitting", lambda block, keys: reduce(block), self._budget.workers(footprint), merge)
        if self._kept is None and work.workers > 1 and footprint > _SLOW_MERGE_BYTES:
            return merge_alongside(merge, self._pass(work))
        return merge_all(merge, self._pass(work))

    @contextmanager
    def kept_after(self, step: Callable[[Block], Block], row_bytes: int) -> Iterator[Rows]:
        if self._kept is None or not self._budget.has_disk_for(self.tally.read * row_bytes):
            yield Derived(self, step)
            return
        with closing(Spool(allowance=0)) as spool:
            rows, threads = copy.copy(self), self._budget.threads
            tasks = (partial(_kept_after, spool, step, kept) for kept in self._kept)
            rows._kept = [kept for kept in in_order(tasks, threads, threads) if kept]
            yield rows

    def give_unread(self, stage: str, take: Callable[[Chunk], None]) -> None:
        """Give away the source's chunks as they are, in place of any pass."""
        self._control.begin(stage, self.count())
        with self._blaming_changes():
            for chunk in as_chunks(self._pieces()):
                take(chunk)
                self._control.advance(chunk.rows)
        self._source.verify()

    def only_groups(self) -> AbstractContextManager[LocalRows | None]:
        if not isinstance(self._source, Peekable):  # Any other may give other rows when it is asked again.
            return nullcontext()
        groups = self.selection.features.groups
        selection = Selection(FeatureSchema((), groups=groups), float32=False, missing="error", keys=list(groups))
        return closing(LocalRows(self._source, selection, self._budget, self._control, many_passes=False, start=0))

    @contextmanager
    def stage(self, scorer: Scorer, target: Target, replacement: Replacement) -> Iterator[Staged]:
        with target.writer(replacement) as writer:
            yield Staged(self.score(scorer, writer.write), writer.publish)

    def score(self, scorer: Scorer, write: Callable[[pa.RecordBatch], None]) -> Findings | None:
        """One pass, which gives all output rows to `write`."""
        findings = None
        with closing(self.scored(scorer)) as results:
            for batch, found in results:
                write(batch)
                findings = merge_optional(Findings.merge, findings, found)
        return findings

    def scored(self, scorer: Scorer) -> Generator[tuple[pa.RecordBatch, Findings]]:
        """One pass: the output's rows, in the source's order, each batch with its findings."""
        size = sum(fixed_bytes(value.type) or 0 for value in scorer.layout.values)
        return self._pass(_Work("Transforming", scorer, self._budget.threads, result_bytes=size))

    def each[T](self, stage: str, apply: Callable[[Block, pa.RecordBatch], T]) -> Generator[T]:
        """One pass: what `apply` makes of each block and its keys, in the source's order."""
        return self._pass(_Work(stage, apply, self._budget.threads, result_bytes=self.selection.row_bytes))

    def _pass[T](self, work: _Work[T]) -> Generator[T]:
        self._control.begin(work.stage, self.count())
        if self._kept is None:
            return self._read_pass(work)
        return self._replay_pass(self._kept, work)

    def _read_pass[T](self, work: _Work[T]) -> Generator[T]:
        tally, kept = Tally(), []
        with self._blaming_changes():
            for done in in_order(self._tasks(work), work.workers, self._budget.threads):
                self._control.advance(done.tally.read)
                tally = tally.merge(done.tally)
                self._sample = tally.sample
                kept += done.kept
                while done.results:  # One may be a large matrix, so none is held once it is given.
                    yield done.results.pop(0)
        self._source.verify()
        if not self._passes:
            self.tally = tally
        if self._spools:
            self._kept = kept
            pa.default_memory_pool().release_unused()  # No later pass decodes.
        self._passes += 1

    def _replay_pass[T](self, blocks: list[Kept], work: _Work[T]) -> Generator[T]:
        def replay(kept: Kept) -> tuple[int, T | None]:
            block, keys = kept()
            return len(block.values), work.apply(block, keys)

        for rows, result in in_order((partial(replay, kept) for kept in blocks), work.workers, self._budget.threads):
            self._control.advance(rows)
            if result is not None:
                yield result

    @contextmanager
    def _blaming_changes(self) -> Iterator[None]:
        """A file that was replaced midway reads as a damaged one, though a retry would succeed."""
        try:
            yield
        except PCAError:
            self._source.verify()
            raise

    def _is_worth_rereading(self) -> bool:
        if self.selection.features.sparse:  # Such rows take long to check, and a pivot has set its own aside already.
            return False
        fits_in_memory = (self._source.row_count or 0) * self.selection.row_bytes <= self._budget.memory // 4
        return not fits_in_memory and self._source.cheap_to_reread(self.selection, self._budget)

    def _peek_at_lists(self, source: Peekable) -> None:
        for part in self.selection.features.lists:
            with closing(source.peek(part.column)) as batches:
                while ListColumn(part.column) in self.selection.features.lists and (batch := next(batches, None)):
                    self.selection = sized_by(batch, self.selection)
        if self._source.row_count and not self.selection.features.is_sized:
            raise never_sized(self.selection, self._source)

    def _look_ahead(self) -> list[Chunk | Stream]:
        """Start reading, as far as it takes to know whether there are rows and how long a list is."""
        if self.selection.features.is_sized:
            return list(islice(self._opened, 1))
        ahead: list[Chunk | Stream] = []
        for piece in self._opened:
            for chunk in as_chunks([piece]):
                batch = chunk.load()
                ahead.append(Chunk(chunk.rows, self._spool.keep_batch(batch)))
                self.selection = sized_by(batch, self.selection)
            if self.selection.features.is_sized:
                return ahead
        if ahead:
            raise never_sized(self.selection, self._source)
        return ahead

    def _tasks[T](self, work: _Work[T]) -> Iterator[Callable[[], _Done[T]]]:
        start = self._start or 0
        for piece in self._pieces():
            for part in self._within_budget(piece, work):
                yield partial(self._read, part, start, work)
                start += part.rows

    def _pieces(self) -> Iterator[Chunk | Stream]:
        if self._passes:
            self._opened = self._source.chunks(self.selection, self._budget, None)
        while self._ahead:
            yield self._ahead.pop(0)
        yield from self._opened

    def _within_budget[T](self, piece: Chunk | Stream, work: _Work[T]) -> Iterator[Chunk | Stream]:
        """The piece, in several parts if one task would hold too much of it."""
        limit, row_bytes = self._budget.largest_block, self.selection.row_bytes
        if isinstance(piece, Stream):
            results = 0 if work.merge else piece.rows * (work.result_bytes + piece.key_bytes)
            if results > limit or work.workers < self._budget.threads:
                return as_chunks([piece])
        elif not (piece.values or piece.sparse) and piece.rows * row_bytes > 2 * limit:
            # A NULL list takes no room in a batch, and a whole row in a block.
            batch, step = piece.load(), max(1, limit // row_bytes)
            return (Chunk.of(batch.slice(first, step)) for first in range(0, piece.rows, step))
        return iter([piece])

    def _read[T](self, piece: Chunk | Stream, start: int, work: _Work[T]) -> _Done[T]:
        done: _Done[T] = _Done()
        with closing(as_chunks([piece])) as chunks:
            for chunk in chunks:
                self._control.check()
                self._read_chunk(chunk, start + done.tally.read, work, done)
        return done

    def _read_chunk[T](self, chunk: Chunk, start: int, work: _Work[T], done: _Done[T]) -> None:
        apart = chunk.values or chunk.sparse
        encoded = encode(chunk.load(), self.selection, start, str(self._source), apart and apart(), self._labels)
        block, keys = encoded.block, encoded.keys
        if self._keys is None and keys.schema not in self._key_types:
            self._key_types.append(keys.schema)
        dropped = chunk.rows - len(block.values)
        sample = self._sample_of(block, done.tally.sample)
        done.tally = done.tally.merge(Tally(chunk.rows, dropped, sample, encoded.gaps, encoded.partitions))
        if dropped == chunk.rows:
            return
        if self._spools:
            done.kept.append(_keep(self._spool, block, keys, chunk if encoded.is_as_read else None))
        result = work.apply(block, keys)
        if result is None:
            return
        if work.merge and done.results:
            result = work.merge(done.results.pop(), result)
        done.results.append(result)

    def _sample_of(self, block: Block, of_task: Sample | None) -> Sample | None:
        if self._passes or self._start is not None or not len(block.values):
            return None
        size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // max(self.selection.width, 1))
        return Sample.by_position(block, size, self._sample or of_task)


def _keep(spool: Spool, block: Block, keys: pa.RecordBatch, read: Chunk | None) -> Kept:
    """Set a block aside. `read` is its chunk if it has all that one's values, which the source may have set aside."""
    first, count, has_gaps = int(block.positions[0]), len(block.positions), block.has_gaps
    positions: Callable[[], Array] = partial(np.arange, first, first + count)
    if block.positions[-1] != first + count - 1:
        positions = spool.keep_array(block.positions)
    values = (read and read.values) or spool.keep_array(block.values)
    weights = None if block.weights is None else spool.keep_array(block.weights)
    sparse = (read and read.sparse) or (block.sparse and spool.keep_sparse(block.sparse))
    tiles = block.tiles and spool.keep_tiles(block.tiles)
    kept_keys = spool.keep_batch(keys)
    categories = {column: _keep_categories(spool, found) for column, found in block.categories.items()}

    def fetch() -> tuple[Block, pa.RecordBatch]:
        found = {column: fetch_column() for column, fetch_column in categories.items()}
        block = Block(values(), positions(), weights and weights(), has_gaps, found)
        return replace(block, sparse=sparse and sparse(), tiles=tiles and tiles()), kept_keys()

    return fetch


def _kept_after(spool: Spool, step: Callable[[Block], Block], kept: Kept) -> Kept | None:
    """A block that the step leaves alone is not set aside again, and nor is one that it empties."""
    block, keys = kept()
    changed = step(block)
    if changed is block:
        return kept
    return _keep(spool, changed, keys.select([]), None) if len(changed.values) else None


def _keep_categories(spool: Spool, categories: Categories) -> Callable[[], Categories]:
    codes = spool.keep_array(categories.codes.astype(np.min_scalar_type(len(categories.levels))))
    levels = spool.keep_array(np.frombuffer(json.dumps(categories.levels).encode(), np.uint8))
    return lambda: Categories(codes(), json.loads(levels().tobytes()))
