"""Parquet as a target: one file a partition, replaced in one step."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.place import Place
from pca_ops.connectors.files.staging import Staged, locked, stage
from pca_ops.connectors.parquet.file import opened
from pca_ops.connectors.parquet.listing import hive_values, is_hidden
from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Replacement
from pca_ops.control import Control
from pca_ops.data.arrays import element_type, is_list
from pca_ops.data.keys import cast_exactly, common_type
from pca_ops.data.output import SCORE_COLUMNS, VERSION_COLUMN, Layout, differences
from pca_ops.errors import DataError, OptionError, StorageError, TargetError, listed
from pca_ops.spec.partition import Partition

FIRST_FILE = "part-00000.parquet"
_MARK = b"pca_ops.partition"  # In the schema's metadata: the partition that the file holds, as a Hive path.
_GROUP_ROWS, _GROUP_BYTES = 60_000, 20_000_000  # A row group ends at whichever comes first.


class RowWriter:
    """Writes batches as row groups of a useful size, on a thread of its own so that reading goes on."""

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._schema = schema
        self._batches: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._encoder = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        # Scores neither repeat nor compress, and trying triples the time to write them.
        others = [field for field in schema if not pa.types.is_floating(element_type(field.type))]
        names = [field.name for field in others]
        repeating = [field.name for field in others if field.name in (VERSION_COLUMN, "top_feature", "feature")]
        self._writer = pq.ParquetWriter(
            file,
            schema,
            use_dictionary=repeating,
            write_statistics=names,
            write_batch_size=20_000,
            compression=dict.fromkeys(names, "snappy") or "none",
        )

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self._schema):
            columns = [cast_exactly(batch.column(field.name), field) for field in self._schema]
            batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        self._batches.append(batch)
        self._bytes += batch.get_total_buffer_size()
        self._rows += batch.num_rows
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._wait()
        self._writer.close()

    def close(self) -> None:
        self._encoder.shutdown()
        with suppress(OSError, pa.ArrowException):
            self._writer.close()

    def _flush(self) -> None:
        if self._batches:
            self._wait()
            table = pa.Table.from_batches(self._batches, self._schema)
            self._pending = self._encoder.submit(self._writer.write_table, table)
        self._batches, self._rows, self._bytes = [], 0, 0

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()


class ParquetSink:
    def __init__(self, place: Place, partition: Partition, control: Control) -> None:
        self.place, self._partition, self._control = place, partition, control
        self.is_file = place.path.lower().endswith(".parquet")
        if place.path.lower().endswith((".csv", ".tsv")):
            raise OptionError(f"The target {place} would be CSV, which is not written. End it in .parquet.")
        if "*" in place.path:
            raise OptionError(f"The target {place} is a glob. Name one .parquet file or a folder.")
        if hidden := [name for name in partition if name.startswith(("_", "."))]:
            raise OptionError(f"Parquet readers skip a folder that starts with _ or a dot: rename {listed(hidden)}.")
        self._hive_path = partition.hive_path
        self.folder = place.parent if self.is_file else place / self._hive_path if partition else place
        self._file = place if self.is_file else self.folder / FIRST_FILE

    def is_read_by(self, source: Source) -> bool:
        return False

    def check(self, replacement: Replacement) -> None:
        layout = replacement.layout
        if layout and layout.values:
            self.file_schema(layout)
        else:
            self._survey()

    def file_schema(self, layout: Layout) -> pa.Schema:
        """The schema to write: the layout's, in the order and types of the target's other partitions."""
        # In a folder the path holds the partition; readers fail on a column that is in both.
        fields = {field.name: field for field in layout.schema if self.is_file or field.name not in self._partition}
        fields |= {field.name: field.with_nullable(False) for field in layout.values}  # Twice as fast to write.
        if others := self._survey()[1]:
            theirs = self._schema_of(others[0])
            if set(theirs.names) != set(fields):
                raise self._mismatch(others[0], differences(theirs.names, list(fields)))
            for field in theirs:
                if not _holds(field, fields[field.name].type):
                    ours = fields[field.name].type
                    raise self._mismatch(others[0], f"its {field.name!r} is {field.type}, and this run's is {ours}")
            return theirs.with_metadata({_MARK: self._hive_path})
        return pa.schema(map(_roomy, fields.values()) if self._partition else fields.values(), {_MARK: self._hive_path})

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[_Writer]:
        layout = replacement.layout
        assert layout
        with self._staged(self.file_schema(layout)) as (staged, rows):
            yield _Writer(self, layout, staged, rows)

    def clear(self, replacement: Replacement) -> None:
        own, others = self._survey()
        if own and not others:
            # A file with no rows keeps the target readable.
            with self._staged(self._schema_of(own[0])) as (staged, rows):
                rows.finish()
                staged.publish()
            own = [file for file in own if file != self._file]
        self.remove(own)
        if others and self.place.is_local:
            with suppress(OSError):
                self.place.fs.rmdir(self.folder.path)

    @contextmanager
    def publishing(self, layout: Layout) -> Iterator[list[Place]]:
        """Hold the target while files move in, once it is known to still accept them. Yields the partition's files."""
        with locked(self.place.parent if self.is_file else self.place):
            self.file_schema(layout)
            yield self._survey()[0]

    def remove(self, files: list[Place]) -> None:
        for file in files:
            with suppress(FileNotFoundError):
                file.fs.rm_file(file.path)

    @contextmanager
    def _staged(self, schema: pa.Schema) -> Iterator[tuple[Staged, RowWriter]]:
        try:
            with (
                closing(stage(self._file, self.place, self._control.check)) as staged,
                closing(RowWriter(staged.file, schema)) as rows,
            ):
                yield staged, rows
        except OSError as error:
            raise StorageError(f"Cannot write {self.place}: {error}. Its previous rows are intact.") from None

    def _survey(self) -> tuple[list[Place], list[Place]]:
        """This partition's files and the other partitions'. Refuses a target that holds anything else."""
        fs = self.place.fs
        exists_as_file = fs.isfile(self.place.path)
        if exists_as_file != self.is_file and fs.exists(self.place.path):
            kind = "a file" if exists_as_file else "a folder"
            raise TargetError(f"The target {self.place} is {kind}. Only a target that ends in .parquet is one file.")
        if self.is_file:
            if exists_as_file and (held := self._mark_of(self.place)) not in ("", self._hive_path):
                raise TargetError(
                    f"The file {self.place} holds the partition {held}, which this run would erase. "
                    "Use a folder as the target to keep many partitions."
                )
            return [self.place] * exists_as_file, []

        own: list[Place] = []
        others: list[Place] = []
        names = sorted(name for name in self.place.files() if not is_hidden(name))
        for name in names:
            columns, folder = list(hive_values(name)), name.rpartition("/")[0]
            if not name.endswith(".parquet") or len(columns) != name.count("/"):
                raise self._foreign(self.place / name)
            if columns != list(self._partition):
                raise TargetError(
                    f"The target {self.place} is partitioned by {listed(columns)}, and this run by "
                    f"{listed(list(self._partition))}. Give the same columns in 'partition', or use another target."
                )
            (own if folder == self._hive_path else others).append(self.place / name)
        for column in self._partition:
            self._partition.refuse_other_spellings(column, (hive_values(name)[column] for name in names), self.place)
        for file in [*own, *others[:1]]:
            self._schema_of(file)
        return own, others

    def _schema_of(self, file: Place, attempts: int = 8) -> pa.Schema:
        try:
            with opened(file) as parquet:
                schema = parquet.schema_arrow
        except DataError:
            raise self._foreign(file) from None
        except StorageError:  # On an object store, a read fails when an overlapping run replaces the file.
            if attempts == 1:
                raise
            return self._schema_of(file, attempts - 1)
        has_scores = _MARK in (schema.metadata or {}) or SCORE_COLUMNS & set(schema.names)
        if VERSION_COLUMN not in schema.names or not has_scores:
            raise self._foreign(file)
        return schema

    def _mark_of(self, file: Place) -> str:
        return str((self._schema_of(file).metadata or {}).get(_MARK, b"").decode())

    def _foreign(self, file: Place) -> TargetError:
        return TargetError(f"{file} is not this stage's output, so it is left alone. Move it, or use another target.")

    def _mismatch(self, other: Place, how: str) -> TargetError:
        return TargetError(
            f"The partition in {other.parent} has another shape than this run's output: {how}. "
            "Use the same width, keys and options for every partition, or another target."
        )


@dataclass(frozen=True)
class _Writer:
    sink: ParquetSink
    layout: Layout
    staged: Staged
    rows: RowWriter

    def write(self, batch: pa.RecordBatch) -> None:
        self.rows.write(batch)

    def publish(self) -> None:
        self.rows.finish()
        with self.sink.publishing(self.layout) as replaced:
            self.staged.publish()
            self.sink.remove([file for file in replaced if not self.sink.is_file and file.name != FIRST_FILE])


def _roomy(field: pa.Field) -> pa.Field:
    """The first partition's types bind the later ones, which may have more categories, or values where it had none."""
    if pa.types.is_dictionary(field.type):
        return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field.with_type(pa.string()) if field.type == pa.null() else field


def _holds(existing: pa.Field, kind: pa.DataType) -> bool:
    """Whether values of this type can take the existing column's, unchanged."""
    if is_list(kind) and is_list(existing.type):
        same_length = getattr(kind, "list_size", None) == getattr(existing.type, "list_size", None)
        return same_length and _holds(existing.with_type(element_type(existing.type)), element_type(kind))
    if kind == pa.null() or (pa.types.is_integer(kind) and pa.types.is_integer(existing.type)):
        return True
    try:
        common = common_type([existing.type, kind], existing.name, "the target")
    except DataError:
        return False
    return element_type(common) in (element_type(existing.type), pa.large_string())
