"""One version of a Delta table, as deltalake describes it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from pydantic.alias_generators import to_camel

from pca_ops.connectors.delta.paths import file_at
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lake.snapshot import FIELD_ID, STORED_NAMES, WRITTEN_ID, DataFile, Shape, Snapshot
from pca_ops.connectors.lake.types import with_fields
from pca_ops.spec.filters import Filter

_MAPPED_NAME, _MAPPED_ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"


@dataclass(frozen=True)
class Entry:
    """What the log says of a file. Its URI and its deletion vector identify it together."""

    uri: str
    size: int
    deletion_vector: dict[str, Any] | None


def snapshot_of(table: DeltaTable, root: StoragePath, filters: Sequence[Filter] = ()) -> Snapshot:
    """The table's files, less those whose statistics show that no row passes the filters."""
    shape = shape_of(table, root)
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
    if filters and actions.num_rows:
        from pca_ops.connectors.delta.statistics import narrowed  # Arrow's kernels take long to load.

        actions = narrowed(actions, shape.schema, filters)
    vectors = [None] * actions.num_rows
    if "deletion_vector" in actions.schema.names:
        vectors = actions["deletion_vector"].to_pylist()
    files = []
    for index, vector in enumerate(vectors):
        uri, size = actions["path"][index].as_py(), actions["size_bytes"][index].as_py()
        descriptor = vector and {to_camel(key): value for key, value in vector.items() if value is not None}
        partition = {column: actions["partition"][index][column] for column in shape.partition_by}
        files.append(DataFile(file_at(uri, root), partition, Entry(uri, size, descriptor)))
    return Snapshot(table.version(), root, shape, files, table.metadata().configuration, {})


def shape_of(table: DeltaTable, root: StoragePath) -> Shape:
    """Delta's files leave out the partition's columns."""
    metadata = table.metadata()
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    schema = pa.schema(map(partial(_annotated, mode), pa.schema(table.schema().to_arrow())))
    stored = {field.name: stored_name(field) for field in schema if field.name not in metadata.partition_columns}
    return Shape(schema, metadata.partition_columns, root, stored)


def stored_name(field: pa.Field) -> str:
    """The name of a column in files, statistics and partition values."""
    return str(json.loads(field.metadata[STORED_NAMES])[0])


def _annotated(mode: str, field: pa.Field) -> pa.Field:
    given = (field.metadata or {}) if mode != "none" else {}
    metadata = {STORED_NAMES: json.dumps([given.get(_MAPPED_NAME, field.name.encode()).decode()]).encode()}
    if _MAPPED_ID in given:
        metadata[FIELD_ID if mode == "id" else WRITTEN_ID] = given[_MAPPED_ID]
    return pa.field(field.name, with_fields(field.type, partial(_annotated, mode)), field.nullable, metadata)
