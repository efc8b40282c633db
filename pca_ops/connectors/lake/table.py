"""What a format does for the source and the target that the two share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lake.deletes import DeletedRows
from pca_ops.connectors.lake.files import NewFile
from pca_ops.connectors.lake.snapshot import DataFile, Shape, Snapshot
from pca_ops.connectors.source import TableVersion
from pca_ops.spec.filters import Filter


@dataclass(frozen=True)
class Change:
    """What one commit does."""

    shape: Shape
    added: list[NewFile]
    removed: list[DataFile]
    properties: Mapping[str, str]  # only those that change


class LakeTable(Protocol):
    """A Delta or Iceberg table, which need not exist yet. Its `str` names it in messages."""

    def snapshot(self, filters: Sequence[Filter]) -> Snapshot:
        """The version to read, less any files that its statistics rule out. Refuses a feature that cannot be read."""

    def deleted_rows(self, files: Sequence[DataFile]) -> dict[StoragePath, DeletedRows]:
        """The deleted rows of those of these files that have any."""

    def head(self) -> Snapshot | None:
        """The newest version, or None where a table may be created. Refuses a table that cannot be written safely."""

    def plan(self, schema: pa.Schema, partition_by: list[str]) -> Shape:
        """The shape of a new table with these columns. Only a commit creates it."""

    def commit(self, change: Change) -> TableVersion | None:
        """Apply a change to what `head` last gave, in one step. None if another writer has committed since."""
