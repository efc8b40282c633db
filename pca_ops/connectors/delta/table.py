"""A Delta table at a path."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import deltalake
import pyarrow as pa

from pca_ops.connectors.delta.actions import commit_content
from pca_ops.connectors.delta.deletion_vectors import read_deletion_vector
from pca_ops.connectors.delta.features import refuse_unread, refuse_unwritten
from pca_ops.connectors.delta.log import DeltaLog, commit_name
from pca_ops.connectors.delta.snapshot import shape_of, snapshot_of
from pca_ops.connectors.files.failures import reading, writing
from pca_ops.connectors.files.kinds import proven_storage, refuse_inside_table
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Promise, Storage
from pca_ops.connectors.lake.deletes import DeletedRows
from pca_ops.connectors.lake.files import model_of
from pca_ops.connectors.lake.snapshot import DataFile, Shape, Snapshot
from pca_ops.connectors.lake.table import Change
from pca_ops.connectors.lake.types import holds_struct, with_fields
from pca_ops.connectors.parquet.listing import is_hidden
from pca_ops.connectors.source import TableVersion
from pca_ops.control import log
from pca_ops.errors import DataError, PCAError, TargetError, listed
from pca_ops.spec.filters import Filter

_CHECKPOINT_EVERY = 10  # commits, as in Spark
_REQUESTS_AT_ONCE = 16


class DeltaTable:
    """A commit is the next numbered file of the log, which the storage lets only one writer create."""

    def __init__(self, root: StoragePath, version: int | None, scratch: Path) -> None:
        self._root, self._version = root, version
        self._log, self._plan_folder = DeltaLog(root, scratch / "table"), scratch / "new"
        self._head: deltalake.DeltaTable | None = None
        self._planned: deltalake.DeltaTable | None = None

    def __str__(self) -> str:
        return f"the Delta table {self._root}"

    def snapshot(self, filters: Sequence[Filter]) -> Snapshot:
        with reading(self._root), self._translating(f"Cannot read {self}", DataError):
            if not (table := self._load(self._version)):
                raise DataError(f"There is no Delta table at {self._root}: no commit is in its log. Check the path.")
            refuse_unread(table, self)
            return snapshot_of(table, self._root, filters)

    def deleted_rows(self, files: Sequence[DataFile]) -> dict[StoragePath, DeletedRows]:
        vectors = {file.path: file.entry.deletion_vector for file in files if file.entry.deletion_vector}
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            rows = pool.map(lambda descriptor: read_deletion_vector(descriptor, self._root), vectors.values())
            return dict(zip(vectors, rows, strict=True))

    def head(self) -> Snapshot | None:
        with writing(self._root), self._translating(f"Cannot write {self}", TargetError):
            self._storage  # noqa: B018  Storage that could lose a commit is refused before any row is read.
            self._head = self._load(None)
            if not self._head:
                self._refuse_other_files()
                return None
            refuse_unwritten(self._head, self)
            head = snapshot_of(self._head, self._root)
        names = head.shape.stored_names
        if nested := [
            name for name in names if names[name] != name and holds_struct(head.shape.schema.field(name).type)
        ]:
            raise TargetError(f"Cannot write {self}: it uses 'columnMapping' on the structs in {listed(nested)}.")
        return head

    def plan(self, schema: pa.Schema, partition_by: list[str]) -> Shape:
        shutil.rmtree(self._plan_folder, ignore_errors=True)
        with self._translating(f"Cannot create {self}", TargetError):
            columns = deltalake.Schema(list(map(self._column, schema)))
            self._planned = deltalake.DeltaTable.create(self._plan_folder, columns, partition_by=partition_by)
            return shape_of(self._planned, self._root)

    def commit(self, change: Change) -> TableVersion | None:
        table = self._head or self._planned
        assert table, "a new table is planned first"
        version = table.version() + 1 if self._head else 0
        content = commit_content(change, table, is_new=not self._head)
        with writing(self._root):
            if not self._storage.put(self._log.folder / commit_name(version), content, overwrite=False):
                return None
        if _is_due_for_checkpoint(table, version):
            self._checkpoint(version)
        return TableVersion(str(self._root), version)

    @cached_property
    def _storage(self) -> Storage:
        refuse_inside_table(self._root, self._root.resolved().parent, TargetError)
        return proven_storage(self._root, False, {Promise.CREATE_IF_ABSENT}, TargetError)

    def _load(self, version: int | None) -> deltalake.DeltaTable | None:
        if self._log.fetch(version) is None:
            return None
        return deltalake.DeltaTable(self._log.local_root)

    def _refuse_other_files(self) -> None:
        """Those of another first run, alive or killed, may stay."""
        details = self._root.details()
        if details and details["type"] != "directory":
            raise TargetError(f"The target {self._root} is a file, and a Delta table is a folder.")
        if others := [name for name in self._root.files() if not is_hidden(name) and not model_of(self._root / name)]:
            raise TargetError(
                f"The target {self._root} is no Delta table and holds {listed(others, 3)}, so it is left alone. "
                "Create the table in an empty folder."
            )

    def _column(self, field: pa.Field) -> deltalake.Field:
        try:
            return deltalake.Field.from_arrow(_without_uuids(field))
        except Exception:  # deltalake raises the base class.
            raise TargetError(f"Delta has no type for column {field.name!r}, which is {field.type}.") from None

    def _checkpoint(self, version: int) -> None:
        """Spares readers the commits up to this one. The rows are published by now, so a failure is only logged."""
        try:
            with writing(self._root), self._translating(f"Cannot write a checkpoint of {self}", TargetError):
                if table := self._load(version):
                    table.create_checkpoint()
                for name in (f"{version:020}.checkpoint.parquet", "_last_checkpoint"):
                    content = (self._log.local_folder / name).read_bytes()
                    self._storage.put(self._log.folder / name, content, overwrite=name == "_last_checkpoint")
        except PCAError as error:
            log.warning("%s", error)

    @contextmanager
    def _translating(self, problem: str, refusal: type[PCAError]) -> Iterator[None]:
        """deltalake sees only the local copy, so no retry mends what it finds."""
        try:
            yield
        except (deltalake.exceptions.DeltaError, pa.ArrowInvalid) as error:
            cause = " ".join(str(error).split()).replace(str(self._log.local_root), str(self._root))
            raise refusal(f"{problem}: {cause}") from None


def _without_uuids(field: pa.Field) -> pa.Field:
    if field.type == pa.uuid():
        return field.with_type(pa.binary())
    return field.with_type(with_fields(field.type, _without_uuids))


def _is_due_for_checkpoint(table: deltalake.DeltaTable, version: int) -> bool:
    if "v2Checkpoint" in (table.protocol().writer_features or []):
        return False
    interval = table.metadata().configuration.get("delta.checkpointInterval", "")
    return version > 0 and version % (int(interval or 0) or _CHECKPOINT_EVERY) == 0
