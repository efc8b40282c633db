"""Delta tables, for the registry."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from pca_ops.connectors.lake.source import SnapshotSource
from pca_ops.connectors.lake.table import LakeTable
from pca_ops.connectors.lake.target import LakeTarget
from pca_ops.connectors.registry import Resources
from pca_ops.errors import missing_extra
from pca_ops.spec.locations import DeltaLocation


def open_source(location: DeltaLocation, resources: Resources) -> SnapshotSource:
    """Pins one version, and reads the footers of its files."""
    table = _table(location, resources)
    return SnapshotSource.open(table, location.filters, resources.budget, resources.connections.control)


def open_target(location: DeltaLocation, resources: Resources) -> LakeTarget:
    """The table, which the first run creates."""
    return LakeTarget(_table(location, resources), resources.budget, resources.connections.control)


def _table(location: DeltaLocation, resources: Resources) -> LakeTable:
    if not (find_spec("deltalake") and find_spec("pyroaring")):
        raise missing_extra(f"The Delta table {location}", "delta")
    from pca_ops.connectors.delta.table import DeltaTable

    scratch = resources.exits.enter_context(TemporaryDirectory(prefix="pca-delta-"))
    return DeltaTable(resources.connections.path(location), location.version, Path(scratch))
