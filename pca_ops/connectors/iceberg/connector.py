"""Iceberg tables, for the registry."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.lake.source import SnapshotSource
from pca_ops.connectors.lake.target import LakeTarget
from pca_ops.connectors.registry import Resources
from pca_ops.errors import missing_extra
from pca_ops.spec.locations import IcebergLocation

if TYPE_CHECKING:
    from pca_ops.connectors.iceberg.table import IcebergTable


def open_source(location: IcebergLocation, resources: Resources) -> SnapshotSource:
    """Pins one snapshot, and reads the footers of its files."""
    table = resources.exits.enter_context(open_table(location, resources.connections, must_exist=True))
    return SnapshotSource.open(table, location.filters, resources.budget, resources.connections.control)


def open_target(location: IcebergLocation, resources: Resources) -> LakeTarget:
    """The table, which the first run creates."""
    table = resources.exits.enter_context(open_table(location, resources.connections, must_exist=False))
    return LakeTarget(table, resources.budget, resources.connections.control)


@contextmanager
def open_table(location: IcebergLocation, connections: Connections, must_exist: bool) -> Iterator[IcebergTable]:
    """Reach the table's catalog. `must_exist` is said of the catalog."""
    if not find_spec("pyiceberg"):
        raise missing_extra(f"The {location}", "iceberg")
    from pca_ops.connectors.iceberg.catalog import open_catalog
    from pca_ops.connectors.iceberg.table import IcebergTable

    with open_catalog(location, connections, must_exist) as catalog:
        yield IcebergTable(catalog, location, connections.control)
