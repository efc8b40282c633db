"""A run's new files. They lie in the table's folder, where no reader sees them until a commit names them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any
from urllib.parse import quote

import pyarrow as pa

from pca_ops.connectors.files.failures import writing
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lake.snapshot import FIELD_ID, WRITTEN_ID, PartitionValues, Shape
from pca_ops.connectors.lake.types import unannotated
from pca_ops.connectors.parquet.writer import RowWriter
from pca_ops.data.arrays import element_type
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import KEY
from pca_ops.errors import DataError
from pca_ops.model.version import ModelStamp

# A file's name says which version wrote it, so that checking a table takes no request for each file.
_NAME = re.compile(r"part-\d+-[0-9a-f]{32}-[0-9a-f]{8}\.v(\d+)_([\w-]+)_([\w-]+)_([\w-]+)\.parquet")
_LONGEST_BOUND = 64  # characters


@dataclass(frozen=True)
class Bounds:
    """What a table keeps of one column in one file, so that readers can skip the file."""

    nulls: int
    lowest: Any = None
    highest: Any = None


@dataclass(frozen=True)
class NewFile:
    """A finished file."""

    name: str  # its path below the table's data folder
    partition: PartitionValues
    rows: int
    size: int
    bounds: dict[str, Bounds]  # by the table's names


@dataclass(frozen=True)
class NewFiles:
    """Writes files for one commit, in this process or on an executor."""

    shape: Shape
    output: pa.Schema  # of the run's rows
    model: ModelStamp
    run: str  # in the name of each of its files, and of no other

    def folder(self, partition: PartitionValues) -> str:
        """Where a partition's files lie below the data folder, with a closing slash."""
        pairs = ((column, partition_text(partition[column])) for column in self.shape.partition_by)
        return "".join(f"{quote(column, safe='')}={quote(text, safe='')}/" for column, text in pairs)

    @contextmanager
    def create(self, partition: PartitionValues, number: int = 0) -> Iterator[FileWriter]:
        """Start a file. Numbers keep a partition's files in order, and a task that runs twice gets two names."""
        model = self.model
        stamp = f"v{model.number}_{model.identity}_{model.family}_{model.features}"
        name = f"{self.folder(partition)}part-{number:05}-{self.run}-{os.urandom(4).hex()}.{stamp}.parquet"
        path, schema = self.shape.data_folder / name, self._file_schema()
        with writing(path):
            if path.is_local:
                os.makedirs(path.parent.path, exist_ok=True)
            with path.fs.open(path.path, "wb") as file, closing(RowWriter(file, schema)) as rows:
                yield FileWriter(self.shape, name, partition, file, rows)

    def _file_schema(self) -> pa.Schema:
        fields = []
        for name, stored_name in self.shape.stored_names.items():
            column, ours = self.shape.schema.field(name), self.output.field(name)
            is_score = pa.types.is_floating(element_type(ours.type)) and KEY not in (ours.metadata or {})
            if WRITTEN_ID in column.metadata:
                column = column.with_metadata({FIELD_ID: column.metadata[WRITTEN_ID]})
            # A score is never NULL, and a column that says so is twice as fast to write.
            fields.append(column.with_name(stored_name).with_nullable(column.nullable and not is_score))
        return pa.schema(fields)


@dataclass
class FileWriter:
    """Takes the rows of one new file."""

    shape: Shape
    name: str
    partition: PartitionValues
    file: IO[bytes]
    encoder: RowWriter
    rows: int = 0
    _nulls: dict[str, int] = field(default_factory=dict)
    _extremes: dict[str, pa.Array] = field(default_factory=dict)

    def write(self, batch: pa.RecordBatch) -> None:
        """Take the run's rows, and store them under the table's names and types."""
        columns = [self._column(batch[name], self.shape.schema.field(name)) for name in self.shape.stored_names]
        with writing(self.shape.data_folder):
            self.encoder.write(pa.RecordBatch.from_arrays(columns, list(self.shape.stored_names.values())))
        self.rows += batch.num_rows

    def finish(self) -> NewFile:
        """Close the file, which is then safely stored."""
        with writing(self.shape.data_folder):
            self.encoder.finish()
            size = self.file.tell()
            if self.shape.data_folder.is_local:
                self.file.flush()
                os.fsync(self.file.fileno())
            self.file.close()
        return NewFile(self.name, self.partition, self.rows, size, {name: self._bounds(name) for name in self._nulls})

    def _column(self, values: pa.Array, column: pa.Field) -> pa.Array:
        if values.null_count and not column.nullable:
            raise DataError(f"Column {column.name!r} holds a NULL, which the target's column does not allow.")
        kind = column.type
        if pa.types.is_floating(element_type(kind)) and pa.types.is_fixed_size_list(values.type):
            values = values.cast(unannotated(kind))  # The target was checked to be as wide, so no value changes.
        values = cast_exactly(values, column)
        if pa.types.is_integer(kind) or pa.types.is_date(kind) or kind == pa.string():
            self._observe(column.name, values)
        return values

    def _observe(self, name: str, values: pa.Array) -> None:
        import pyarrow.compute as pc

        self._nulls[name] = self._nulls.get(name, 0) + values.null_count
        if values.null_count < len(values):
            seen = pa.chunked_array([self._extremes.get(name, values[:0]), values])
            self._extremes[name] = pa.concat_arrays([pa.repeat(end, 1) for end in pc.min_max(seen).values()])

    def _bounds(self, name: str) -> Bounds:
        with suppress(OverflowError):  # A date may lie beyond Python's, as those that stand for infinity do.
            extremes = [value.as_py() for value in self._extremes.get(name, [])]
            if all(len(str(value)) <= _LONGEST_BOUND for value in extremes):
                return Bounds(self._nulls[name], *extremes)
        return Bounds(self._nulls[name])


def model_of(file: StoragePath) -> ModelStamp | None:
    """The version that wrote a file, or None if another program wrote or compacted it."""
    if not (parts := _NAME.fullmatch(file.name)):
        return None
    number, identity, family, features = parts.groups()
    return ModelStamp(family, features, int(number), identity)


def partition_text(value: pa.Scalar) -> str:
    """A partition's value as Delta's log spells it. Both formats' folders are named so."""
    plain = value.as_py()
    if isinstance(plain, datetime):
        return f"{plain:%Y-%m-%dT%H:%M:%S.%f}Z" if plain.tzinfo else f"{plain:%Y-%m-%d %H:%M:%S.%f}"
    return str(plain).lower() if isinstance(plain, bool) else str(plain)
