"""A Delta or Iceberg table as a target: new files, and one commit that puts them in the place of the old."""

from __future__ import annotations

import json
import random
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import pyarrow as pa

from pca_ops.connectors.files.failures import writing
from pca_ops.connectors.lake.files import NewFile, NewFiles
from pca_ops.connectors.lake.snapshot import PartitionValues, Shape, Snapshot
from pca_ops.connectors.lake.survey import MODEL_PROPERTY, Survey, partition_values, recorded_model
from pca_ops.connectors.lake.table import Change, LakeTable
from pca_ops.connectors.lake.types import refuse_private_types, storable
from pca_ops.connectors.source import Source, TableVersion
from pca_ops.connectors.target import Part, Replacement, Writer
from pca_ops.control import Control, log
from pca_ops.data.budget import Budget
from pca_ops.errors import PCAError, StorageError
from pca_ops.model.version import ModelStamp

_ATTEMPTS = 60
_LONGEST_PAUSE_SECONDS = 2.0
_REQUESTS_AT_ONCE = 16


class FilesGoneError(StorageError):
    """Some of a run's files are not where it wrote them, so it committed none."""


class LakeTarget:
    """Needs no lock. A commit that loses a race checks the table again, and is repeated with the same files."""

    def __init__(self, table: LakeTable, budget: Budget, control: Control) -> None:
        self.table, self._budget, self._control = table, budget, control
        self.table_version: TableVersion | None = None  # that of the run's commit

    def is_read_by(self, source: Source) -> bool:
        return False

    def check(self, replacement: Replacement) -> None:
        if replacement.layout:
            refuse_private_types(replacement.layout.schema, self.table)
        head = self._survey([replacement]).head
        if not head and replacement.layout and replacement.layout.values:
            self._planned(replacement)

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[Writer]:
        with self.draft([replacement]) as draft, draft.files.create(draft.partitions[0]) as file:
            yield _Writer(file.write, lambda: draft.publish([file.finish()]))

    def replace_partitions(self, parts: Sequence[Part]) -> None:
        with self.draft([part.replacement for part in parts]) as draft:
            written = []
            for part, partition in zip(parts, draft.partitions, strict=True):
                with draft.files.create(partition) as file:
                    for batch in part.batches():
                        self._control.check()
                        file.write(batch)
                    written.append(file.finish())
            draft.publish(written)

    def clear(self, replacement: Replacement) -> None:
        for _ in self._attempts():
            survey = self._survey([replacement])
            if not (survey.head and survey.own):
                return
            if self._committed(Change(survey.head.shape, [], survey.own, {})):
                return

    @contextmanager
    def draft(self, replacements: Sequence[Replacement]) -> Iterator[Draft]:
        """Room for the files of these partitions. Unless they are published in the block, they are removed."""
        first, head = replacements[0], self._survey(replacements).head
        assert first.layout, "rows are written only once their columns are known"
        assert first.model, "only a stored version writes rows"
        shape = head.shape if head else self._planned(first)
        files = NewFiles(shape, first.layout.schema, first.model, uuid.uuid4().hex)
        partitions = [partition_values(each.partition, shape, self.table) for each in replacements]
        draft = Draft(self, replacements, files, partitions, creates_table=not head)
        try:
            yield draft
        finally:
            if not draft.may_be_committed:
                draft.discard_all_but([])

    def publish(self, draft: Draft, added: list[NewFile]) -> None:
        """Commit a draft's files, as soon as no other writer comes first."""
        shape = draft.files.shape
        ours = {(shape.data_folder / file.name).path for file in added}
        for _ in self._attempts():
            head = self.table.head()
            if head and any(file.path.path in ours for file in head.files):
                # The answer to the commit was lost, and its client asked again.
                self.table_version = _version_of(head)
                return
            draft.may_be_committed = False
            if not head and not draft.creates_table:
                raise StorageError(f"Another writer has just dropped {self.table}. Run this one again.")
            survey = Survey.checked(self.table, head, draft.replacements, self._budget, self._control)
            if head and not _is_same(head.shape, shape):
                raise StorageError(f"Another writer has just changed the columns of {self.table}. Run this one again.")
            self._control.check()
            draft.may_be_committed = True
            if self._committed(Change(shape, added, survey.own, _properties(head, draft.files.model))):
                return

    def _committed(self, change: Change) -> bool:
        self.table_version = self.table.commit(change)
        return self.table_version is not None

    def _attempts(self) -> Iterator[int]:
        for attempt in range(_ATTEMPTS):
            self._control.check()
            yield attempt
            log.info("Another writer has just committed to %s, so this run tries again.", self.table)
            time.sleep(random.uniform(0, min(0.05 * 2**attempt, _LONGEST_PAUSE_SECONDS)))
        raise StorageError(f"Other writers kept committing to {self.table}, so this run published nothing.")

    def _survey(self, replacements: Sequence[Replacement]) -> Survey:
        return Survey.checked(self.table, self.table.head(), replacements, self._budget, self._control)

    def _planned(self, replacement: Replacement) -> Shape:
        assert replacement.layout
        schema = pa.schema({field.name: storable(field.type) for field in replacement.layout.schema})
        return self.table.plan(schema, list(replacement.partition))


@dataclass
class Draft:
    """A commit in the making."""

    target: LakeTarget
    replacements: Sequence[Replacement]
    files: NewFiles
    partitions: list[PartitionValues]  # those of the replacements, in the table's types
    creates_table: bool
    may_be_committed: bool = False  # Even after a refused commit, its files stay until the table shows it failed.

    def publish(self, written: list[NewFile]) -> None:
        """Replace the partitions with these files."""
        added, root = [file for file in written if file.rows], self.files.shape.data_folder
        with writing(root), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            if not all(pool.map(lambda file: (root / file.name).details(), added)):
                raise FilesGoneError(
                    f"This run's new files are gone from {root}, so it published nothing. Let the table's VACUUM, or "
                    "its removal of orphan files, spare those that are younger than a run takes."
                )
        self.target.publish(self, added)

    def discard_all_but(self, kept: list[NewFile]) -> None:
        """Remove this run's other files, also those of tasks that never reported."""
        root, names = self.files.shape.data_folder, {file.name for file in kept}
        try:
            with writing(root):
                for folder in map(self.files.folder, self.partitions):
                    for name in (root / folder).names():
                        if self.files.run in name and folder + name not in names:
                            (root / f"{folder}{name}").remove()
        except PCAError as error:
            log.warning("Some unpublished files were not removed. %s", error)


@dataclass(frozen=True)
class _Writer:
    write: Callable[[pa.RecordBatch], None]
    publish: Callable[[], None]


def _is_same(first: Shape, second: Shape) -> bool:
    """Whether files that were written for one suit the other."""
    if not first.schema.equals(second.schema, check_metadata=True):
        return False
    return (first.partition_by, first.data_folder.path) == (second.partition_by, second.data_folder.path)


def _version_of(head: Snapshot) -> TableVersion:
    return TableVersion(str(head.folder), head.version)


def _properties(head: Snapshot | None, model: ModelStamp) -> dict[str, str]:
    """A refit changes none, since in Delta that would fail the commits of all other writers."""
    recorded = recorded_model(head) if head else None
    if recorded and (recorded.family, recorded.features) == (model.family, model.features):
        return {}
    return {MODEL_PROPERTY: json.dumps(asdict(model))}
