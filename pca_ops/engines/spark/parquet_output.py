"""Parquet as Spark's target: each task writes a hidden file, and the driver moves those that count into place."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from pca_ops.connectors.files.disk import can_stage_beside
from pca_ops.connectors.files.failures import is_lasting, writing
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Check, Storage
from pca_ops.connectors.parquet.file import opened
from pca_ops.connectors.parquet.target import ParquetTarget
from pca_ops.connectors.parquet.writer import RowWriter
from pca_ops.connectors.target import Replacement
from pca_ops.control import log
from pca_ops.data.output import Findings, Scorer
from pca_ops.engines.base import Staged
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.leftovers import is_abandoned, staging_name
from pca_ops.engines.spark.rows import SparkRows
from pca_ops.engines.spark.tasks import Batches
from pca_ops.errors import PCAError, StorageError, TargetError
from pca_ops.linalg.rows import merge_optional

_MARKER = "driver.staged"
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class _Written:
    """Files in row order. That of a task which ran twice, or died, is in no report, and so is never published."""

    names: list[str]
    findings: Findings | None

    def merge(self, other: _Written) -> _Written:
        return _Written(self.names + other.names, merge_optional(Findings.merge, self.findings, other.findings))


class ParquetOutput:
    """Publishes under the same lock, and by the same rule, as the local engine."""

    def __init__(self, cluster: Cluster, target: ParquetTarget) -> None:
        self._cluster, self._target = cluster, target
        self._root = _real(target.root)

    @contextmanager
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> Iterator[Staged]:
        schema = self._target.file_schema(replacement)
        with writing(self._root):
            folder = self._open_staging()
        try:
            written = rows.each(partial(_write, scorer, schema, folder), _Written.merge, "Transforming")
            written = written or _Written([], None)
            yield Staged(written.findings, partial(self._publish, folder, written.names, schema, replacement))
        finally:
            _discard(folder)

    def _open_staging(self) -> StoragePath:
        """Beside the target where possible, since some readers take any file inside it, however it is named."""
        root = self._root
        if self._target.is_file:
            return self._staging_in(root.parent)
        has_room_beside = root.parent.path != "/"
        if root.is_local:
            has_room_beside = not os.path.isdir(root.path) or can_stage_beside(Path(root.path))
        if has_room_beside:
            try:
                return self._staging_in(root.parent)
            except Exception as error:  # A role may be confined to the target.
                if not is_lasting(error):
                    raise
        return self._staging_in(root)

    def _staging_in(self, parent: StoragePath) -> StoragePath:
        folder = parent / f".{staging_name(self._root.name)}"
        if folder.is_local:
            os.makedirs(folder.path)
        with folder.fs.open((folder / _MARKER).path, "wb") as marker:
            marker.write(b"driver")
        with suppress(PCAError), writing(parent):
            for name in parent.names():
                if is_abandoned(name, self._root.name):
                    _discard(parent / name)
        return folder

    def _publish(self, folder: StoragePath, names: list[str], schema: pa.Schema, replacement: Replacement) -> None:
        target, storage = self._target, self._target.storage(replacement.partition)
        if target.is_file and len(names) > 1:
            with self._cluster.running():
                one_task, join = self._cluster.session.range(0, 1, 1, 1), partial(_join, folder, names, schema)
                names = [self._cluster.map(one_task, join, "name string").collect()[0].name]
        new = {_real(target.part(replacement.partition, number)): folder / name for number, name in enumerate(names)}
        with target.publishing(replacement, schema) as (present, check_lock):
            old = list(map(_real, present))
            swap = _Swap(storage, check_lock)
            self._cluster.control.check()
            if target.is_file:
                swap.replace(old, new)
                return
            kept = {file: folder / f"previous-{index}.staged" for index, file in enumerate(old)}
            _for_each(list(kept), lambda file: storage.copy(file, kept[file]))
            try:
                with writing(self._root):
                    swap.replace(old, new)
            except PCAError as error:
                raise type(error)(f"{error} {swap.undo(list(new), kept)}") from None


@dataclass(frozen=True)
class _Swap:
    """Changes a partition's files, each only while the lock is held."""

    storage: Storage
    check_lock: Check

    def replace(self, old: list[StoragePath], new: dict[StoragePath, StoragePath]) -> None:
        """`new` maps each destination to the file that goes there."""
        if old and old[0].is_local:
            for staged in new.values():
                with suppress(OSError):
                    shutil.copymode(old[0].path, staged.path)
        _for_each(list(new), lambda file: self._put(new[file], file))
        _for_each([file for file in old if file not in new], self._remove)
        self.check_lock()  # Had it been lost between a check and its change, only a retry would put that right.

    def undo(self, written: list[StoragePath], kept: dict[StoragePath, StoragePath]) -> str:
        """Put the old files back, and say whether that worked."""
        try:
            with writing(self.storage.dataset):
                self.replace(written, kept)
        except (StorageError, TargetError):
            return "It may hold a mix of old and new files until the run is repeated."
        return "Its previous rows are intact."

    def _put(self, staged: StoragePath, destination: StoragePath) -> None:
        self.check_lock()
        self.storage.move(staged, destination)

    def _remove(self, file: StoragePath) -> None:
        self.check_lock()
        file.remove()


def _write(scorer: Scorer, schema: pa.Schema, folder: StoragePath, rows: LocalRows) -> _Written | None:
    with writing(folder):
        if not (folder / _MARKER).details():
            raise TargetError(
                f"Spark's executors do not see {folder.parent}. Put the target on storage that they share."
            )
    with _new_file(folder, schema) as (name, writer):
        findings = rows.score(scorer, writer.write)
    return _Written([name], findings) if rows.tally.read > rows.tally.dropped else None


def _join(folder: StoragePath, names: list[str], schema: pa.Schema, batches: Batches) -> Batches:
    with _new_file(folder, schema) as (joined, writer):
        for name in names:
            with opened(folder / name) as file:
                for group in range(file.num_row_groups):
                    for batch in file.read_row_group(group).to_batches():
                        writer.write(batch)
    yield pa.RecordBatch.from_pydict({"name": [joined]})


@contextmanager
def _new_file(folder: StoragePath, schema: pa.Schema) -> Iterator[tuple[str, RowWriter]]:
    staged = folder / f"{uuid.uuid4().hex}.staged"
    with writing(folder), staged.fs.open(staged.path, "wb") as file, closing(RowWriter(file, schema)) as writer:
        yield staged.name, writer
        writer.finish()
        if staged.is_local:
            file.flush()
            os.fsync(file.fileno())


def _real(file: StoragePath) -> StoragePath:
    """With links followed, as a rename does not."""
    return replace(file, path=file.canonical) if file.is_local else file


def _for_each(files: list[StoragePath], step: Callable[[StoragePath], None]) -> None:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(step, files))


def _discard(folder: StoragePath) -> None:
    """Not by fsspec's `rm`, which takes a [ in the path for a pattern."""
    try:
        with writing(folder):
            if folder.is_local:
                shutil.rmtree(folder.path)
            else:
                _for_each([folder / name for name in folder.files()], StoragePath.remove)
    except PCAError as error:
        log.warning("The staged files were not removed. %s", error)
