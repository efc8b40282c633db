"""Delta or Iceberg as Spark's target: each task writes a file into the table's folder, and the driver commits them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark import TaskContext

from pca_ops.connectors.lake.files import NewFile, NewFiles
from pca_ops.connectors.lake.snapshot import PartitionValues
from pca_ops.connectors.lake.target import Draft, FilesGoneError, LakeTarget
from pca_ops.connectors.target import Replacement
from pca_ops.data.output import Findings, Scorer
from pca_ops.engines.base import Staged
from pca_ops.engines.passes import LocalRows
from pca_ops.engines.spark.rows import SparkRows
from pca_ops.errors import TargetError
from pca_ops.linalg.rows import merge_optional


@dataclass(frozen=True)
class _Written:
    """The file of a task which ran twice, or died, is in no report, and so is never committed."""

    files: list[NewFile]
    findings: Findings | None

    def merge(self, other: _Written) -> _Written:
        return _Written(self.files + other.files, merge_optional(Findings.merge, self.findings, other.findings))


class LakeOutput:
    """Publishes in one commit, by the same code as the local engine."""

    def __init__(self, target: LakeTarget) -> None:
        self._target = target

    @contextmanager
    def stage(self, rows: SparkRows, scorer: Scorer, replacement: Replacement) -> Iterator[Staged]:
        with self._target.draft([replacement]) as draft:
            write = partial(_write, scorer, draft.files, draft.partitions[0])
            written = rows.each(write, _Written.merge, "Transforming") or _Written([], None)
            yield Staged(written.findings, partial(_publish, draft, written.files))


def _write(scorer: Scorer, files: NewFiles, partition: PartitionValues, rows: LocalRows) -> _Written:
    with files.create(partition, TaskContext.get().partitionId()) as file:  # type: ignore[union-attr]
        findings = rows.score(scorer, file.write)
        return _Written([file.finish()], findings)


def _publish(draft: Draft, files: list[NewFile]) -> None:
    try:
        draft.publish(files)
    except FilesGoneError:
        raise TargetError(
            f"Spark's executors do not see {draft.files.shape.data_folder}, or the table's upkeep has removed their "
            "files. Put the target on storage that they share."
        ) from None
    draft.discard_all_but([file for file in files if file.rows])
