"""The lines of a commit. deltalake's own name no deletion vector, and so would leave a file that has one."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from deltalake import DeltaTable

from pca_ops.connectors.delta.snapshot import stored_name
from pca_ops.connectors.lake.files import NewFile, partition_text
from pca_ops.connectors.lake.snapshot import DataFile, PartitionValues, Shape
from pca_ops.connectors.lake.table import Change

Action = dict[str, dict[str, Any]]


def commit_content(change: Change, table: DeltaTable, is_new: bool) -> bytes:
    """The log's file for a change. Where the table `is_new`, `table` is an empty one of its shape."""
    actions = _actions(change, table, is_new, now=time.time_ns() // 1_000_000)
    return "".join(f"{json.dumps(action)}\n" for action in actions).encode()


def _actions(change: Change, table: DeltaTable, is_new: bool, now: int) -> Iterator[Action]:
    parameters = {"mode": "Overwrite", "partitionBy": json.dumps(change.shape.partition_by)}
    yield {
        "commitInfo": {
            "timestamp": now,
            "operation": "WRITE",
            "operationParameters": parameters,
            "isBlindAppend": False,
            "engineInfo": "airflow-provider-pca",
        }
    }
    if is_new:
        yield _protocol(table)
    if is_new or change.properties:
        yield _metadata(table, change)
    yield from (_remove(file, change.shape, now) for file in change.removed)
    yield from (_add(file, change.shape, now) for file in change.added)


def _protocol(table: DeltaTable) -> Action:
    protocol = table.protocol()
    entries = {
        "minReaderVersion": protocol.min_reader_version,
        "minWriterVersion": protocol.min_writer_version,
        "readerFeatures": protocol.reader_features,
        "writerFeatures": protocol.writer_features,
    }
    return {"protocol": {name: value for name, value in entries.items() if value is not None}}


def _metadata(table: DeltaTable, change: Change) -> Action:
    metadata = table.metadata()
    return {
        "metaData": {
            "id": metadata.id,
            "name": metadata.name,
            "description": metadata.description,
            "format": {"provider": "parquet", "options": metadata.format_options},
            "schemaString": table.schema().to_json(),
            "partitionColumns": metadata.partition_columns,
            "createdTime": metadata.created_time,
            "configuration": {**metadata.configuration, **change.properties},
        }
    }


def _remove(file: DataFile, shape: Shape, now: int) -> Action:
    action = {
        "path": file.entry.uri,
        "deletionTimestamp": now,
        "dataChange": True,
        "extendedFileMetadata": True,
        "partitionValues": _partition_values(file.partition, shape),
        "size": file.entry.size,
    }
    if file.entry.deletion_vector:
        action["deletionVector"] = file.entry.deletion_vector
    return {"remove": action}


def _add(file: NewFile, shape: Shape, now: int) -> Action:
    bounds = {shape.stored_names[name]: found for name, found in file.bounds.items()}
    statistics = {
        "numRecords": file.rows,
        "minValues": {name: found.lowest for name, found in bounds.items() if found.lowest is not None},
        "maxValues": {name: found.highest for name, found in bounds.items() if found.highest is not None},
        "nullCount": {name: found.nulls for name, found in bounds.items()},
    }
    return {
        "add": {
            "path": quote(file.name, safe="/="),
            "partitionValues": _partition_values(file.partition, shape),
            "size": file.size,
            "modificationTime": now,
            "dataChange": True,
            "stats": json.dumps(statistics, default=str),
        }
    }


def _partition_values(partition: PartitionValues, shape: Shape) -> dict[str, str]:
    return {stored_name(shape.schema.field(column)): partition_text(value) for column, value in partition.items()}
