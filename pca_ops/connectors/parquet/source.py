"""Parquet files as a source."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.columns import FileColumns
from pca_ops.connectors.parquet.file import SharedFile, column_chunks, parse_footer
from pca_ops.connectors.parquet.footers import Footer, Group, read_footers, reading_threads
from pca_ops.connectors.parquet.listing import Listing, hive_values, list_parquet, named
from pca_ops.connectors.parquet.reading import Pass
from pca_ops.connectors.parquet.sizes import Carried, in_small_steps, measure
from pca_ops.connectors.source import Chunk, Stream
from pca_ops.control import Control
from pca_ops.data.arrays import fixed_bytes, plain_type
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import DataError, OptionError, StorageError, listed
from pca_ops.spec.filters import Filter

if TYPE_CHECKING:
    from pca_ops.data.filtering import Reach

_SMALL_GROUP_ROWS = 20_000  # Below this, setting up each column costs more than decoding it.
_TEXTS = (pa.string(), pa.large_string())
_CATEGORIES = pa.dictionary(pa.int32(), pa.string())
_MEASURED_AT_ONCE = 500_000  # rows


class ParquetSource:
    """Files, folders or globs. Opening them reads no rows, and the footers of the files that `filters` may keep."""

    def __init__(
        self, paths: Sequence[StoragePath], budget: Budget, control: Control, filters: Sequence[Filter] = ()
    ) -> None:
        self.paths = paths
        listing, footers = _open(paths, filters, partial(read_footers, budget=budget, control=control))
        columns = FileColumns(listing.root, footers, str(self), listing.skipped)
        self._begin(replace(listing, skipped=[]), footers, columns, budget, control)

    def _begin(
        self, listing: Listing, footers: dict[str, Footer], columns: FileColumns, budget: Budget, control: Control
    ) -> None:
        self.listing, self._footers, self._columns, self._budget = listing, footers, columns, budget
        self._settled: list[Filter] = []
        self._check_stop: Callable[[], None] = control.check
        self._carried: dict[str, list[Carried]] = {}  # by the columns that were measured
        self.groups = [group for footer in self._footers.values() for group in footer.groups]
        self.row_count: int | None = sum(map(self.rows_in, self.groups))
        self.schema = self._columns.schema

    def __str__(self) -> str:
        return named(self.paths)

    def rows_in(self, group: Group) -> int:
        """How many rows a row group gives."""
        return group.rows

    def part(self, groups: list[Group]) -> Self:
        """The same source, cut down to some row groups, and small enough to send to another process."""
        part = copy.copy(self)
        part.groups, part.row_count = groups, sum(map(self.rows_in, groups))
        part._footers = {name: replace(self._footers[name], parsed=None) for name, _ in _by_file(groups)}
        part._carried, part._check_stop = {}, _never_stopped
        part.listing = replace(self.listing, stamps={})
        return part

    def interpreted(self, condition: Filter) -> Filter:
        from pca_ops.data.meanings import on_folders

        texts = self._columns.folder_texts(condition.column)
        return on_folders(condition, texts) if texts else condition

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        """The same source, without the row groups that their folders' names or their statistics rule out."""
        from pca_ops.data.filtering import Reach

        tested = [condition.column for condition in filters]
        self._columns.require(tested, self._footers)
        kinds = self._fields(tested).types
        narrow = copy.copy(self)
        narrow.groups, narrow._carried, narrow._settled = [], {}, list(filters)
        by_file = [list(groups) for _, groups in _by_file(self.groups)]
        with ThreadPoolExecutor(reading_threads(self.listing.root, self._budget), "pca-worker") as pool:
            found = chain.from_iterable(pool.map(partial(self._reaches, filters, kinds), by_file))
            for group, reaches in zip(self.groups, found, strict=True):
                if Reach.NONE not in reaches:
                    narrow.groups.append(group)
                    undecided = [one for one, reach in zip(filters, reaches, strict=True) if reach is Reach.SOME]
                    narrow._settled = [condition for condition in narrow._settled if condition not in undecided]
        narrow._footers = {name: self._footers[name] for name, _ in _by_file(narrow.groups)}
        narrow.row_count = sum(map(self.rows_in, narrow.groups))
        return narrow

    def unsettled(self, filters: Sequence[Filter]) -> list[Filter]:
        return [condition for condition in filters if condition not in self._settled]

    def _reaches(
        self, filters: Sequence[Filter], kinds: list[pa.DataType], groups: list[Group]
    ) -> list[tuple[Reach, ...]]:
        """For each of one file's row groups, how far each filter holds."""
        from pca_ops.connectors.parquet.pruning import reach_by_statistics
        from pca_ops.data.filtering import Reach, holds

        self._check_stop()
        footer = self._footers[groups[0].file]
        in_folders = self._columns.folder_values([condition.column for condition in filters], footer)
        metadata, by_filter = footer.parsed, []
        for condition, kind in zip(filters, kinds, strict=True):
            stored = self._columns.stored(footer, [condition.column])
            if condition.column in in_folders.schema.names:
                is_kept = holds(condition, in_folders[condition.column]).true_count
                by_filter.append([Reach.ALL if is_kept else Reach.NONE] * len(groups))
            elif footer.is_signed or not stored:
                by_filter.append([Reach.SOME] * len(groups))
            else:
                metadata = metadata or parse_footer(self.listing.root / groups[0].file)[0]
                by_filter.append(reach_by_statistics(condition, kind, footer.schema.field(stored[0]), metadata, groups))
        return list(zip(*by_filter, strict=True))

    def key_schema(self, selection: Selection) -> pa.Schema:
        self._columns.require(selection.columns, self._footers)
        return self._fields(selection.keys)

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        if not self.groups:
            return True
        largest = max(self.groups, key=attrgetter("rows"))
        fragmented = largest.rows < _SMALL_GROUP_ROWS and not selection.list_columns
        too_wide = self._pass(selection, budget).needs_slabs(largest, self._footers[largest.file])
        if not self.listing.root.is_local or fragmented or too_wide:
            return False
        decodes_slowly = selection.list_columns or self._footers[largest.file].has_slow_codec
        spool_pays = decodes_slowly or selection.features.categories  # Counting the levels is one more pass.
        return not (spool_pays and budget.has_disk_for((self.row_count or 0) * selection.row_bytes))

    def peek(self, column: str) -> Generator[pa.RecordBatch]:
        for name, groups in _by_file(self.groups):
            with self._file(name).first_pages() as file:
                for piece in in_small_steps(file, [group.index for group in groups], column):
                    yield pa.record_batch([piece], [column])

    def list_length(self, column: str) -> int:
        self._refuse_encrypted([column])
        with closing(self.peek(column)) as batches:
            first = next((lists[0] for batch in batches if len(lists := batch[0].drop_null())), None)
        longest = 1 if first is None else len(first.as_py())
        for name, groups in _by_file(self.groups):
            stored = self._columns.stored(self._footers[name], [column])
            with self._file(name).whole() as file:
                for rows, chunks in column_chunks(file, [group.index for group in groups], stored):
                    longest = max(longest, sum(chunk.num_values for chunk in chunks) // rows)
        return max(longest, 1)

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk | Stream]:
        self._refuse_encrypted(selection.columns)
        reader = self._pass(selection, budget)
        keys = repr((selection.keys, selection.carried))
        if keys not in self._carried:
            self._carried[keys] = self._measure(reader)
        yield from reader.pieces(self.groups, self._footers, self._carried[keys], spool)

    def verify(self) -> None:
        if not self.listing.stamps:
            return
        try:
            now = list_parquet(self.paths, lambda names: [name for name in names if name in self.listing.stamps]).stamps
        except DataError:
            now = {}
        if changed := [name for name, stamp in self.listing.stamps.items() if now.get(name) != stamp]:
            raise StorageError(f"The source {self} changed during the run ({listed(changed)}). Run it again.")

    def _refuse_encrypted(self, columns: list[str]) -> None:
        """Read a value of each column. That raises for an encrypted one, whose metadata would abort the process."""
        for name, footer in self._footers.items():
            if footer.is_signed:
                with self._file(name).first_pages() as file:
                    for column in self._columns.stored(footer, columns):
                        next(file.iter_batches(1, [footer.groups[0].index], [column]))

    def _pass(self, selection: Selection, budget: Budget) -> Pass:
        fields = []
        for field in self._fields(selection.carried):
            is_category = field.name not in selection.keys and plain_type(field.type) in _TEXTS
            fields.append(field.with_type(_CATEGORIES) if is_category else field)
        return Pass(self.listing.root, self._columns, selection, pa.schema(fields), budget, self._check_stop)

    def _fields(self, keys: list[str]) -> pa.Schema:
        return pa.schema(self._columns.key_field(name, self._footers) for name in keys)

    def _file(self, name: str) -> SharedFile:
        return SharedFile(self.listing.root / name, self._footers[name].parsed)

    def _measure(self, reader: Pass) -> list[Carried]:
        """How the keys and categories of each row group are read. Only those of no fixed size need a look."""
        fixed = sum(fixed_bytes(kind) or 0 for kind in reader.keys.types)
        varying = [field.name for field in reader.keys if fixed_bytes(field.type) is None]
        if not varying:
            return [Carried(fixed)] * len(self.groups)
        categories = {field.name for field in reader.keys if field.type == _CATEGORIES} - set(reader.selection.keys)

        def measure_run(groups: list[Group]) -> list[Carried]:
            self._check_stop()
            name, indexes = groups[0].file, [group.index for group in groups]
            stored = self._columns.stored(self._footers[name], varying)
            found = measure(self._file(name), indexes, stored, categories) if stored else Carried(0)
            in_the_path = (len(varying) - len(stored)) * len(name)
            return [replace(found, row_bytes=found.row_bytes + fixed + in_the_path)] * len(groups)

        with ThreadPoolExecutor(reading_threads(self.listing.root, reader.budget), "pca-worker") as pool:
            return [carried for run in pool.map(measure_run, self._runs()) for carried in run]

    def _runs(self) -> Iterator[list[Group]]:
        for _, groups in _by_file(self.groups):
            for _, run in groupby(groups, lambda group: group.first_row // _MEASURED_AT_ONCE):
                yield list(run)


def _open(
    paths: Sequence[StoragePath], filters: Sequence[Filter], read: Callable[[StoragePath, list[str]], dict[str, Footer]]
) -> tuple[Listing, dict[str, Footer]]:
    """The files whose folders' names the filters may keep, and their footers."""
    if not filters:
        listing = list_parquet(paths)
        return listing, read(listing.root, list(listing.stamps))
    from pca_ops.connectors.parquet.pruning import in_wanted_folders

    try:
        listing = list_parquet(paths, partial(in_wanted_folders, filters))
    except OptionError:  # It stands only if the files do not store the column, in a type that suits the value.
        listing = list_parquet(paths)
        footers = read(listing.root, list(listing.stamps))
        in_wanted_folders(_not_stored(filters, footers), list(footers))
        return listing, footers
    footers = read(listing.root, list(listing.stamps))
    for name in listing.skipped:  # With no file left, one still tells the columns, so that a wrong name is refused.
        if footers:
            break
        footers = read(listing.root, [name])
    # A column that the files store need not agree with the folders of its name, so its statistics decide.
    in_folders = {column for name in listing.skipped for column in hive_values(name)}
    unstored = _not_stored(filters, footers)
    if any(condition.column in in_folders and condition not in unstored for condition in filters):
        return _open(paths, unstored, read)
    return listing, footers


def _not_stored(filters: Sequence[Filter], footers: dict[str, Footer]) -> list[Filter]:
    stored = {name for footer in footers.values() for name in (*footer.schema.names, *footer.ranges)}
    return [condition for condition in filters if condition.column not in stored]


def _never_stopped() -> None:
    """A run's stop signal does not reach another process."""


def _by_file(groups: list[Group]) -> Iterator[tuple[str, Iterator[Group]]]:
    return groupby(groups, attrgetter("file"))
