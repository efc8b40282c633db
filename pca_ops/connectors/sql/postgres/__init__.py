"""PostgreSQL, through ADBC."""

from pca_ops.connectors.sql.dialect import Dialect
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.postgres.dialect import Postgres
from pca_ops.connectors.sql.postgres.driver import PostgresDriver, libpq_settings
from pca_ops.connectors.sql.postgres.relatives import as_relative, kind_of
from pca_ops.errors import PCAError, StorageError


def connect(login: Login) -> Dialect:
    """Open a connection with the settings of the URL, or of a connection that the hook makes."""
    settings, driver = libpq_settings(login), None
    try:
        driver = PostgresDriver(settings, login.where, login.control)
        ((version,),) = driver.fetch("SELECT version()")
        if not kind_of(version):
            return Postgres(driver)
        raise StorageError(f"Cannot reach {login.where} through psycopg, which this server needs: {version}")
    except PCAError as error:
        if driver:
            driver.close()
        # A failed login is not tried twice, since that may lock the account.
        if "Failed to connect" not in str(error) and (relative := as_relative(login, settings)):
            return relative
        raise
