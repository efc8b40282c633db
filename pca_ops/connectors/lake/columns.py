"""A table's columns, from files that may hold them under other names, in narrower types, or not at all."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

import pyarrow as pa

from pca_ops.connectors.lake.snapshot import FIELD_ID, STORED_NAMES, PartitionValues, Snapshot
from pca_ops.connectors.lake.types import holds_struct, unannotated
from pca_ops.connectors.parquet.columns import FileColumns
from pca_ops.connectors.parquet.footers import Footer
from pca_ops.data.arrays import is_list
from pca_ops.errors import DataError


class SnapshotColumns(FileColumns):
    """The table's schema decides, where among plain files each one's own schema counts."""

    def __init__(
        self, snapshot: Snapshot, partitions: Mapping[str, PartitionValues], footers: dict[str, Footer], where: str
    ) -> None:
        self._where, self._partitions, self._defaults = where, partitions, snapshot.defaults
        self._fields = {field.name: field for field in snapshot.shape.schema}
        self.schema = pa.schema({field.name: unannotated(field.type) for field in snapshot.shape.schema})
        self._schemas = list({id(footer.schema): footer.schema for footer in footers.values()}.values())
        layouts = {id(schema): _Layout(schema, self._fields.values(), where) for schema in self._schemas}
        self._layouts = {name: layouts[id(footer.schema)] for name, footer in footers.items()}

    def require(self, names: list[str], footers: dict[str, Footer]) -> None:
        """A file from before a column was added holds NULL in it."""

    def key_field(self, name: str, footers: dict[str, Footer]) -> pa.Field:
        return self.schema.field(name)

    def stored(self, footer: Footer, names: list[str]) -> list[str]:
        file = footer.groups[0].file
        stored, partition = self._layouts[file].stored_names, self._partitions[file]
        return [stored[name] for name in names if name in stored and name not in partition]

    def completed(self, batch: pa.RecordBatch, names: list[str], footer: Footer, first_row: int) -> pa.RecordBatch:
        file, rows = footer.groups[0].file, batch.num_rows
        layout, partition = self._layouts[file], self._partitions[file]
        if layout.is_renamed:
            batch = batch.rename_columns([layout.table_names[name] for name in batch.schema.names])
        for name in layout.retyped.intersection(batch.schema.names):
            batch = batch.set_column(batch.schema.get_field_index(name), name, self._retyped(batch[name], name))
        for name in names:
            if name in partition or name not in layout.stored_names:
                batch = batch.append_column(name, self._constant(name, partition, rows))
        return batch

    def folder_values(self, names: list[str], footer: Footer) -> pa.RecordBatch:
        partition = self._partitions[footer.groups[0].file]
        return pa.record_batch({name: pa.repeat(partition[name], 1) for name in names if name in partition})

    def folder_texts(self, name: str) -> set[str]:
        """A table declares the types of its partitions' columns."""
        return set()

    def _constant(self, name: str, partition: PartitionValues, rows: int) -> pa.Array:
        value = partition.get(name, self._defaults.get(name))
        if value is None:
            return pa.nulls(rows, self.schema.field(name).type)
        return pa.repeat(value, rows)

    def _retyped(self, column: pa.Array, name: str) -> pa.Array:
        if isinstance(column, pa.DictionaryArray):  # Categories keep their codes, and keys are cast later.
            return column
        try:
            return _conformed(column, self._fields[name].type)
        except pa.ArrowException as error:
            raise DataError(f"A file of {self._where} does not hold {name!r} in the table's type: {error}") from None


class _Layout:
    """Where the files of one schema keep the table's columns."""

    def __init__(self, schema: pa.Schema, fields: Iterable[pa.Field], where: str) -> None:
        wanted = list(fields)
        found = _matched(list(schema), wanted)
        if not found and not any(FIELD_ID in (field.metadata or {}) for field in schema):
            raise DataError(
                f"{where} has a file without field ids, and no name mapping that tells which column is which. "
                "Rewrite the table's files."
            )
        self.stored_names = {name: field.name for name, field in found.items()}
        self.table_names = {field.name: name for name, field in found.items()}
        self.is_renamed = any(name != field.name for name, field in found.items())
        self.retyped = {
            field.name
            for field in wanted
            if field.name in found and not _is_read_as_stored(found[field.name].type, field.type)
        }


def _matched(stored: list[pa.Field], wanted: list[pa.Field]) -> dict[str, pa.Field]:
    """The stored field of each wanted one that a file has. Ids decide where both sides have them."""
    by_id = {field.metadata[FIELD_ID]: field for field in stored if FIELD_ID in (field.metadata or {})}
    by_name = {field.name.lower(): field for field in stored} | {field.name: field for field in stored}
    found: dict[str, pa.Field] = {}
    for field in wanted:
        metadata = field.metadata or {}
        if by_id and FIELD_ID in metadata:
            candidates = [by_id.get(metadata[FIELD_ID])]
        else:
            names = json.loads(metadata[STORED_NAMES])
            candidates = [by_name.get(spelling) for name in names for spelling in (name, name.lower())]
        for candidate in candidates:
            if candidate is not None:
                found.setdefault(field.name, candidate)
    return found


def _is_read_as_stored(stored: pa.DataType, kind: pa.DataType) -> bool:
    """The fields of two equal structs may still have swapped their names."""
    return stored == unannotated(kind) and not holds_struct(kind)


def _conformed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A stored column under the table's type. A cast alone would match a struct's fields by name."""
    plain = unannotated(kind)
    if not holds_struct(kind):
        return column.cast(plain)
    nulls = column.is_null()
    if pa.types.is_struct(kind):
        found = _matched(list(column.type), list(kind))
        children = [
            _conformed(column.field(found[field.name].name), field.type)
            if field.name in found
            else pa.nulls(len(column), unannotated(field.type))
            for field in kind
        ]
        return pa.StructArray.from_arrays(children, fields=list(plain), mask=nulls)
    if is_list(column.type) and not pa.types.is_map(kind):
        column = column.cast(pa.list_(column.type.value_field))
    column = pa.concat_arrays([column])  # Arrow takes no mask with a slice's offsets.
    if pa.types.is_map(kind):
        keys, items = _conformed(column.keys, kind.key_type), _conformed(column.items, kind.item_type)
        return pa.MapArray.from_arrays(column.offsets, keys, items, plain, mask=nulls)
    return pa.ListArray.from_arrays(column.offsets, _conformed(column.values, kind.value_type), plain, mask=nulls)
