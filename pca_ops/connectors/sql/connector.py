"""Tables and queries, for the registry."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from pca_ops.connectors.registry import Resources
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.connectors.sql.target import TableTarget
from pca_ops.connectors.sql.text import TableName
from pca_ops.spec.locations import QueryLocation, TableLocation


def open_source(location: TableLocation | QueryLocation, resources: Resources) -> SqlSource:
    """Connects, and describes the rows."""
    dialect = resources.exits.enter_context(closing(resources.connections.session(location, must_exist=True)))
    return SqlSource(dialect, location)


def open_target(location: TableLocation, resources: Resources) -> TableTarget:
    """A table, with those that stand beside it."""
    return TableTarget(
        partial(resources.connections.session, location),
        TableName.parse(location.table),
        spool_bytes=resources.budget.memory // 4,
    )
