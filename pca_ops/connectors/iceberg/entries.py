"""A run's new files and columns, as Iceberg records them."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec, partition_record_value
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from pca_ops.connectors.iceberg.snapshot import partition_fields
from pca_ops.connectors.lake.files import Bounds, NewFile
from pca_ops.errors import TargetError

_FIRST_PARTITION_ID = 1000


def new_schema(columns: pa.Schema) -> Schema:
    """The schema of a table with these columns."""
    for column in columns:
        try:
            Catalog._convert_schema_if_needed(pa.schema([column]))
        except Exception:  # PyIceberg raises several kinds, of which one has no base but this.
            raise TargetError(f"Iceberg has no type for column {column.name!r}, which is {column.type}.") from None
    return assign_fresh_schema_ids(Catalog._convert_schema_if_needed(columns))


def new_partitioning(schema: Schema, columns: list[str]) -> PartitionSpec:
    """A partition for each combination of these columns' values."""
    fields = (
        PartitionField(schema.find_field(column).field_id, number, IdentityTransform(), column)
        for number, column in enumerate(columns, start=_FIRST_PARTITION_ID)
    )
    return PartitionSpec(*fields)


def data_file(file: NewFile, table: Table) -> DataFile:
    """A file's entry in a manifest."""
    schema, spec = table.schema(), table.spec()
    values = {
        part: partition_record_value(part, file.partition[schema.find_field(part.source_id).name].as_py(), schema)
        for part in partition_fields(table)
    }
    bounds: list[tuple[Any, Bounds]] = [(schema.find_field(name), found) for name, found in file.bounds.items()]
    ranged = [(column, found) for column, found in bounds if found.lowest is not None]
    entry = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=f"{table.location_provider().data_path}/{file.name}",
        file_format=FileFormat.PARQUET,
        partition=Record(*map(values.get, spec.fields)),
        record_count=file.rows,
        file_size_in_bytes=file.size,
        value_counts={column.field_id: file.rows for column, _ in bounds},
        null_value_counts={column.field_id: found.nulls for column, found in bounds},
        lower_bounds={column.field_id: to_bytes(column.field_type, found.lowest) for column, found in ranged},
        upper_bounds={column.field_id: to_bytes(column.field_type, found.highest) for column, found in ranged},
    )
    entry.spec_id = spec.spec_id
    return entry
