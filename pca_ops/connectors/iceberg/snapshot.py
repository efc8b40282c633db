"""One snapshot of an Iceberg table, as PyIceberg plans it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.partitioning import PartitionField
from pyiceberg.schema import Schema
from pyiceberg.table import DataScan, FileScanTask, Table
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform, VoidTransform

from pca_ops.connectors.iceberg.catalog import Files
from pca_ops.connectors.lake.snapshot import FIELD_ID, STORED_NAMES, DataFile, PartitionValues, Shape, Snapshot
from pca_ops.connectors.lake.types import unannotated, with_fields


def snapshot_of(table: Table, scan: DataScan, files: Files) -> Snapshot:
    """The files that a scan of the table plans. Raises NotImplementedError for what cannot be read."""
    columns, snapshot = scan.projection(), scan.snapshot()
    shape = shape_of(table, columns, files)
    kinds = {int(field.metadata[FIELD_ID]): field.with_type(unannotated(field.type)) for field in shape.schema}
    data_files = [
        DataFile(files.path(task.file.file_path), _partition(task, table, kinds), task) for task in _planned(scan)
    ]
    defaults = {
        field.name: pa.scalar(field.initial_default, kinds[field.field_id].type)
        for field in columns.fields
        if field.initial_default is not None
    }
    version = snapshot.snapshot_id if snapshot else None
    return Snapshot(version, files.path(table.location()), shape, data_files, table.properties, defaults)


def shape_of(table: Table, columns: Schema, files: Files) -> Shape:
    """Iceberg's files hold every column, and each with its id."""
    names = dict(_mapped_names(table.name_mapping() or []))
    schema = pa.schema(map(partial(_annotated, names), schema_to_pyarrow(columns)))
    partition_by = [columns.find_column_name(field.source_id) or field.name for field in partition_fields(table)]
    folder = files.path(table.location_provider().data_path)
    return Shape(schema, partition_by, folder, {name: name for name in schema.names})


def partition_fields(table: Table) -> list[PartitionField]:
    """Those that tell new files apart. Format version 1 keeps a dropped one, which is always NULL."""
    return [field for field in table.spec().fields if not isinstance(field.transform, VoidTransform)]


def _planned(scan: DataScan) -> list[FileScanTask]:
    try:
        tasks = list(scan.plan_files())
    except (ValueError, NotImplementedError) as error:
        if "equality deletes" not in str(error):  # PyIceberg has no type for it.
            raise
        raise NotImplementedError("it has equality deletes. Compact it, so that its files lose those rows") from None
    for task in tasks:
        if task.file.file_format != FileFormat.PARQUET:
            raise NotImplementedError(f"it has {task.file.file_format.name} files, and only Parquet is read")
        if task.file.key_metadata:
            raise NotImplementedError("it has encrypted files, and this stage takes no decryption keys")
    if len({task.file.file_path for task in tasks}) < len(tasks):
        raise NotImplementedError("it lists a file twice, so that file's rows count twice. Remove one of the entries")
    return tasks


def _partition(task: FileScanTask, table: Table, kinds: dict[int, pa.Field]) -> PartitionValues:
    """Each file follows the partitioning of its own time."""
    values = {}
    for position, part in enumerate(table.specs()[task.file.spec_id].fields):
        column = kinds.get(part.source_id)
        if column is not None and isinstance(part.transform, IdentityTransform) and column.type != pa.uuid():
            values[column.name] = pa.scalar(task.file.partition[position], column.type)
    return values


def _mapped_names(fields: Iterable[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _mapped_names(field.fields)


def _annotated(names: dict[int | None, list[str]], field: pa.Field) -> pa.Field:
    identity = field.metadata[FIELD_ID]
    metadata = {FIELD_ID: identity, STORED_NAMES: json.dumps(names.get(int(identity), []))}
    return pa.field(field.name, with_fields(field.type, partial(_annotated, names)), field.nullable, metadata)
