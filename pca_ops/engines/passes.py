"""Passes over one source on this machine's threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.connectors.source import Chunk, Source
from pca_ops.connectors.target import Replacement, Target
from pca_ops.control import Control
from pca_ops.data.blocks import encode, never_sized, sized_by
from pca_ops.data.budget import Budget
from pca_ops.data.keys import common_type
from pca_ops.data.output import Scorer
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.engines.base import Staged, Tally
from pca_ops.engines.threads import in_order, merge_all
from pca_ops.errors import PCAError
from pca_ops.fitting.monitor import Outliers
from pca_ops.linalg.rows import Array, Block, T, merge_optional
from pca_ops.linalg.sample import Sample

_SAMPLE_ROWS = 500
_SAMPLE_VALUES = 1_000_000

Work = Callable[[Block, pa.RecordBatch], T]
Kept = Callable[[], tuple[Block, pa.RecordBatch]]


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
        self._passes = 0
        self._sample: Sample | None = None
        self._spool = Spool(budget.spool_bytes(source.row_count, selection))
        self._kept: list[Kept] | None = None
        self._opened = source.chunks(selection, budget, self._spool if many_passes else None)
        self._ahead = self._look_ahead()
        size = (source.row_count or 0) * self.selection.row_bytes
        reread = bool(self._ahead) and source.cheap_to_reread(selection, budget) and size > budget.memory // 4
        self._spools = self._keys is None or (many_passes and not reread)

    def close(self) -> None:
        self._opened.close()
        self._spool.close()

    def is_empty(self) -> bool:
        return not (self._ahead or self.tally.read)

    def count(self) -> int:
        if self._source.row_count is None and not self._passes:
            self._read_through()
        return self._source.row_count or self.tally.read

    def key_schema(self) -> pa.Schema:
        if self._keys is None:
            self._read_through()
            kinds = {name: [seen.field(name).type for seen in self._key_types] for name in self.selection.keys}
            self._keys = pa.schema({name: common_type(kinds[name], name, str(self._source)) for name in kinds})
        return self._keys

    def fold(self, reduce: Callable[[Block], T | None], merge: Callable[[T, T], T], footprint: int = 0) -> T | None:
        return merge_all(merge, self.each(lambda block, _: reduce(block), "Fitting", self._budget.workers(footprint)))

    @contextmanager
    def stage(self, scorer: Scorer, target: Target, replacement: Replacement) -> Iterator[Staged]:
        with target.writer(replacement) as writer:
            yield Staged(self.score(scorer, writer.write), writer.publish)

    def score(self, scorer: Scorer, write: Callable[[pa.RecordBatch], None]) -> Outliers | None:
        outliers = None
        with closing(self.each(scorer, "Transforming", self._budget.threads)) as results:
            for batch, found in results:
                write(batch)
                outliers = merge_optional(Outliers.merge, outliers, found)
        return outliers

    def each(self, work: Work[T], stage: str, workers: int) -> Generator[T]:
        """One pass: `work` on each block that has rows, with its keys."""
        self._control.begin(stage, self._source.row_count or self.tally.read or None)
        if self._kept is not None:
            tasks = (partial(_replay, kept, work) for kept in self._kept)
            for rows, result in in_order(tasks, workers, self._budget.threads):
                self._control.advance(rows)
                yield result
            return

        tally, kept_blocks = Tally(), []
        try:
            for seen, kept, result in in_order(self._reads(work), workers, self._budget.threads):
                self._control.advance(seen.read)
                tally = tally.merge(seen)
                self._sample = tally.sample
                if seen.read > seen.dropped:
                    kept_blocks += [kept] if kept else []
                    yield result
                del result
        except PCAError:
            self._source.verify()  # A file that was replaced midway reads as a damaged one.
            raise
        self._source.verify()
        self.tally = self.tally if self._passes else tally
        self._kept = kept_blocks if self._spools else None
        self._passes += 1

    def _read_through(self) -> None:
        if not self._passes:
            self._spools = True
            for _ in self.each(lambda block, keys: None, "Reading", self._budget.threads):
                pass

    def _look_ahead(self) -> list[Chunk]:
        """Start reading, as far as it takes to know whether there are rows and how long a list is."""
        ahead = []
        for chunk in self._opened:
            if self.selection.features.is_sized:
                return [chunk]
            batch = chunk.load()
            ahead.append(Chunk(chunk.rows, self._spool.keep_batch(batch)))
            self.selection = sized_by(batch, self.selection)
            if self.selection.features.is_sized:
                return ahead
        if ahead:
            raise never_sized(self.selection, self._source)
        return ahead

    def _reads(self, work: Work[T]) -> Iterator[Callable[[], tuple[Tally, Kept | None, Any]]]:
        if self._passes:
            self._opened = self._source.chunks(self.selection, self._budget, None)
        start = self._start or 0
        while chunk := self._ahead.pop(0) if self._ahead else next(self._opened, None):
            yield partial(self._read, chunk, start, work)
            start += chunk.rows

    def _read(self, chunk: Chunk, start: int, work: Work[T]) -> tuple[Tally, Kept | None, T | None]:
        values = chunk.values() if chunk.values else None
        encoded = encode(chunk.load(), self.selection, start, str(self._source), values)
        block, keys = encoded.block, encoded.keys
        if self._keys is None and keys.schema not in self._key_types:
            self._key_types.append(keys.schema)
        rows = len(block.values)
        if not rows:
            return Tally(chunk.rows, chunk.rows, None, encoded.gaps), None, None
        size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // self.selection.width)
        sample = Sample.by_position(block, size, self._sample) if not self._passes and self._start is None else None
        kept = self._keep(block, keys, chunk.values if rows == chunk.rows else None) if self._spools else None
        return Tally(chunk.rows, chunk.rows - rows, sample, encoded.gaps), kept, work(block, keys)

    def _keep(self, block: Block, keys: pa.RecordBatch, spooled: Callable[[], Array] | None) -> Kept:
        keep = self._spool.keep_array
        first, count, has_gaps = int(block.positions[0]), len(block.positions), block.has_gaps
        unbroken = block.positions[-1] - first == count - 1
        positions = partial(np.arange, first, first + count) if unbroken else keep(block.positions)
        values, kept_keys = spooled or keep(block.values), self._spool.keep_batch(keys)
        weights = None if block.weights is None else keep(block.weights)
        return lambda: (Block(values(), positions(), weights() if weights else None, has_gaps), kept_keys())


def _replay(kept: Kept, work: Work[T]) -> tuple[int, T]:
    block, keys = kept()
    return len(block.values), work(block, keys)
