"""Any database as a source, over a plain DB-API connection."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from pca_ops.connectors.sql.dbapi.dialect import DbApi
from pca_ops.connectors.sql.dbapi.driver import DbApiDriver
from pca_ops.connectors.sql.driver import Login
from pca_ops.errors import OptionError


def connect(login: Login) -> DbApi:
    """A session over the hook's connection, or over the one that SQLAlchemy makes of the URL."""

    def by_url() -> Any:
        try:
            pooled = sa.create_engine(login.url, poolclass=sa.NullPool).raw_connection()
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise OptionError(f"No driver is installed for {login.where}: {error}") from None
        pooled.detach()
        return pooled.dbapi_connection

    return DbApi(DbApiDriver(replace(login, connect=login.connect or by_url)), login)
