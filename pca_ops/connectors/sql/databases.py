"""From a kind of database to the module that holds its dialect."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from pca_ops.connectors.sql.dialect import Dialect, WritableDialect, unsafe_target
from pca_ops.connectors.sql.driver import Login

# Each has `connect(login)`, and is imported only by the jobs that use it.
_MODULES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
}
OTHER = "other"

Connect = Callable[[], Dialect]


def connect(kind: str, login: Login) -> Dialect:
    """A new connection. `kind` is SQLAlchemy's name for the database."""
    dialect: Dialect = import_module(f"pca_ops.connectors.sql.{_MODULES.get(kind, OTHER)}").connect(login)
    return dialect


def writable(dialect: Dialect) -> WritableDialect:
    """The same connection, unless its database is only a source."""
    if isinstance(dialect, WritableDialect):
        return dialect
    dialect.close()
    raise unsafe_target("This database is not known to have a lock and a rollback")
