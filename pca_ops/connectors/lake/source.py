"""One snapshot of a Delta or Iceberg table as a source. Its files are read as any Parquet is, less the deleted rows."""

from __future__ import annotations

import posixpath
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lake.columns import SnapshotColumns
from pca_ops.connectors.lake.deletes import LiveRows
from pca_ops.connectors.lake.snapshot import DataFile, Snapshot
from pca_ops.connectors.lake.table import LakeTable
from pca_ops.connectors.parquet.footers import Group, read_footers
from pca_ops.connectors.parquet.listing import MAX_FILES, Listing
from pca_ops.connectors.parquet.sizes import in_small_steps
from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.connectors.source import Chunk, Stream, TableVersion
from pca_ops.control import Control
from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array
from pca_ops.spec.filters import Filter
from pca_ops.spec.values import natural_order


class SnapshotSource(ParquetSource):
    """A table never changes a file, so every pass sees the same rows. They come in the order of the files' paths."""

    def __init__(self, table: LakeTable, snapshot: Snapshot, budget: Budget, control: Control) -> None:
        self._name, self.table_version = str(table), TableVersion(str(snapshot.folder), snapshot.version)
        if len(snapshot.files) > MAX_FILES:
            raise DataError(
                f"There are {len(snapshot.files):,} files in {table}, and the limit is {MAX_FILES:,}. Compact them "
                "first, or leave some out with 'filters'."
            )
        root = _common_folder(snapshot)
        files = {_name_below(root, file.path): file for file in snapshot.files}
        footers = read_footers(root, sorted(files, key=lambda name: (natural_order(name), name)), budget, control)
        self._deleted = {_name_below(root, path): rows for path, rows in table.deleted_rows(snapshot.files).items()}
        columns = SnapshotColumns(snapshot, {name: files[name].partition for name in footers}, footers, self._name)
        self._begin(Listing(root, {}), footers, columns, budget, control)

    @classmethod
    def open(cls, table: LakeTable, filters: Sequence[Filter], budget: Budget, control: Control) -> Self:
        """Pin the table's version. No file is opened that its partition or the table's statistics rule out."""
        snapshot = table.snapshot(filters)
        for condition in filters:
            snapshot = replace(snapshot, files=_in_wanted_partitions(condition, snapshot.files))
        return cls(table, snapshot, budget, control)

    def __str__(self) -> str:
        return self._name

    def rows_in(self, group: Group) -> int:
        if group.file not in self._deleted:
            return group.rows
        return int(np.count_nonzero(self._deleted[group.file].live(group.first_row, group.rows)))

    def peek(self, column: str) -> Generator[pa.RecordBatch]:
        for group in self.groups:
            footer, live = self._footers[group.file], LiveRows([group], self._deleted)
            for stored in self._columns.stored(footer, [column]):
                with self._file(group.file).first_pages() as file:
                    for piece in in_small_steps(file, [group.index], stored):
                        batch = self._columns.completed(pa.record_batch([piece], [stored]), [column], footer, 0)
                        if batch := _kept(batch, live.take(len(batch))):
                            yield batch

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk | Stream]:
        live = LiveRows(self.groups, self._deleted)
        with closing(super().chunks(selection, budget, spool)) as pieces:
            for piece in pieces:
                if not self._deleted or (mask := live.take(piece.rows)).all():
                    yield piece
                elif mask.any():
                    yield _masked(piece, mask)


def _masked(piece: Chunk | Stream, mask: Array) -> Chunk | Stream:
    """The same piece, to be decoded as late as before, with only its live rows."""
    rows = int(np.count_nonzero(mask))
    if isinstance(piece, Stream):
        return Stream(rows, piece.key_bytes, partial(_kept_batches, piece, mask))
    load, values = piece.load, piece.values
    if values is None:
        return Chunk(rows, lambda: _kept(load(), mask))
    return Chunk(rows, lambda: _kept(load(), mask), lambda: np.asfortranarray(values()[mask]))


def _kept_batches(stream: Stream, mask: Array) -> Generator[pa.RecordBatch]:
    with closing(stream.batches()) as batches:
        for batch in batches:
            own, mask = mask[: len(batch)], mask[len(batch) :]
            if own.any():
                yield _kept(batch, own)


def _kept(batch: pa.RecordBatch, mask: Array) -> pa.RecordBatch:
    return batch if mask.all() else batch.filter(from_vector(mask))


def _in_wanted_partitions(condition: Filter, files: list[DataFile]) -> list[DataFile]:
    from pca_ops.data.filtering import holds  # Arrow's kernels take long to load.

    values = {file.partition[condition.column] for file in files if condition.column in file.partition}
    unwanted = {value for value in values if not holds(condition, pa.repeat(value, 1)).true_count}
    return [file for file in files if file.partition.get(condition.column) not in unwanted]


def _common_folder(snapshot: Snapshot) -> StoragePath:
    """Mostly the table's own, but its files may lie anywhere."""
    if not snapshot.files:
        return snapshot.folder
    shared = posixpath.commonprefix([file.path.path for file in snapshot.files])
    return replace(snapshot.files[0].path, path=shared.rpartition("/")[0])


def _name_below(root: StoragePath, file: StoragePath) -> str:
    return file.path.removeprefix(f"{root.path}/")
