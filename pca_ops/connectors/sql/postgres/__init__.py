"""PostgreSQL, through ADBC."""

from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.postgres.dialect import Postgres
from pca_ops.connectors.sql.postgres.driver import PostgresDriver, libpq_settings


def connect(login: Login) -> Postgres:
    """Open a connection with the settings of the URL, or of a connection that the hook makes."""
    return Postgres(PostgresDriver(libpq_settings(login), login.where, login.control))
