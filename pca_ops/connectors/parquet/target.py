"""Parquet as a target: one file a partition, replaced in one step."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.failures import writing
from pca_ops.connectors.files.kinds import open_storage
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Check, Promise, StagedFile, Storage
from pca_ops.connectors.lease import leased
from pca_ops.connectors.parquet.survey import Survey, Surveyor
from pca_ops.connectors.parquet.writer import RowWriter
from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Part, Replacement, Writer, check_replacement
from pca_ops.control import Control
from pca_ops.errors import OptionError, StorageError, TargetError, listed
from pca_ops.spec.partition import Partition, check_spellings


class ParquetTarget:
    """A path that ends in .parquet is one file. Any other is a folder, with a Hive subfolder for each partition."""

    def __init__(self, root: StoragePath, control: Control) -> None:
        if root.path.lower().endswith((".csv", ".tsv")):
            raise OptionError(f"The target {root} would be CSV, which is not written. End it in .parquet.")
        if "*" in root.path:
            raise OptionError(f"The target {root} is a glob. Name one .parquet file or a folder.")
        self.root, self._control = root, control
        self.is_file = root.path.lower().endswith(".parquet")
        self._surveyor = Surveyor(root, self.is_file)
        self._storage: Storage | None = None

    def is_read_by(self, source: Source) -> bool:
        return False

    def check(self, replacement: Replacement) -> None:
        self._checked(replacement)

    def storage(self, partition: Partition) -> Storage:
        """Where it lies. One file that is replaced whole needs no lock, since any order of runs leaves it right."""
        if not self._storage:
            needs = {Promise.ATOMIC_PUBLISH}
            if partition or not self.is_file:
                needs.add(Promise.LOCK)
            with writing(self.root):
                self._storage = open_storage(self.root, self.is_file, needs, TargetError)
        return self._storage

    def part(self, partition: Partition, number: int = 0) -> StoragePath:
        """A file of the partition. The numbers have one width, so that sorting names as text keeps the rows' order."""
        if self.is_file:
            return self.root
        folder = self.root / partition.hive_path if partition else self.root
        is_link = self.root.is_local and folder.canonical != f"{self.root.canonical}/{partition.hive_path}"
        if partition and is_link and self.root.holds(folder):
            raise TargetError(
                f"{folder} is a link to {folder.canonical}, so the run would replace another partition's rows. "
                "Remove the link."
            )
        return folder / f"part-{number:05}.parquet"

    def file_schema(self, replacement: Replacement) -> pa.Schema:
        """The schema to write: the layout's, in the order and types of the target's other partitions."""
        return self._schema(replacement, self._checked(replacement))

    def _schema(self, replacement: Replacement, survey: Survey) -> pa.Schema:
        layout, partition = replacement.layout, replacement.partition
        assert layout, "rows are written only once their columns are known"
        if survey.others:
            return survey.others[0].schema.with_metadata(survey.metadata(replacement))
        # In a folder the path holds the partition; readers fail on a column that is in both.
        fields = {field.name: field for field in layout.schema if self.is_file or field.name not in partition}
        fields |= {
            field.name: field.with_nullable(field.type == pa.string()) for field in layout.values
        }  # Twice as fast to write.
        if partition:  # The first partition's types bind the later ones, which may have values where it has none.
            fields |= {name: field.with_type(pa.string()) for name, field in fields.items() if field.type == pa.null()}
        return pa.schema(fields.values(), survey.metadata(replacement))

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[Writer]:
        schema = self.file_schema(replacement)
        with self._staged(replacement.partition, schema) as (staged, rows):
            yield _Writer(self.root, rows, partial(self._publish, replacement, schema, staged, rows))

    def replace_partitions(self, parts: Sequence[Part]) -> None:
        """One partition after the other, each in one step, with the lock held throughout."""
        assert not self.is_file, "a job with many partitions is refused a file"
        first, partitions = parts[0].replacement, [part.replacement.partition for part in parts]
        with writing(self.root), self._locked(first.partition) as check_lock:

            def check() -> None:
                self._control.check()
                check_lock()

            survey = self._checked(first)
            for column in first.partition:
                held = [
                    *(survey.state.spellings[column] if survey.state else ()),
                    *(p.texts[column] for p in partitions),
                ]
                check_spellings(partitions, column, held, self.root, digits_are_numbers=True)
            schema = self._schema(first, survey)
            for part, old in zip(parts, self._surveyor.files_of(partitions), strict=True):
                partition = part.replacement.partition
                with self._staged(partition, schema.with_metadata(survey.metadata(part.replacement))) as (staged, rows):
                    for batch in part.batches():
                        self._control.check()
                        rows.write(batch)
                    rows.finish()
                    staged.prepare(self._control.check)
                    staged.publish(check)
                _remove([file for file in old if file != self.part(partition)], check_lock)

    def clear(self, replacement: Replacement) -> None:
        if not self._checked(replacement).own:
            return
        first = self.part(replacement.partition)
        with writing(self.root), self._locked(replacement.partition) as check_lock:
            survey = self._checked(replacement)
            old = [found.file for found in survey.own]
            if old and not survey.others:  # A file with no rows keeps the target readable.
                schema = survey.own[0].schema.with_metadata(survey.metadata(replace(replacement, model=None)))
                with self._staged(replacement.partition, schema) as (staged, rows):
                    rows.finish()
                    staged.prepare(check_lock)
                    staged.publish(check_lock)
                old = [file for file in old if file != first]
            _remove(old, check_lock)
            if survey.others and self.root.is_local:
                with suppress(OSError):
                    os.rmdir(first.parent.path)

    @contextmanager
    def publishing(self, replacement: Replacement, schema: pa.Schema) -> Iterator[tuple[list[StoragePath], Check]]:
        """Hold the target while files of this schema move in, once it is known to still accept them.

        Yields the partition's present files, and a check that raises if the lock has been lost.
        """
        with writing(self.root), self._locked(replacement.partition) as check_lock:
            survey = self._checked(replacement)
            if survey.others and _types(survey.others[0].schema) != _types(schema):
                raise StorageError(f"Another run has just given {self.root} other column types. Run this one again.")
            yield [found.file for found in survey.own], check_lock

    def _publish(self, replacement: Replacement, schema: pa.Schema, staged: StagedFile, rows: RowWriter) -> None:
        with writing(self.root):
            rows.finish()
            staged.prepare(self._control.check)
        with self.publishing(replacement, schema) as (old, check_lock):

            def check() -> None:
                self._control.check()
                check_lock()

            staged.publish(check)
            _remove([file for file in old if file != self.part(replacement.partition)], check_lock)

    def _checked(self, replacement: Replacement) -> Survey:
        partition = replacement.partition
        if hidden := [name for name in partition if name.startswith(("_", "."))]:
            raise OptionError(f"Parquet readers skip a folder that starts with _ or a dot: rename {listed(hidden)}.")
        self.storage(partition)
        with writing(self.root):
            survey = self._surveyor.survey(replacement)
        if self.is_file and survey.own and survey.own[0].hive_path not in ("", partition.hive_path):
            raise TargetError(
                f"The file {self.root} holds the partition {survey.own[0].hive_path}, which this run would erase. "
                "Use a folder as the target to keep many partitions."
            )
        if survey.state:
            check_replacement(survey.state, replacement)
        return survey

    @contextmanager
    def _staged(self, partition: Partition, schema: pa.Schema) -> Iterator[tuple[StagedFile, RowWriter]]:
        with (
            writing(self.root),
            closing(self.storage(partition).stage(self.part(partition))) as staged,
            closing(RowWriter(staged.file, schema)) as rows,
        ):
            yield staged, rows

    @contextmanager
    def _locked(self, partition: Partition) -> Iterator[Check]:
        storage = self.storage(partition)
        if Promise.LOCK not in storage.needs:
            yield lambda: None
            return
        with leased(storage.claims(), self.root, self._control) as lease:
            yield lease.check


@dataclass(frozen=True)
class _Writer:
    target: StoragePath
    rows: RowWriter
    publish: Callable[[], None]

    def write(self, batch: pa.RecordBatch) -> None:
        with writing(self.target):
            self.rows.write(batch)


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """As a reader finds them: Parquet has no seconds, for one."""
    footer = pa.BufferOutputStream()
    pq.write_metadata(schema, footer)
    return {field.name: field.type for field in pq.read_schema(pa.BufferReader(footer.getvalue()))}


def _remove(files: list[StoragePath], check_lock: Check) -> None:
    for file in files:
        check_lock()
        file.remove()
