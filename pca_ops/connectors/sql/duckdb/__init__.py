"""DuckDB, through its own Arrow API."""

from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.duckdb.dialect import DuckDb
from pca_ops.connectors.sql.duckdb.driver import DuckDriver


def connect(login: Login) -> DuckDb:
    """A session, which opens its file at its first statement."""
    return DuckDb(DuckDriver(login))
