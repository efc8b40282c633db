"""From a location to the connector that reads or writes it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.tables import is_delta_table
from pca_ops.connectors.source import Source
from pca_ops.connectors.target import Target
from pca_ops.data.budget import Budget
from pca_ops.errors import OptionError
from pca_ops.spec.locations import (
    DeltaLocation,
    IcebergLocation,
    PathListLocation,
    PathLocation,
    QueryLocation,
    SourceLocation,
    TableLocation,
    TargetLocation,
)

# Named, not imported, so that a job loads only the libraries of its own connectors.
_CONNECTORS: dict[type[SourceLocation], str] = {
    PathLocation: "pca_ops.connectors.parquet.connector",
    PathListLocation: "pca_ops.connectors.parquet.connector",
    DeltaLocation: "pca_ops.connectors.delta.connector",
    IcebergLocation: "pca_ops.connectors.iceberg.connector",
    TableLocation: "pca_ops.connectors.sql.connector",
    QueryLocation: "pca_ops.connectors.sql.connector",
}


@dataclass(frozen=True)
class Resources:
    """What a run lends its connectors."""

    connections: Connections
    budget: Budget
    exits: ExitStack  # closes what they open, when the run ends


class Connector(Protocol):
    """The functions that a connector's module has."""

    def open_source(self, location: Any, resources: Resources) -> Source: ...

    def open_target(self, location: Any, resources: Resources) -> Target: ...


def open_source(location: SourceLocation, resources: Resources) -> Source:
    """The rows at a location, with their columns known and none read yet."""
    location = _recognised(location, resources)
    return _connector(location).open_source(location, resources)


def open_target(location: TargetLocation, resources: Resources) -> Target:
    """The target at a location, which need not exist yet."""
    recognised = _recognised(location, resources)
    return _connector(recognised).open_target(recognised, resources)


def _recognised(location: SourceLocation, resources: Resources) -> SourceLocation:
    """A path needs no 'format' where a Delta table already is."""
    if type(location) is not PathLocation or "*" in location.path:
        return location
    path = resources.connections.path(location)
    with reading(path):
        return DeltaLocation.model_construct(**dict(location)) if is_delta_table(path) else location


def _connector(location: SourceLocation) -> Connector:
    if type(location) not in _CONNECTORS:
        raise OptionError(f"Give the database of {location}, as 'conn_id' or 'url'.")
    return cast(Connector, import_module(_CONNECTORS[type(location)]))
