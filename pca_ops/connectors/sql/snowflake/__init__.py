"""Snowflake, through its own connector."""

from dataclasses import replace
from functools import partial

from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.snowflake.dialect import Snowflake
from pca_ops.connectors.sql.snowflake.driver import SnowflakeDriver, connect_by_url


def connect(login: Login) -> Snowflake:
    """A session over the hook's connection, or one with the settings of the URL."""
    login = replace(login, connect=login.connect or partial(connect_by_url, login.url))
    return Snowflake(SnowflakeDriver(login), login)
