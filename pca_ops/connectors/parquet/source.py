"""Parquet as a source. Every file's own schema counts, where pyarrow's datasets trust the first."""

from __future__ import annotations

import copy
import re
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.place import Place
from pca_ops.connectors.parquet.file import (
    SMALL_GROUP_ROWS,
    Footer,
    columns_at_once,
    read_footer,
    read_groups,
    streamed,
)
from pca_ops.connectors.parquet.listing import hive_values, list_parquet
from pca_ops.connectors.parquet.slabs import by_slabs
from pca_ops.connectors.source import Chunk
from pca_ops.control import Control
from pca_ops.data.arrays import element_type, from_vector, is_list, is_numeric, repeated
from pca_ops.data.budget import Budget
from pca_ops.data.keys import common_type
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import DataError, StorageError, listed

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Group:
    """A row group: the unit of reading."""

    file: str
    index: int
    first_row: int  # within its file
    rows: int
    size: int


class ParquetSource:
    def __init__(self, place: Place, budget: Budget, control: Control) -> None:
        self.place = place
        self.listing = list_parquet(place)
        self._footers: dict[str, Footer] = {}
        self._schemas: list[pa.Schema] = []
        with ThreadPoolExecutor(budget.threads if place.is_local else 8) as pool:
            places = [self.listing.root / name for name in self.listing.stamps]
            try:
                for name, footer in zip(self.listing.stamps, pool.map(read_footer, places), strict=True):
                    control.check()
                    if sum(footer.group_rows):
                        self._footers[name] = replace(footer, schema=self._shared(footer.schema))
            finally:
                pool.shutdown(cancel_futures=True)
        self.groups = [group for name, footer in self._footers.items() for group in _groups(name, footer)]
        self.row_count: int | None = sum(group.rows for group in self.groups)
        self._virtual = self._virtual_types()
        self.schema = self._union()

    def __str__(self) -> str:
        return str(self.place)

    def part(self, groups: list[Group]) -> Self:
        """The same source, cut down to some row groups."""
        part = copy.copy(self)
        part.groups, part.row_count = groups, sum(group.rows for group in groups)
        part._footers = {group.file: self._footers[group.file] for group in groups}
        part.listing = replace(self.listing, stamps={})
        return part

    def key_schema(self, selection: Selection) -> pa.Schema:
        stored = {id(schema): set(schema.names) for schema in self._schemas}
        lacking = {key: [name for name in selection.columns if name not in names] for key, names in stored.items()}
        for file, footer in self._footers.items():
            given = {*hive_values(file), *footer.ranges}
            if absent := [name for name in lacking[id(footer.schema)] if name not in given]:
                raise DataError(
                    f"{self.listing.root / file} lacks {listed(absent)}, which other files of {self} have. "
                    "Add the columns to it, or leave them out."
                )
        return pa.schema([(name, self._key_type(name)) for name in selection.keys])

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        largest = max(group.rows for group in self.groups)
        fragmented = largest < SMALL_GROUP_ROWS and not selection.list_columns
        return self.place.is_local and not fragmented and len(selection.columns) <= columns_at_once(largest, budget)

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        itemsize = 4 if selection.float32 else 8
        pending: list[Group] = []
        for group in self.groups:
            # Until a list's length is known, the group's size on disk stands in for it.
            width = selection.width if selection.features.is_sized else group.size // group.rows // 2
            rows = budget.block_rows(width, itemsize)
            if pending and sum(small.rows for small in pending) + group.rows > rows:
                yield self._deferred(pending, selection)
                pending = []
            at_once = columns_at_once(group.rows, budget)
            if group.rows <= rows and len(selection.columns) <= at_once:
                pending.append(group)
                continue
            with streamed(self.listing.root / group.file, group.index, selection.columns) as file:
                read = partial(self._stream, file, group)
                if selection.list_columns or len(selection.columns) <= at_once:
                    # Two open groups would double the memory. One thread's decoding keeps one more busy.
                    yield from map(Chunk.of, read(selection.columns, rows, budget.threads > 2))
                else:
                    yield from by_slabs(read, group.rows, rows, selection, budget, spool)
        if pending:
            yield self._deferred(pending, selection)

    def verify(self) -> None:
        if not self.listing.stamps:
            return
        try:
            now = list_parquet(self.place).stamps
        except DataError:
            now = {}
        if changed := [name for name, stamp in self.listing.stamps.items() if now.get(name) != stamp]:
            raise StorageError(f"The source {self} changed during the run ({listed(changed)}). Run it again.")

    def _stream(
        self, file: pq.ParquetFile, group: Group, columns: list[str], rows: int, threads: bool
    ) -> Iterator[pa.RecordBatch]:
        first_row = group.first_row
        for batch in file.iter_batches(rows, [group.index], self._stored(group.file, columns), use_threads=threads):
            yield self._completed(batch, group.file, first_row, columns)
            first_row += batch.num_rows

    def _deferred(self, groups: list[Group], selection: Selection) -> Chunk:
        return Chunk(sum(group.rows for group in groups), partial(self._read_small, groups, selection))

    def _read_small(self, groups: list[Group], selection: Selection) -> pa.RecordBatch:
        tables = []
        for file, members in groupby(groups, key=lambda group: group.file):
            run = list(members)
            columns = self._stored(file, selection.columns)
            table = read_groups(self.listing.root / file, [group.index for group in run], columns)
            tables.append(self._completed(table, file, run[0].first_row, selection.columns))
        if len(self._schemas) > 1 and len(tables) > 1:
            features = pa.large_list(selection.float_type) if selection.list_columns else selection.float_type
            types = dict.fromkeys(selection.feature_columns, features)
            types |= {name: self._key_type(name) for name in selection.other_columns}
            tables = [
                pa.table({name: table[name].cast(kind, safe=kind != features) for name, kind in types.items()})
                for table in tables
            ]
        return pa.concat_batches([batch for table in tables for batch in table.to_batches()])

    def _stored(self, file: str, columns: list[str]) -> list[str]:
        if not self._virtual:
            return columns
        names = set(self._footers[file].schema.names)
        return [name for name in columns if name in names]

    def _completed(self, batch: pa.RecordBatch, file: str, first_row: int, columns: list[str]) -> pa.RecordBatch:
        """Add the columns that live in the file's path or metadata."""
        for name, kind in self._virtual.items():
            if name not in columns or batch.schema.get_field_index(name) >= 0:
                continue
            if name in self._footers[file].ranges:
                start, step = self._footers[file].ranges[name]
                column = from_vector(start + step * np.arange(first_row, first_row + batch.num_rows))
            elif (text := hive_values(file)[name]) is None:
                column = pa.nulls(batch.num_rows, kind)
            else:
                column = repeated(int(text) if kind == pa.int64() else text, batch.num_rows)
            batch = batch.append_column(name, column)
        return batch

    def _shared(self, schema: pa.Schema) -> pa.Schema:
        """One object for equal schemas, so that thousands of files cost the memory and the checks of one."""
        known = next((known for known in reversed(self._schemas[-20:]) if known.equals(schema)), None)
        if known is None:
            self._schemas.append(schema)
        return schema if known is None else known

    def _virtual_types(self) -> dict[str, pa.DataType]:
        types: dict[str, pa.DataType] = {}
        for file, footer in self._footers.items():
            types |= dict.fromkeys(footer.ranges, pa.int64())
            for name, text in hive_values(file).items():
                # Only a number that reads back as it was written is one: 007 and 7 stay apart.
                integer = types.get(name) != pa.string() and (text is None or _PLAIN_INTEGER.fullmatch(text))
                types[name] = pa.int64() if integer else pa.string()
        return types

    def _key_type(self, name: str) -> pa.DataType:
        kinds = [schema.field(name).type for schema in self._schemas if schema.get_field_index(name) >= 0]
        return common_type(kinds, name, f"the files of {self}") if kinds else self._virtual[name]

    def _union(self) -> pa.Schema:
        """Each column under the type that decides how it reads as a feature."""
        fields = list(self._schemas[0]) if self._schemas else []
        position = {field.name: index for index, field in enumerate(fields)}
        for field in (field for schema in self._schemas[1:] for field in schema):
            if field.name not in position:
                position[field.name] = len(fields)
                fields.append(field)
            elif field.type != fields[position[field.name]].type:
                fields[position[field.name]] = field.with_type(
                    _as_feature(fields[position[field.name]].type, field.type)
                )
        return pa.schema(
            fields + [pa.field(name, kind) for name, kind in self._virtual.items() if name not in position]
        )


def _as_feature(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if pa.null() in (first, second):
        return first if second == pa.null() else second
    if not (is_numeric(first) and is_numeric(second)):
        return second if is_numeric(first) else first
    if is_list(first) != is_list(second):
        return pa.struct([("in some files", first), ("in others", second)])
    element = pa.float32() if element_type(first) == element_type(second) == pa.float32() else pa.float64()
    return pa.list_(element) if is_list(first) else element


def _groups(file: str, footer: Footer) -> Iterator[Group]:
    first_row = 0
    for index, (rows, size) in enumerate(zip(footer.group_rows, footer.group_bytes, strict=True)):
        if rows:
            yield Group(file, index, first_row, rows, size)
        first_row += rows
