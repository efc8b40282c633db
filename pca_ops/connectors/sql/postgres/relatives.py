"""Redshift and CockroachDB, which speak PostgreSQL's protocol but lack its binary COPY, catalog and locks."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from pca_ops.connectors.sql.dialect import Dialect
from pca_ops.connectors.sql.driver import Login

_KINDS = {"CockroachDB": "cockroachdb", "Redshift": "redshift"}


def kind_of(version: str) -> str | None:
    """Which relative gave this answer to `SELECT version()`, if one did."""
    return next((kind for word, kind in _KINDS.items() if word in version), None)


def as_relative(login: Login, settings: str) -> Dialect | None:
    """A session over psycopg, if that finds the server to be a relative."""
    from pca_ops.connectors.sql import dbapi

    driver = "psycopg" if find_spec("psycopg") else "psycopg2"
    with suppress(Exception):  # Then the error that ADBC met says more.
        connect = partial(import_module(driver).connect, f"connect_timeout=30 {settings}")
        with closing(connect()) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT version()")
            if kind := kind_of(cursor.fetchone()[0]):
                return dbapi.connect(replace(login, url=login.url.set(drivername=kind), connect=connect))
    return None
