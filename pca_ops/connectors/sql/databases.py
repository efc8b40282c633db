"""From a kind of database to the module that holds its dialect."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from pca_ops.connectors.sql.dialect import Dialect, WritableDialect
from pca_ops.connectors.sql.driver import Login

# Each has `connect(login)`, and is imported only by the jobs that use it.
_MODULES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "duckdb": "duckdb",
    "snowflake": "snowflake",
    **dict.fromkeys(("bigquery", "cockroachdb", "databricks", "presto", "redshift", "trino"), "dbapi"),
}

Connect = Callable[[], Dialect]


def connect(kind: str, login: Login) -> Dialect:
    """A new connection. `kind` is SQLAlchemy's name for the database."""
    module = _MODULES.get(kind, "dbapi" if login.connect else "other")
    dialect: Dialect = import_module(f"pca_ops.connectors.sql.{module}").connect(login)
    return dialect


def writable(dialect: Dialect) -> WritableDialect:
    """A connection that can write, in place of this one, unless its database is only a source."""
    return dialect.for_writing()
