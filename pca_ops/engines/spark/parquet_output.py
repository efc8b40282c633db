"""Parquet as Spark's target: each task writes a hidden file, and the driver moves those that count into place."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from pca_ops.connectors.files.place import Place
from pca_ops.connectors.parquet.file import opened
from pca_ops.connectors.parquet.sink import ParquetSink, RowWriter
from pca_ops.connectors.target import Replacement
from pca_ops.control import log
from pca_ops.data.output import Layout, Scorer
from pca_ops.engines.base import Staged
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.cluster import Cluster
from pca_ops.engines.spark.leftovers import is_abandoned, staging_name
from pca_ops.engines.spark.rows import SparkRows
from pca_ops.engines.spark.tasks import Batches
from pca_ops.errors import StorageError, TargetError
from pca_ops.fitting.monitor import Outliers
from pca_ops.linalg.rows import merge_optional

_MARKER = "driver.staged"
_COPIES_AT_ONCE = 16


@dataclass(frozen=True)
class _Written:
    """Files in row order. That of a task which ran twice, or died, is in no report, and so is never published."""

    names: list[str]
    outliers: Outliers | None

    def merge(self, other: _Written) -> _Written:
        return _Written(self.names + other.names, merge_optional(Outliers.merge, self.outliers, other.outliers))


class ParquetOutput:
    def __init__(self, cluster: Cluster, sink: ParquetSink) -> None:
        self._cluster, self._sink = cluster, sink
        self._target = replace(sink.place, path=sink.place.canonical) if sink.place.is_local else sink.place

    @contextmanager
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> Iterator[Staged]:
        schema, folder = self._sink.file_schema(scorer.layout), self._open_staging()
        try:
            written = rows.each(partial(_write, scorer, schema, folder), _Written.merge, "Transforming")
            written = written or _Written([], None)
            yield Staged(written.outliers, partial(self._publish, folder, written.names, schema, scorer.layout))
        finally:
            _discard(folder)

    def _open_staging(self) -> Place:
        """Beside the target where possible, since some readers take any file inside it, however it is named."""
        target = self._target
        parents = [target.parent] * (target.parent.path != "/" or target.is_local) + [target] * (not self._sink.is_file)
        for parent in parents[-1:] if target.is_local and os.path.ismount(target.path) else parents:
            folder = parent / f".{staging_name(target.name)}"
            try:
                if folder.is_local:
                    os.makedirs(folder.path)
                folder.fs.pipe_file((folder / _MARKER).path, b"")
            except OSError as error:
                refusal = error
                continue
            with suppress(OSError):
                for path in parent.fs.ls(parent.path, detail=False):
                    if is_abandoned(name := path.rpartition("/")[2], target.name):
                        _discard(parent / name)
            return folder
        raise StorageError(f"Cannot write {self._sink.place}: {refusal}. Its previous rows are intact.")

    def _publish(self, folder: Place, names: list[str], schema: pa.Schema, layout: Layout) -> None:
        sink = self._sink
        if sink.is_file and len(names) > 1:
            with self._cluster.running():
                one_task, join = self._cluster.session.range(0, 1, 1, 1), partial(_join, folder, names, schema)
                names = [self._cluster.map(one_task, join, "name string").collect()[0].name]
        # Of one width, so that readers which sort names as text keep the rows' order.
        places = [self._target] if sink.is_file else [sink.folder / f"part-{n:05}.parquet" for n in range(len(names))]
        with sink.publishing(layout) as old:
            old = places[: len(old)] if sink.is_file else old
            kept = [folder / f"previous-{index}.staged" for index in range(len(old))]
            try:
                _in_parallel(_keep, old, kept)
            except OSError as error:
                raise StorageError(f"Cannot write {sink.place}: {error}. Its previous rows are intact.") from None
            self._cluster.control.check()
            try:
                self._replace(old, [folder / name for name in names], places)
            except OSError as error:
                raise StorageError(f"Cannot write {sink.place}: {error}. {self._restore(places, kept, old)}") from None

    def _replace(self, old: list[Place], staged: list[Place], places: list[Place]) -> None:
        if self._target.is_local:
            os.makedirs(self._sink.folder.path, exist_ok=True)
            for file in staged if old else []:
                with suppress(FileNotFoundError):
                    shutil.copymode(old[0].path, file.path)
        _in_parallel(_put, staged, places)
        taken = {place.path for place in places}
        self._sink.remove([file for file in old if file.path not in taken])

    def _restore(self, places: list[Place], kept: list[Place], old: list[Place]) -> str:
        try:
            self._replace(places, kept, old)
        except OSError:
            return "It may hold a mix of old and new files until the run is repeated."
        return "Its previous rows are intact."


def _write(scorer: Scorer, schema: pa.Schema, folder: Place, rows: LocalRows) -> _Written | None:
    if not folder.fs.exists((folder / _MARKER).path):
        raise TargetError(f"Spark's executors do not see {folder.parent}. Put the target on storage that they share.")
    with _new_file(folder, schema) as (name, writer):
        outliers = rows.score(scorer, writer.write)
    return _Written([name], outliers) if rows.tally.read > rows.tally.dropped else None


def _join(folder: Place, names: list[str], schema: pa.Schema, batches: Batches) -> Batches:
    with _new_file(folder, schema) as (joined, writer):
        for name in names:
            with opened(folder / name) as file:
                for group in range(file.num_row_groups):
                    for batch in file.read_row_group(group).to_batches():
                        writer.write(batch)
    yield pa.RecordBatch.from_pydict({"name": [joined]})


@contextmanager
def _new_file(folder: Place, schema: pa.Schema) -> Iterator[tuple[str, RowWriter]]:
    place = folder / f"{uuid.uuid4().hex}.staged"
    with place.fs.open(place.path, "wb") as file, closing(RowWriter(file, schema)) as writer:
        yield place.name, writer
        writer.finish()
        if place.is_local:
            file.flush()
            os.fsync(file.fileno())


def _keep(file: Place, copy: Place) -> None:
    if file.is_local:
        with suppress(OSError):  # Some network file systems have no hard links.
            os.link(file.path, copy.path)
            return
    file.fs.cp_file(file.path, copy.path)


def _put(staged: Place, place: Place) -> None:
    """In one step. An object store copies on its own side, so that no row passes through the driver."""
    (os.replace if place.is_local else place.fs.cp_file)(staged.path, place.path)


def _in_parallel(step: Callable[[Place, Place], None], sources: Iterable[Place], places: Iterable[Place]) -> None:
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(step, sources, places))


def _discard(folder: Place) -> None:
    try:
        folder.fs.rm(folder.path, recursive=True)
    except OSError as error:
        log.warning("Cannot remove the staged files in %s: %s", folder, error)
