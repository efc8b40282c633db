"""Tables and queries, for the registry."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from pca_ops.connectors.registry import Resources
from pca_ops.connectors.sql.sink import TableSink
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.spec.locations import QueryLocation, TableLocation


def open_source(location: TableLocation | QueryLocation, resources: Resources) -> SqlSource:
    """Connects, and describes the rows."""
    session = resources.exits.enter_context(closing(resources.connections.session(location, must_exist=True)))
    return SqlSource(session, location)


def open_target(location: TableLocation, resources: Resources) -> TableSink:
    """A table, with its side tables."""
    connect = partial(resources.connections.session, location)
    return TableSink(connect, location.table, resources.partition, resources.connections.control)
