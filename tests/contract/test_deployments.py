"""Databases as they are run: behind a pooler, as replicas, read-only, and with roles that may do little."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import pca_ops
from pca_ops import PCAError, StorageError, TargetError
from tests.support import servers
from tests.support.backends import Database
from tests.support.databases import pgbouncer, postgres_replica, restricted, text_of
from tests.support.oracles import features

NEW_ROWS = "select * from features where id not in (select id from scores where id >= 10)"


def fails_for_good(job, message, **changes):
    with pytest.raises(PCAError, match=message) as caught:
        pca_ops.run(**{**job, **changes})
    assert not caught.value.retryable
    assert not isinstance(caught.value, pca_ops.InternalError)


def test_pgbouncer_in_transaction_mode_among_other_clients(job, postgres):
    postgres.write("features", features().assign(price=1.5))
    done = threading.Event()

    def chatter(url):
        account = url.translate_connect_args(username="user", database="dbname")
        with psycopg.connect(**account, autocommit=True, prepare_threshold=None) as own:
            while not done.wait(0.001):
                assert own.execute("SELECT %s::int, 'a', 'b'", [1]).fetchall() == [(1, "a", "b")]

    with pgbouncer(postgres.engine.url, sessions=3) as url, ThreadPoolExecutor(3) as pool:
        pooled, clients = Database(url), [pool.submit(chatter, url) for _ in range(3)]
        source = pooled.query("select price::numeric(3, 1) cost, * from features where id < :n", n=100)
        job |= {"source": source, "target": pooled.location("scores"), "model": pooled.store("m"), "keys": ["cost"]}
        try:
            for run in range(5):
                pca_ops.run(**job, partition={"ds": run % 3})
        finally:
            done.set()
        assert [client.result() for client in clients] == [None] * 3
    assert postgres.sql("SELECT ds, count(*) FROM scores GROUP BY 1 ORDER BY 1") == [(0, 100), (1, 100), (2, 100)]


def test_a_large_table_through_a_pooler_with_too_few_sessions(job, postgres):
    postgres.write("features", features(60_000))
    with pgbouncer(postgres.engine.url, sessions=2) as url:
        locations = {"source": Database(url).location("features"), "target": Database(url).location("scores")}
        pca_ops.run(**job | locations, memory="16MB", threads=4)
    assert postgres.sql("SELECT count(*), count(DISTINCT id) FROM scores") == [(60_000, 60_000)]


def test_a_postgres_replica(job, postgres):
    with servers.postgres_server() as url:  # A server of its own, so that there is little to copy.
        primary = Database.on(url)
        job |= {"source": primary.write("features", features()), "target": primary.location("scores")}
        pca_ops.run(**job)
        with postgres_replica(primary.engine.url) as replica_url:
            replica = Database(replica_url)
            for source in (replica.location("features"), replica.query("select * from features where id >= 0")):
                assert pca_ops.run(**{**job, "source": source}).rows_written == 200
            with pytest.raises(TargetError, match="source reads the target"):
                pca_ops.run(**{**job, "source": replica.query(NEW_ROWS)})
            fails_for_good(job, "read-only transaction", target=replica.location("other"))
        assert len(primary.read("scores")) == 200

        job["target"] = postgres.location("scores")  # The same name on an unrelated server is another table.
        for _ in range(2):
            assert pca_ops.run(**{**job, "source": primary.query(NEW_ROWS)}).rows_written == 10


def test_a_copy_of_the_target_on_another_mysql_server(job, mariadb, mysql_url):
    """A replica cannot be told from any other copy by a role that may only read."""
    name = mariadb.engine.url.database
    Database(mysql_url).sql(f"CREATE DATABASE {name}")
    copy = Database(mysql_url.set(database=name))
    copy.write("features", features())
    for database in (mariadb, copy):
        pca_ops.run(**{**job, "target": database.location("scores")})
    job |= {"source": copy.query(NEW_ROWS), "target": mariadb.location("scores")}
    with pytest.raises(TargetError, match="source reads the target"):
        pca_ops.run(**job)
    copy.sql("ALTER TABLE scores DROP pc_1")
    assert pca_ops.run(**job).rows_written == 10


@pytest.mark.parametrize("database", ["postgres", "mariadb", "mysql"], indirect=True)
def test_a_missing_privilege_is_not_retried(job, database):
    pca_ops.run(**{**job, "target": database.location("scores")})
    database.write("features", features())
    url = restricted(database, ["scores", "scores_variance", "scores_loadings"], "SELECT")
    fails_for_good(job, "denied", target={"url": url, "table": "scores"})
    fails_for_good(job, "denied", target={"url": url, "table": "new"})
    fails_for_good(job, "denied", source={"url": url, "sql": "select * from features"})


def test_a_read_only_database_or_a_wrong_option_is_not_retried(job, database):
    url, kind = database.engine.url, database.engine.name
    read_only = {
        "sqlite": url.set(database=f"file:{url.database}", query={"mode": "ro", "uri": "true"}),
        "postgresql": url.set(query={"options": "-c default_transaction_read_only=on"}),
        "mysql": url.set(query={"init_command": "SET SESSION TRANSACTION READ ONLY"}),
        "duckdb": url.set(query={"access_mode": "read_only"}),
    }[kind]
    fails_for_good(job, r"(?i)read.?only", target={"url": text_of(read_only), "table": "scores"})
    wrong = [{"timeout": "soon"}] if kind == "sqlite" else [{"typo": "1"}, {"connect_timeout": "soon"}]
    for query in wrong:
        fails_for_good(job, "typo|soon", source={"url": text_of(url.set(query=query)), "table": "features"})


def test_an_error_in_a_late_row_is_not_retried(job, database):
    database.write("features", features(20_000))
    late = {
        "sqlite": "abs(19999 - id - 9223372036854775807 - 1)",
        "postgresql": "1 / (19999 - id)",
        "mysql": "if(id < 19999, 0, exp(id))",
        "duckdb": "if(id < 19999, 0, id + 9223372036854775800)",
    }[database.engine.name]
    source = database.query(f"select f.*, {late} as f_late from features f")
    fails_for_good(job, "[Oo]verflow|division by zero|out of range", source=source, memory="16MB")


def test_a_file_that_is_not_a_database_is_not_retried(job):
    fails_for_good(job, "not a database", source={"url": f"sqlite:///{job['source']}", "table": "features"})


@pytest.mark.parametrize("scheme", ["postgresql", "mysql+pymysql"])
def test_a_server_that_is_down_is_retried(job, scheme):
    with pytest.raises(StorageError, match="refused"):
        pca_ops.run(**{**job, "source": {"url": f"{scheme}://u:p@127.0.0.1:{servers.free_port()}/d", "table": "t"}})
