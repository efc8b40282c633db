"""Parquet files, folders and globs, for the registry."""

from __future__ import annotations

from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.connectors.parquet.target import ParquetTarget
from pca_ops.connectors.registry import Resources
from pca_ops.spec.locations import PathListLocation, PathLocation


def open_source(location: PathLocation | PathListLocation, resources: Resources) -> ParquetSource:
    """Lists the files, and reads their footers."""
    paths = resources.connections.paths(location)
    return ParquetSource(paths, resources.budget, resources.connections.control, location.filters)


def open_target(location: PathLocation, resources: Resources) -> ParquetTarget:
    """One file, or a folder of partitions."""
    return ParquetTarget(resources.connections.path(location), resources.connections.control)
