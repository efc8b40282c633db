"""Airflow connections mean here what they mean to their own hooks."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import traceback

import pytest
from airflow.sdk.exceptions import AirflowFailException

from pca_ops import PCAError
from tests.support import servers
from tests.support.airflow import execute
from tests.support.oracles import features


@pytest.fixture
def mysql_provider():
    servers.require(importlib.util.find_spec("MySQLdb"), "make install-all")


def test_postgres_honours_tls_and_the_search_path(job, postgres, connection):
    postgres.write("features", features(50))
    postgres.sql("CREATE SCHEMA ml", "CREATE TABLE ml.features AS SELECT * FROM features WHERE id < 30")
    sql = "select ssl, features.* from features, pg_stat_ssl where pid = pg_backend_pid()"
    for mode, encrypted in (("require", True), ("disable", False)):
        extra = {"sslmode": mode, "options": "-c search_path=ml", "cursor": "dictcursor"}
        conn_id = connection("postgres", postgres.engine.url, extra=extra)
        locations = {"source": {"sql": sql}, "target": {"table": "scores"}, "model": {"name": "m"}}
        result = execute(
            **job | {role: {"conn_id": conn_id, **form} for role, form in locations.items()} | {"keys": ["ssl"]}
        )
        assert postgres.sql("SELECT ssl, count(*) FROM ml.scores GROUP BY ssl") == [(encrypted, 30)]
        assert "s3cr3t" not in json.dumps(result)


def test_postgres_asks_for_a_token_for_each_connection(job, postgres, connection, monkeypatch):
    url, issued = postgres.engine.url, []

    def issue(hook, conn):
        issued.append(f"token {len(issued)}/+=")
        postgres.sql(f"ALTER ROLE {url.database} PASSWORD '{issued[-1]}'")
        return url.database, issued[-1], url.port

    postgres.sql(f"CREATE ROLE {url.database} LOGIN SUPERUSER")
    monkeypatch.setattr("airflow.providers.postgres.hooks.postgres.PostgresHook.get_iam_token", issue)
    conn_id = connection("postgres", url, password=None, extra={"iam": True})
    execute(**job | {"target": {"conn_id": conn_id, "table": "scores"}})
    assert len(postgres.read("scores")) == 200
    assert len(issued) > 1


@pytest.mark.parametrize("client", ["mysqlclient", "mysql-connector-python"])
def test_mysql_with_either_client(job, mariadb, connection, mysql_provider, client):
    mariadb.write("features", features(30_000))
    conn_id = connection("mysql", mariadb.engine.url, extra={"client": client})
    source = {"conn_id": conn_id, "sql": "select * from features where id > :n and '1%' <> ''", "parameters": {"n": 9}}
    locations = {
        "source": source,
        "target": {"conn_id": conn_id, "table": "scores"},
        "model": {"conn_id": conn_id, "name": "m"},
    }
    execute(**job | locations, partition={"ds": "é%s"}, memory="16MB")
    assert mariadb.sql("SELECT ds, count(*) FROM scores GROUP BY ds") == [("é%s", 29_990)]


def test_mysql_honours_its_tls_mode(job, mariadb, connection, mysql_provider):
    conn_id = connection("mysql", mariadb.engine.url, extra={"ssl_mode": "VERIFY_IDENTITY"})
    with pytest.raises(PCAError, match="SSL"):  # This server offers no TLS.
        execute(**job | {"target": {"conn_id": conn_id, "table": "scores"}})


def test_duckdb_with_its_connections_settings(job, duckdb, connection):
    duckdb.write("features", features())
    conn_id = connection("duckdb", host=duckdb.path, extra={"memory_limit": "300MiB"})
    locations = {"source": {"sql": "select current_setting('memory_limit') memory, * from features"}}
    locations |= {"target": {"table": "scores"}, "model": {"name": "m"}}
    execute(**job | {role: {"conn_id": conn_id, **form} for role, form in locations.items()} | {"keys": ["memory"]})
    assert duckdb.sql("SELECT memory, count(*) FROM scores GROUP BY 1") == [("300.0 MiB", 200)]
    reader = connection("duckdb", host=duckdb.path, extra={"read_only": True})
    with pytest.raises(AirflowFailException, match="read-only"):
        execute(**job | {"target": {"conn_id": reader, "table": "other"}})


def test_s3_through_an_aws_connection(job, s3, connection):
    s3.write("in", features())
    options = s3.options
    conn_id = connection(
        "aws", login=options["key"], password=options["secret"], extra={"endpoint_url": options["endpoint_url"]}
    )
    names = {"source": "in", "target": "scores", "model": "model"}
    result = execute(**job | {role: {"path": f"{s3.root}/{name}", "conn_id": conn_id} for role, name in names.items()})
    assert result["variance"] == {"path": f"{s3.root}/model/variance/000001.parquet", "conn_id": conn_id}
    assert len(s3.read("scores")) == 200


def test_connections_that_cannot_work_fail_without_a_retry(job, connection, tmp_path):
    cases = [
        ({"conn_id": "typo", "table": "t"}, "no Airflow connection 'typo'"),
        ({"conn_id": "typo", "path": str(tmp_path)}, "no Airflow connection 'typo'"),
        ({"conn_id": connection("sqlite", host=f"{tmp_path}/typo.db"), "table": "t"}, r"typo\.db does not exist"),
        ({"conn_id": connection("fs"), "table": "t"}, "not a database"),
    ]
    for source, message in cases:
        with pytest.raises(AirflowFailException, match=message):
            execute(**job | {"source": source})
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(("server", "conn_type"), [("postgres", "postgres"), ("mariadb", "mysql")])
def test_a_wrong_password_is_shown_nowhere(job, request, connection, caplog, capfd, server, conn_type):
    if server == "mariadb":
        request.getfixturevalue("mysql_provider")
    conn_id = connection(conn_type, request.getfixturevalue(server).engine.url, password="wr" + "0ng p@ss")
    with pytest.raises(AirflowFailException, match=r"authentication failed|Access denied") as caught:
        execute(**job | {"source": {"conn_id": conn_id, "table": "features"}})
    assert "wr" + "0ng" not in "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])


@pytest.mark.parametrize(
    ("server", "slow", "running"),
    [
        ("postgres", "pg_sleep(300)", "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"),
        ("mariadb", "sleep(300)", "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"),
    ],
)
def test_sigterm_cancels_a_slow_query(job, request, dags_folder, server, slow, running):
    database = request.getfixturevalue(server)
    database.write("features", features())
    options = {**job, "source": database.query(f"select * from features where concat({slow}, id) <> 'x'")}
    (dag_file := dags_folder / f"slow_{server}.py").write_text(
        "from airflow.sdk import DAG\nfrom pca_ops import PCAOperator\n"
        f"with DAG('slow_{server}') as dag:\n    PCAOperator(task_id='reduce', **{options})\n"
        "if __name__ == '__main__':\n    import os\n    os._exit(7 if dag.test().state == 'failed' else 0)\n"
    )
    with subprocess.Popen([sys.executable, dag_file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as task:
        try:
            servers.wait_until(lambda: database.sql(running), 120)
            task.send_signal(signal.SIGTERM)
            assert task.wait(5) == 7
        finally:
            task.kill()
            dag_file.unlink()
    assert not database.sql(running)
    assert not os.path.exists(job["target"])
