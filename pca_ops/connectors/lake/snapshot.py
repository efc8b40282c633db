"""A table at one version, in terms that both formats have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pca_ops.connectors.files.path import StoragePath

# In the metadata of a table's field, at any depth: its id, and the JSON list of its names in files without ids.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"pca_ops.stored_names"
WRITTEN_ID = b"pca_ops.written_id"  # an id that new files must carry, though readers go by the name

PartitionValues = Mapping[str, pa.Scalar]


@dataclass(frozen=True)
class DataFile:
    """A Parquet file that belongs to a snapshot."""

    path: StoragePath
    partition: PartitionValues  # the columns that have one value in all its rows
    entry: Any  # the format's own record of it


@dataclass(frozen=True)
class Shape:
    """A table's columns, and how its new files are laid out."""

    schema: pa.Schema
    partition_by: list[str]
    data_folder: StoragePath
    stored_names: dict[str, str]  # of the columns that a new file holds


@dataclass(frozen=True)
class Snapshot:
    """The files that make up a table's rows. Later commits do not change it."""

    version: int | None  # None in an Iceberg table that never had rows
    folder: StoragePath
    shape: Shape
    files: list[DataFile]
    properties: Mapping[str, str]
    defaults: PartitionValues  # what a column holds in files from before it was added, where that is not NULL
