"""One pass over Parquet files: which row groups are read together, and how each is decoded within the budget."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import groupby, islice
from operator import attrgetter

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.columns import FileColumns, with_keys_as
from pca_ops.connectors.parquet.file import SharedFile
from pca_ops.connectors.parquet.footers import Footer, Group
from pca_ops.connectors.parquet.sizes import Carried, refuse_longer_lists
from pca_ops.connectors.parquet.slabs import fill_by_slabs
from pca_ops.connectors.source import Chunk, Handover, Stream
from pca_ops.data.arrays import as_float
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool

_COLUMN_OVERHEAD = 50_000
_LIST_OVERHEAD = 1.5  # Arrow decodes a list's levels beside its values, into buffers that grow by doubling.
_OPEN_SHARE = 0.6  # of the budget, for the pages of the columns that are being read
_BUSY_SHARE = 0.7  # of the threads
_FED_THREADS = 4  # One decoding thread seldom keeps more than this many busy.


class Route(Enum):
    """How a row group is decoded."""

    WHOLE = auto()  # at once, with its neighbours, on any thread
    PAGES = auto()  # a block at a time, from first to last
    SLABS = auto()  # some of its columns at a time, into a spool


@dataclass(frozen=True)
class Planned:
    """A row group, with all that it takes to read it."""

    group: Group
    footer: Footer
    file: SharedFile
    carried: Carried
    block_rows: int


@dataclass(frozen=True)
class Pass:
    """Reads a selection of columns."""

    root: StoragePath
    columns: FileColumns
    selection: Selection
    keys: pa.Schema
    budget: Budget
    check_stop: Callable[[], None]

    def pieces(
        self, groups: list[Group], footers: dict[str, Footer], carried: list[Carried], spool: Spool | None
    ) -> Generator[Chunk | Stream]:
        """All rows of these groups, in order. `carried` has an entry for each of them."""
        for route, run in groupby(self._planned(groups, footers, carried), self._route):
            if route is Route.WHOLE:
                yield from self._joined(run)
            elif route is Route.SLABS:
                for planned in run:
                    yield from self._by_slabs(planned, spool)
            elif self.selection.list_columns:
                yield from self._list_streams(run)
            else:
                for planned in run:
                    yield from map(Chunk.of, self._read_pages(planned))

    def needs_slabs(self, group: Group, footer: Footer) -> bool:
        """Whether a row group has too many of the selected columns to open them all at once."""
        if self.selection.list_columns or not self.selection.feature_columns:
            return False
        return self._open_bytes(group, footer) > _OPEN_SHARE * self.budget.memory

    def _planned(self, groups: list[Group], footers: dict[str, Footer], carried: list[Carried]) -> Iterator[Planned]:
        selection, file, name = self.selection, None, None
        for group, own in zip(groups, carried, strict=True):
            footer = footers[group.file]
            if file is None or group.file != name:
                file, name = SharedFile(self.root / group.file, footer.parsed), group.file
            budget = self._left_for_blocks(group, footer)
            rows = budget.block_rows(selection.width, selection.float_type.byte_width, own.row_bytes)
            yield Planned(group, footer, file, own, rows)

    def _left_for_blocks(self, group: Group, footer: Footer) -> Budget:
        """The budget, less what the group's pages hold while its blocks are worked on."""
        if self.needs_slabs(group, footer):
            return self.budget
        left = self.budget.memory - min(self._open_bytes(group, footer), _OPEN_SHARE * self.budget.memory)
        if self.selection.list_columns:
            left = min(left, self.budget.memory / _LIST_OVERHEAD)
        return replace(self.budget, memory=int(left))

    def _route(self, planned: Planned) -> Route:
        if self.needs_slabs(planned.group, planned.footer):
            return Route.SLABS
        size = planned.group.rows * (self.selection.row_bytes + planned.carried.row_bytes)
        return Route.WHOLE if size <= self.budget.largest_block else Route.PAGES

    def _open_bytes(self, group: Group, footer: Footer) -> float:
        """What Arrow holds while it reads a group: for each column a dictionary or a compressed page, and a page."""
        count = len(self.selection.columns)
        column_bytes = group.rows * 8
        if self.selection.list_columns:
            pages = min(group.rows * self.selection.row_bytes, footer.page_bytes)
            pages += (count - 1) * min(column_bytes, footer.page_bytes)
        else:
            pages = count * min(column_bytes, footer.page_bytes)
        return count * _COLUMN_OVERHEAD + 2.2 * pages

    def _joined(self, run: Iterator[Planned]) -> Iterator[Chunk]:
        """Small row groups, as many at a time as make a block. Any thread can decode them."""
        members: list[Planned] = []
        rows, filled = 0, 0.0
        for planned in run:
            share = planned.group.rows / planned.block_rows
            if members and (filled + share > 1 or _has_gap(members[-1].group, planned.group)):
                yield Chunk(rows, partial(self._read_whole, members))
                members, rows, filled = [], 0, 0.0
            members.append(planned)
            rows += planned.group.rows
            filled += share
        yield Chunk(rows, partial(self._read_whole, members))

    def _list_streams(self, run: Iterator[Planned]) -> Iterator[Chunk | Stream]:
        """Large row groups of lists. Arrow decodes a column on one thread, so each thread gets a group if it can."""
        while members := list(islice(run, self.budget.threads)):
            side_by_side = self._fit_side_by_side(members)
            for planned in members:
                if side_by_side:
                    yield Stream(planned.group.rows, planned.carried.row_bytes, partial(self._read_pages, planned))
                else:
                    yield from map(Chunk.of, self._read_pages(planned))

    def _fit_side_by_side(self, members: list[Planned]) -> bool:
        """Whether they fit, and keep more threads busy than one thread does that decodes for the others."""
        rows = [planned.group.rows for planned in members]
        busy_threads = sum(rows) / max(rows)
        if len(members) < 2 or busy_threads < min(_BUSY_SHARE * self.budget.threads, _FED_THREADS):
            return False
        open_bytes = sum(self._open_bytes(planned.group, planned.footer) for planned in members)
        return open_bytes <= _OPEN_SHARE * self.budget.memory

    def _read_whole(self, members: list[Planned]) -> pa.RecordBatch:
        batches = []
        for shared, in_file in groupby(members, attrgetter("file")):
            run = list(in_file)
            footer, first_row = run[0].footer, run[0].group.first_row
            indexes, names = [planned.group.index for planned in run], self.selection.columns
            coded = [name for name in run[0].carried.coded if all(name in planned.carried.coded for planned in run)]
            with shared.whole(coded) as file:
                self._check_lists(file, run[0], indexes)
                table = file.read_row_groups(indexes, self.columns.stored(footer, names), use_threads=False)
            for batch in table.to_batches():
                batches.append(self._in_common_types(self.columns.completed(batch, names, footer, first_row)))
                first_row += batch.num_rows
        if len(batches) == 1:
            return batches[0]
        return pa.concat_batches(batches)

    def _in_common_types(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        selection, batch = self.selection, with_keys_as(batch, self.keys)
        if self.columns.is_uniform:
            return batch
        kinds = dict.fromkeys(selection.feature_columns, selection.float_type)
        kinds |= dict.fromkeys(selection.list_columns, pa.large_list(selection.float_type))
        if selection.weight:
            kinds[selection.weight] = pa.float64()
        columns = {name: as_float(batch[name], kind) for name, kind in kinds.items()}
        return pa.record_batch(columns | {name: batch[name] for name in self.keys.names})

    def _read_pages(self, planned: Planned) -> Generator[pa.RecordBatch]:
        """A large group's blocks."""
        names, indexes = self.selection.columns, [planned.group.index]
        with self._paged(planned) as open_file:
            file = open_file()
            self._check_lists(file, planned, indexes)
            threads = self._splits_columns(planned.footer)
            for batch in self._batches(file, planned, names, planned.block_rows, threads):
                yield self._in_common_types(batch)

    def _splits_columns(self, footer: Footer) -> bool:
        """Whether Arrow's own threads share the columns. With a fast codec, one decoding thread feeds a second."""
        if self.selection.list_columns or self.budget.threads == 1:
            return False
        return footer.has_slow_codec or self.budget.threads > 2

    def _by_slabs(self, planned: Planned, spool: Spool | None) -> Iterator[Chunk]:
        """Fills all of a group's blocks before it gives the first. Without a spool, they wait in one of their own."""
        selection, group, step = self.selection, planned.group, planned.block_rows
        if spool is None:
            with closing(Spool(self.budget.spool_bytes(group.rows, selection))) as own:
                for chunk in self._by_slabs(planned, own):
                    assert chunk.values
                    yield Chunk(chunk.rows, chunk.load, Handover(chunk.values()).take)
            return

        names, dtype = selection.feature_columns, f"f{selection.float_type.byte_width}"
        matrices = [
            spool.reserve(min(step, group.rows - first), len(names), dtype) for first in range(0, group.rows, step)
        ]
        # The spool takes its own part of the budget, so only a third as many columns are open as otherwise.
        column_bytes = self._open_bytes(group, planned.footer) / len(selection.columns)
        open_columns = int(_OPEN_SHARE * self.budget.memory / column_bytes / 3)
        with self._paged(planned) as open_file:
            files = [open_file() for _ in range(max(1, min(self.budget.threads, open_columns)))]
            fill_by_slabs(matrices, names, [partial(self._batches, file, planned) for file in files], open_columns)
            for batch in self._batches(files[0], planned, selection.other_columns or names[:1], step):
                yield Chunk(batch.num_rows, Handover(with_keys_as(batch, self.keys)).take, matrices.pop(0).read)

    def _batches(
        self, file: pq.ParquetFile, planned: Planned, names: list[str], rows: int, threads: bool = False
    ) -> Iterator[pa.RecordBatch]:
        stored, first_row = self.columns.stored(planned.footer, names), planned.group.first_row
        for batch in file.iter_batches(rows, [planned.group.index], stored, use_threads=threads):
            self.check_stop()
            yield self.columns.completed(batch, names, planned.footer, first_row)
            first_row += batch.num_rows

    def _paged(self, planned: Planned) -> AbstractContextManager[Callable[[], pq.ParquetFile]]:
        stored = self.columns.stored(planned.footer, self.selection.columns)
        return planned.file.paged([planned.group.index], stored, planned.carried.coded)

    def _check_lists(self, file: pq.ParquetFile, planned: Planned, groups: list[int]) -> None:
        for part in self.selection.features.lists:
            for stored in self.columns.stored(planned.footer, [part.column]):
                refuse_longer_lists(file, groups, stored, part.length or 0, planned.file.path)


def _has_gap(before: Group, after: Group) -> bool:
    """Whether a filter has left out rows between them. The rows that are read together are numbered in one run."""
    return before.file == after.file and before.first_row + before.rows != after.first_row
