"""Parquet files as a source."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Self

import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.columns import FileColumns
from pca_ops.connectors.parquet.file import SharedFile
from pca_ops.connectors.parquet.footers import Footer, Group, read_footers, reading_threads
from pca_ops.connectors.parquet.listing import list_parquet
from pca_ops.connectors.parquet.reading import Pass
from pca_ops.connectors.parquet.sizes import Carried, in_small_steps, measure
from pca_ops.connectors.source import Chunk, Stream
from pca_ops.control import Control
from pca_ops.data.arrays import fixed_bytes, plain_type
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import DataError, StorageError, listed
from pca_ops.spec.filters import Filter

_SMALL_GROUP_ROWS = 20_000  # Below this, setting up each column costs more than decoding it.
_TEXTS = (pa.string(), pa.large_string())
_CATEGORIES = pa.dictionary(pa.int32(), pa.string())
_MEASURED_AT_ONCE = 500_000  # rows


class ParquetSource:
    """A file, a folder or a glob. Opening it reads every footer, and no rows."""

    def __init__(self, path: StoragePath, budget: Budget, control: Control) -> None:
        self.path = path
        self.listing = list_parquet(path)
        self._footers = read_footers(self.listing.root, list(self.listing.stamps), budget, control)
        self._columns = FileColumns(self.listing.root, self._footers, str(path))
        self._check_stop: Callable[[], None] = control.check
        self._carried: dict[str, list[Carried]] = {}  # by the columns that were measured
        self.groups = [group for footer in self._footers.values() for group in footer.groups]
        self.row_count: int | None = sum(group.rows for group in self.groups)
        self.schema = self._columns.schema

    def __str__(self) -> str:
        return str(self.path)

    def part(self, groups: list[Group]) -> Self:
        """The same source, cut down to some row groups, and small enough to send to another process."""
        part = copy.copy(self)
        part.groups, part.row_count = groups, sum(group.rows for group in groups)
        part._footers = {name: replace(self._footers[name], parsed=None) for name, _ in _by_file(groups)}
        part._carried, part._check_stop = {}, _never_stopped
        part.listing = replace(self.listing, stamps={})
        return part

    def narrowed(self, filters: Sequence[Filter]) -> Self:
        """The same source, without the files whose folders' names rule them out."""
        from pca_ops.data.filtering import all_hold

        def may_match(footer: Footer) -> bool:
            values = self._columns.folder_values([condition.column for condition in filters], footer)
            decided = [condition for condition in filters if condition.column in values.schema.names]
            return not decided or all_hold(decided, values).true_count > 0

        narrow = copy.copy(self)
        narrow._footers = {name: footer for name, footer in self._footers.items() if may_match(footer)}
        narrow.groups = [group for group in self.groups if group.file in narrow._footers]
        narrow.row_count, narrow._carried = sum(group.rows for group in narrow.groups), {}
        return narrow

    def key_schema(self, selection: Selection) -> pa.Schema:
        self._columns.require(selection.columns, self._footers)
        return self._fields(selection.keys)

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        if not self.groups:
            return True
        largest = max(self.groups, key=attrgetter("rows"))
        fragmented = largest.rows < _SMALL_GROUP_ROWS and not selection.list_columns
        too_wide = self._pass(selection, budget).needs_slabs(largest, self._footers[largest.file])
        if not self.path.is_local or fragmented or too_wide:
            return False
        decodes_slowly = selection.list_columns or self._footers[largest.file].has_slow_codec
        spool_pays = decodes_slowly or selection.features.categories  # Counting the levels is one more pass.
        return not (spool_pays and budget.has_disk_for((self.row_count or 0) * selection.row_bytes))

    def peek(self, column: str) -> Generator[pa.RecordBatch]:
        for name, groups in _by_file(self.groups):
            with self._file(name).first_pages() as file:
                for piece in in_small_steps(file, [group.index for group in groups], column):
                    yield pa.record_batch([piece], [column])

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
            now = list_parquet(self.path).stamps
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

        with ThreadPoolExecutor(reading_threads(self.path, reader.budget), "pca-worker") as pool:
            return [carried for run in pool.map(measure_run, self._runs()) for carried in run]

    def _runs(self) -> Iterator[list[Group]]:
        for _, groups in _by_file(self.groups):
            for _, run in groupby(groups, lambda group: group.first_row // _MEASURED_AT_ONCE):
                yield list(run)


def _never_stopped() -> None:
    """A run's stop signal does not reach another process."""


def _by_file(groups: list[Group]) -> Iterator[tuple[str, Iterator[Group]]]:
    return groupby(groups, attrgetter("file"))
