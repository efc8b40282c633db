"""An Iceberg table in a catalog."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
from pyiceberg import exceptions, manifest
from pyiceberg.catalog import Catalog
from pyiceberg.io.pyarrow import _read_deletes
from pyiceberg.table import CreateTableTransaction, DataScan, Table
from pyiceberg.transforms import IdentityTransform

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.iceberg.catalog import Files, translating
from pca_ops.connectors.iceberg.entries import data_file, new_partitioning, new_schema
from pca_ops.connectors.iceberg.expressions import row_filter
from pca_ops.connectors.iceberg.snapshot import partition_fields, shape_of, snapshot_of
from pca_ops.connectors.lake.deletes import DeletedRows
from pca_ops.connectors.lake.snapshot import DataFile, Shape, Snapshot
from pca_ops.connectors.lake.table import Change
from pca_ops.connectors.source import TableVersion
from pca_ops.control import Control
from pca_ops.errors import DataError, TargetError, listed
from pca_ops.spec.filters import Filter
from pca_ops.spec.locations import IcebergLocation
from pca_ops.spec.secrets import catalog_secrets

_NEWEST_WRITTEN_FORMAT = 2


class IcebergTable:
    """The catalog accepts a commit only on the snapshot that it was made for."""

    def __init__(self, catalog: Catalog, location: IcebergLocation, control: Control) -> None:
        self._catalog, self._location, self._control = catalog, location, control
        self._table: Table | None = None
        self._head: Snapshot | None = None
        self._creation: CreateTableTransaction | None = None

    def __str__(self) -> str:
        return f"the {self._location}"

    def folder(self) -> StoragePath | None:
        """Where the table lies. For one that does not exist yet, where most catalogs would put it."""
        with translating(f"Cannot read {self}", DataError):
            if table := self._load():
                return self._files(table).path(table.location())
            namespace, name = Catalog.namespace_from(self._location.table), self._location.table.rpartition(".")[2]
            above = f"{self._catalog.properties.get('warehouse', '').rstrip('/')}/{'.'.join(namespace)}"
            with suppress(exceptions.NoSuchNamespaceError):
                above = self._catalog.load_namespace_properties(namespace).get("location") or above
            if not above.startswith(("/", "file:", "s3:", "gs:", "abfs")):  # A REST catalog's warehouse is any name.
                return None
            return Files(self._catalog.properties).path(f"{above.rstrip('/')}/{name}")

    def snapshot(self, filters: Sequence[Filter]) -> Snapshot:
        with translating(f"Cannot read {self}", DataError):
            if not (table := self._load()):
                raise DataError(f"The {self._location} does not exist. Check its name, and the catalog's.")
            self._table, files = table, self._files(table)
            scan = self._scan(table)
            if filters:
                scan = self._narrowed(scan, filters, shape_of(table, scan.projection(), files).schema)
            return snapshot_of(table, scan, files)

    def deleted_rows(self, files: Sequence[DataFile]) -> dict[StoragePath, DeletedRows]:
        assert self._table, "the files are those of a snapshot"
        affected: dict[manifest.DataFile, list[DataFile]] = {}
        for file in files:
            for delete_file in file.entry.delete_files:
                affected.setdefault(delete_file, []).append(file)
        deleted: dict[StoragePath, DeletedRows] = {}
        for delete_file, data_files in affected.items():
            self._control.check()
            with translating(f"Cannot read the deletes of {self}", DataError):
                positions = _read_deletes(self._table.io, delete_file)
            for file in data_files:
                if (found := positions.get(file.entry.file.file_path)) is not None:
                    deleted.setdefault(file.path, DeletedRows()).add(found.to_numpy())
        return deleted

    def head(self) -> Snapshot | None:
        with translating(f"Cannot write {self}", TargetError):
            table = self._load()
            if not table:
                self._head = None
            elif not (self._head and self._table and table.metadata_location == self._table.metadata_location):
                self._head = snapshot_of(table, table.scan(), self._files(table))
                self._refuse_unwritten(table, self._head)
            self._table = table
        return self._head

    def plan(self, schema: pa.Schema, partition_by: list[str]) -> Shape:
        columns = new_schema(schema)
        with translating(f"Cannot create {self}", TargetError):
            self._create_namespace()
            partitioning = new_partitioning(columns, partition_by)
            self._creation = self._catalog.create_table_transaction(self._location.table, columns, None, partitioning)
            staged = self._creation._table
            return shape_of(staged, staged.schema(), self._files(staged))

    def commit(self, change: Change) -> TableVersion | None:
        if table := self._table:
            transaction = table.transaction()
        else:
            assert self._creation, "a new table is planned first"
            table, transaction = self._creation._table, self._creation
        self._head = None
        with translating(f"Cannot write {self}", TargetError):
            if change.properties:
                transaction.set_properties(dict(change.properties))
            with transaction.update_snapshot().overwrite() as overwrite:
                for old in change.removed:
                    overwrite.delete_data_file(old.entry.file)
                for new in change.added:
                    overwrite.append_data_file(data_file(new, table))
            # With these, PyIceberg repeats a refused commit on top of another writer's, which no check of ours has
            # seen. Or it deletes the manifests, which the table needs if only the client's second try was refused.
            transaction._snapshot_producers = []
            try:
                transaction.commit_transaction()
            except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
                return None
        return TableVersion(str(self._files(table).path(table.location())), overwrite.snapshot_id)

    def _load(self) -> Table | None:
        try:
            return self._catalog.load_table(self._location.table)
        except exceptions.NoSuchIcebergTableError:  # A table of another kind has the name.
            raise
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None

    def _files(self, table: Table) -> Files:
        self._control.hide(*catalog_secrets(table.io.properties))
        return Files(table.io.properties)

    def _scan(self, table: Table) -> DataScan:
        wanted = self._location.version
        if wanted is None:
            return table.scan()
        snapshot = table.snapshot_by_name(str(wanted))
        if isinstance(wanted, int):  # A tag's name, such as 2026, may look like an id.
            snapshot = table.snapshot_by_id(wanted) or snapshot
        if not snapshot:
            raise DataError(f"The {self._location} has no snapshot, tag or branch {wanted!r}. It may have expired.")
        return table.scan(snapshot_id=snapshot.snapshot_id)

    def _narrowed(self, scan: DataScan, filters: Sequence[Filter], schema: pa.Schema) -> DataScan:
        """PyIceberg looks a filter's names up in today's schema, where they may mean other columns."""
        if scan.projection().as_struct() != scan.table_metadata.schema().as_struct():
            return scan
        return scan.filter(row_filter(filters, schema))

    def _refuse_unwritten(self, table: Table, head: Snapshot) -> None:
        if table.format_version > _NEWEST_WRITTEN_FORMAT:
            raise NotImplementedError(f"it has format version {table.format_version}, which PyIceberg does not write")
        if "encryption.key-id" in table.properties:
            raise NotImplementedError("it is encrypted, and this stage takes no keys")
        columns = head.shape.partition_by
        for column, part in zip(columns, partition_fields(table), strict=True):
            if not isinstance(part.transform, IdentityTransform):
                raise NotImplementedError(
                    f"it is partitioned by {part.transform}({column}), and a run replaces only the partitions of "
                    "plain columns. Let a run create the table"
                )
        if any(column not in file.partition for file in head.files for column in columns):
            raise NotImplementedError(
                f"some of its files are from before it was partitioned by {listed(columns)}, so a partition's rows "
                "cannot be told from the others. Rewrite those files"
            )

    def _create_namespace(self) -> None:
        namespace = Catalog.namespace_from(self._location.table)
        if self._catalog.namespace_exists(namespace):
            return
        try:
            self._catalog.create_namespace(namespace)
        except Exception:  # Catalogs differ in what they raise when another run came first.
            if not self._catalog.namespace_exists(namespace):
                raise
