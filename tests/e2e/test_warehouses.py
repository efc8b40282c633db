"""Warehouses through their own hooks. Snowflake is fakesnow, and the others are stand-ins."""

import importlib.util
import sqlite3
from contextlib import closing
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import psycopg2
import pytest
import sqlglot
from airflow.sdk.exceptions import AirflowFailException
from sklearn.decomposition import PCA

import pca_ops
from tests.support import servers
from tests.support.airflow import execute
from tests.support.oracles import features
from tests.support.snowflake import LOGIN

ROWS = features(2500).assign(ds=lambda frame: np.where(frame["id"] < 500, "2026-01-01", "2026-01-02"))
KEPT = ROWS[ROWS["id"] >= 500]
FILTERS = [["ds", ">=", "2026-01-02"], ["id", ">", 7]]
REFUSAL = "Nothing was written. Write to Parquet, Delta or Iceberg"


def require_provider(name):
    servers.require(importlib.util.find_spec(f"airflow.providers.{name}"), "make install-all")


def assert_is_a_source(job, place, table):
    """As a table with filters, and as a query with parameters."""
    sql = f"select * from {table} where ds in :days and id >= :first and ds not like 'x%' order by id desc"
    parameters = {"days": ["2026-01-02", "it's"], "first": 7}
    expected = PCA(2).fit(KEPT.filter(like="f_")).explained_variance_
    for form in ({"table": table, "filters": FILTERS}, {"sql": sql, "parameters": parameters}):
        result = execute(**job | {"source": place | form}, mode="fit_transform")
        ids = pd.read_parquet(job["target"])["id"].tolist()
        np.testing.assert_allclose(result["explained_variance"], expected, rtol=1e-9)
        assert sorted(ids) == KEPT["id"].tolist()
    assert ids == KEPT["id"].tolist()[::-1]
    with pytest.raises(AirflowFailException, match="typo"):
        execute(**job | {"source": place | {"table": "typo"}})


def assert_is_only_a_source(job, place):
    for role, form in {"target": {"table": "scores"}, "model": {"name": "m"}}.items():
        with pytest.raises(AirflowFailException, match=REFUSAL):
            execute(**job | {role: place | form})


def test_redshifts_hook_over_postgresql(job, postgres, connection, monkeypatch):
    postgres.write("features", ROWS)
    fetched = []

    class Cursor(psycopg2.extensions.cursor):
        def fetchall(self):
            fetched.append(self.rowcount)
            return super().fetchall()

    class Connection(psycopg2.extensions.connection):
        __module__ = "redshift_connector.core"

    connect = partial(psycopg2.connect, connection_factory=Connection, cursor_factory=Cursor)
    monkeypatch.setattr("redshift_connector.connect", connect)
    place = {"conn_id": connection("redshift", postgres.engine.url)}
    assert_is_a_source(job, place, f"{postgres.engine.url.database}.public.features")
    assert max(fetched) == 1000
    assert_is_only_a_source(job, place)
    assert postgres.tables() == ["features"]


@pytest.mark.parametrize("version", ["CockroachDB CCL v25.2.0", "PostgreSQL 8.0.2 on i686, Redshift 1.0.77467"])
def test_a_relative_is_known_by_its_version(job, postgres, connection, version):
    postgres.write("features", ROWS)
    postgres.sql(
        f"CREATE FUNCTION public.version() RETURNS text RETURN '{version}'",
        f"ALTER DATABASE {postgres.engine.url.database} SET search_path = public, pg_catalog",
    )
    place = {"conn_id": connection("postgres", postgres.engine.url)}
    assert_is_a_source(job, place, "features")
    assert_is_only_a_source(job, place)
    statement = pca_ops.read(postgres.query("select current_query()::text as q"))["q"][0].as_py()
    assert statement.startswith("FETCH")
    assert postgres.tables() == ["features"]


class ArrowOnly:
    """A connection and its cursor, which take Databricks' SQL and give only Arrow."""

    paramstyle = "named"

    def __init__(self, database):
        self._database = database

    def cursor(self):
        return ArrowOnly(self._database)

    def execute(self, text, values=None):
        try:
            rows = self._database.sql(sqlglot.transpile(text, "databricks", "duckdb")[0], params=values)
            self._rows = rows.to_arrow_table()
        except duckdb.Error as error:
            from databricks.sql.exc import ServerOperationError

            raise ServerOperationError(str(error)) from None
        self.description = [(field.name, str(field.type), *[None] * 5) for field in self._rows.schema]

    def fetchmany_arrow(self, size):
        size = min(size, 700)
        first, self._rows = self._rows[:size], self._rows[size:]
        return first

    def close(self):
        pass


def test_databricks_hook_over_a_stand_in(job, connection, monkeypatch):
    require_provider("databricks")
    with closing(duckdb.connect(config={"autoinstall_known_extensions": False})) as database:
        database.from_df(ROWS).create("features")
        monkeypatch.setattr("databricks.sql.connect", lambda *_, **__: ArrowOnly(database))
        place = {"conn_id": connection("databricks", host="127.0.0.1", password="dummy", extra={"http_path": "/sql"})}
        assert_is_a_source(job, place, "memory.main.features")
        assert_is_only_a_source(job, place)


def test_a_hook_that_sqlalchemy_has_no_dialect_for(job, sqlite, connection, monkeypatch):
    from airflow.providers.common.sql.hooks.sql import DbApiHook

    class Hook(DbApiHook):
        conn_name_attr = "conn_id"

        def get_conn(self):
            return sqlite3.connect(sqlite.engine.url.database, check_same_thread=False)

    sqlite.write("features", ROWS)
    monkeypatch.setattr("airflow.sdk.Connection.get_hook", lambda self: Hook(self.conn_id))
    place = {"conn_id": connection("unheard_of")}
    result = execute(**job | {"source": place | {"table": "features", "filters": FILTERS}})
    assert result["rows_written"] == len(KEPT)
    assert_is_only_a_source(job, place)


def test_snowflakes_hook(job, snowflake, connection, monkeypatch):
    from snowflake import connector

    monkeypatch.setattr(
        connector, "connect", partial(connector.connect, protocol="http")
    )  # The hook has no such option.
    extra = {"account": "fake", "database": "db", "host": "127.0.0.1", "port": snowflake.port}
    login = {"login": LOGIN["user"], "password": LOGIN["password"]}
    place = {"conn_id": connection("snowflake", **login, schema=snowflake.schema, extra=extra)}
    snowflake.write("features", ROWS)
    assert_is_a_source(job, place, f"db.{snowflake.schema}.features")
    locations = {"source": {"table": "features"}, "target": {"table": f"db.{snowflake.schema}.scores"}}
    locations["model"] = {"name": "m"}
    execute(**job | {role: place | form for role, form in locations.items()}, partition=["ds"])
    counts = snowflake.sql("SELECT ds, count(pc_1) FROM scores GROUP BY 1 ORDER BY 1")
    assert counts == [("2026-01-01", 500), ("2026-01-02", 2000)]
