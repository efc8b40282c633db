"""What every database promises beyond the contract of sources and targets."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError, OptionError, PCAError, TargetError
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores

HOSTILE = "x' OR '1'='1' -- \\' :n %s"


@pytest.fixture
def job(job, database):
    database.write("features", features().assign(tag=["a", HOSTILE] * 100))
    return {**job, "source": database.location("features"), "target": database.location("scores")}


@pytest.mark.parametrize(
    ("sql", "parameters", "rows"),
    [
        ("select * from features where id < :n; ", {"n": 50}, 50),
        ("select * from features where id < :n -- the first :few", {"n": 50}, 50),
        ("select * from features /* ; :x */ where tag <> ':n; 100%'; -- done", {}, 200),
        ("select * from features where tag = :tag", {"tag": HOSTILE}, 100),
        ("select * from features where id in :ids or id = 5-:minus", {"ids": [1, 2, 3], "minus": -4}, 4),
        ("select * from features where id < :n and :on", {"n": np.int64(50), "on": np.True_}, 50),
        ("select * from features where id in :a or id in :b", {"a": np.arange(3), "b": {np.int32(9)}}, 4),
        ("with f as (select * from features) select * from f order by id limit :n", {"n": 9}, 9),
    ],
)
def test_queries_as_people_write_them(job, database, sql, parameters, rows):
    assert pca_ops.run(**{**job, "source": database.query(sql, **parameters)}).rows_written == rows


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select * from features where id = :ds", "uses :ds, which 'parameters' lacks"),
        ("select * from features; drop table features", "more than one statement"),
        ("select typo from features", "typo"),
        ("select id, f_0, f_1, f_2 as f_1 from features", "f_1"),
        ("features.sql", "Only the Airflow operator"),
    ],
)
def test_bad_queries_fail_without_a_retry(job, database, sql, message):
    with pytest.raises(PCAError, match=message) as caught:
        pca_ops.run(**{**job, "source": database.query(sql)})
    assert not caught.value.retryable


def test_a_query_runs_once_and_keeps_its_order(job, database, tmp_path):
    random = "rand()" if "mysql" in database.url else "random()"
    source = database.query(f"select * from features order by {random} limit 60")
    pca_ops.run(**{**job, "source": source})
    rows = database.read("scores")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(features().loc[rows["id"]], 2))
    pca_ops.run(
        **{**job, "source": database.query("select * from features order by id desc"), "target": tmp_path / "out"}
    )
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == list(range(199, -1, -1))


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_a_transform_streams_into_the_database_that_it_reads(job, database):
    pca_ops.run(**job)
    database.write("features", features(50_000))
    assert pca_ops.run(**job, mode="transform", memory="16MB").rows_written == len(database.read("scores")) == 50_000


def test_indexes_and_views_survive(job, database):
    pca_ops.run(**job)
    database.sql("CREATE INDEX by_id ON scores (id)", "CREATE VIEW first AS SELECT id, pc_1 FROM scores")
    pca_ops.run(**{**job, "source": database.query("select * from features where id < 10")})
    assert len(database.read("first")) == 10
    assert database.indexes("scores") == ["by_id"]


def test_a_query_that_reads_the_target_is_refused(job, database):
    pca_ops.run(**job)
    database.sql("CREATE VIEW done AS SELECT id FROM scores")
    for table in ("scores", "done"):
        source = database.query(f"select * from features where id not in (select id from {table})")
        with pytest.raises(TargetError, match="source reads the target"):
            pca_ops.run(**{**job, "source": source}, on_empty="clear")
    assert pca_ops.run(
        **{**job, "source": database.query("select id as scores, features.* from features")}
    ).rows_written


def test_names_stay_names(job, database):
    name = 'My `Odd" :Table%s; --'
    quoted = '"' + name.replace('"', '""') + '"'
    pca_ops.run(**{**job, "target": database.location(quoted)}, partition={"The Day": "x"})
    assert {name, f"{name}_variance"} < set(database.tables())
    again = {"source": database.location(quoted), "features": "pc_*", "model": job["model"] + "2"}
    assert pca_ops.run(**{**job, **again}).rows_written == 200


def test_a_table_made_beforehand(job, database):
    columns = "model_version int, pc_2 double precision, ds date, pc_1 double precision, id int"
    database.sql(f"CREATE TABLE scores ({columns})")
    for ds in ("2026-01-01", "2026-01-02", "2026-01-01"):
        pca_ops.run(**job, partition={"ds": ds})
    rows = database.read("scores").sort_values(["ds", "id"])
    assert rows["id"].tolist() == list(range(200)) * 2
    assert_same_up_to_sign(rows[["pc_1", "pc_2"]][:200], sklearn_scores(features(), 2))


@pytest.mark.parametrize("kind", ["date", "text"])
def test_a_table_made_beforehand_keeps_its_partitions(job, database, kind):
    database.sql(f"CREATE TABLE scores (id int, ds {kind}, pc_1 float8, pc_2 float8, model_version int)")
    pca_ops.run(**job, partition={"ds": "2026-01-01"})
    database.write("features", features(10).assign(ds="2026-01-02"))
    with pytest.raises(TargetError, match="partitioned by 'ds'"):
        pca_ops.run(**{**job, "keys": ["id", "ds"]})
    assert len(database.read("scores")) == 200


@pytest.mark.parametrize("database", ["postgres", "mariadb", "duckdb"], indirect=True)
@pytest.mark.parametrize("zoned", [False, True])
def test_a_time_column_takes_a_partition_in_any_spelling(job, database, zoned):
    kind = (("datetime", "timestamp") if "mysql" in database.url else ("timestamp", "timestamptz"))[zoned]
    database.sql(f"CREATE TABLE scores (id int, ts {kind}, pc_1 float8, pc_2 float8, model_version int)")
    for ts in ("2026-01-31T05:00:00+00:00", pd.Timestamp("2026-01-31 05:00"), "2026-01-31T06:00+01:00", "2026-01-31"):
        pca_ops.run(**job, partition={"ts": ts})
    assert pd.to_datetime(database.read("scores")["ts"], utc=True).dt.hour.value_counts().to_dict() == {5: 200, 0: 200}


@pytest.mark.parametrize("database", ["postgres", "mariadb", "duckdb"], indirect=True)
def test_an_hour_neither_replaces_nor_clears_a_date(job, database):
    database.sql("CREATE TABLE scores (id int, ds date, pc_1 float8, pc_2 float8, model_version int)")
    pca_ops.run(**job, partition={"ds": "20260131"})
    for source in (job["source"], database.query("select * from features where id < 0")):
        with pytest.raises(TargetError, match="cannot hold the partition's value"):
            pca_ops.run(**{**job, "source": source}, partition={"ds": "2026-01-31T05:00:00"}, on_empty="clear")
    assert len(database.read("scores")) == 200


def test_every_one_of_many_partition_columns_is_required(job, database):
    pca_ops.run(**job, partition={"y": 2026, "m": 1, "d": 31, "h": 5})
    database.write("features", features().assign(h=6))
    with pytest.raises(TargetError, match="would erase other partitions"):
        pca_ops.run(**{**job, "keys": ["id", "h"]}, partition={"y": 2026, "m": 1, "d": 31})


def test_a_column_type_that_would_change_values(job, database):
    database.sql("CREATE TABLE scores (id bigint, pc_1 bigint, pc_2 bigint, model_version bigint)")
    with pytest.raises(TargetError, match=r"'pc_1' is .*, and this run's is double"):
        pca_ops.run(**job)
    database.sql("CREATE TABLE coded (code bigint, pc_1 double precision, pc_2 double precision, model_version int)")
    database.write("features", features().assign(code="007"))
    with pytest.raises(TargetError, match="Column 'code'"):
        pca_ops.run(**{**job, "target": database.location("coded"), "keys": ["code"]})
    assert database.read("coded").empty


def test_a_failed_insert_keeps_the_old_rows(job, database):
    pca_ops.run(**job)
    database.sql("CREATE UNIQUE INDEX one_each ON scores (id)")
    database.write("features", features(300).assign(id=np.arange(300) % 299))
    with pytest.raises(DataError, match=r"(?i)unique|duplicate"):
        pca_ops.run(**job)
    assert len(database.read("scores")) == 200


def test_two_models_cannot_share_one_tables_variance(job, database):
    pca_ops.run(**job, partition={"region": "eu"})
    database.write("features", features(seed=1))
    other = {**job, "model": job["model"] + "2"}
    with pytest.raises(TargetError, match="version 1 of another model"):
        pca_ops.run(**other, partition={"region": "us"})
    result = pca_ops.run(**other, partition={"region": "eu"})
    assert database.read("scores_variance")["explained_variance"].tolist() == result.explained_variance


def test_too_many_columns_points_to_a_vector(job, database, tmp_path):
    pd.DataFrame({"id": [1], "emb": [np.zeros(2100)]}).to_parquet(tmp_path / "wide.parquet")
    with pytest.raises(OptionError, match="emit='vector'"):
        pca_ops.run(**{**job, "source": tmp_path / "wide.parquet", "features": "emb", "n_components": 2050})


@pytest.mark.parametrize("when", [np.datetime64("2026-01-02", "ns"), pd.Timestamp("2026-01-02")])
def test_a_time_from_pandas_binds_as_a_time(job, database, when):
    database.write("features", features().assign(at=pd.date_range("2026-01-01", periods=200, freq="h")))
    source = database.query("select * from features f where f.at < :when", when=when)
    assert pca_ops.run(**{**job, "source": source}).rows_written == 24


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_sqlites_own_quotes_booleans_and_integers(job, database, tmp_path):
    pca_ops.run(**job, partition={"live": True})
    pca_ops.run(**job, partition={"live": "true"})
    assert database.sql("SELECT live, count(*) FROM scores GROUP BY live") == [(1, 200)]
    with pytest.raises(TargetError, match="source reads the target"):
        pca_ops.run(**{**job, "source": database.query("select * from [scores]")}, partition={"live": True})
    features().assign(id=np.uint64(2**63)).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(DataError, match="'id' cannot be written as int64"):
        pca_ops.run(**{**job, "source": tmp_path / "in.parquet"}, partition={"live": True})


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_a_retry_completes_a_version_in_the_database_that_it_reads(job, database, monkeypatch):
    monkeypatch.setattr("pca_ops.connectors.sql.sqlite.LOCK_SECONDS", 2)
    database.write("features", features(50_000))
    job |= {"model": database.store("model"), "memory": "16MB"}
    pca_ops.run(**job, mode="fit")
    database.sql("DROP TABLE pca_model_variance")  # As a run leaves it that dies just after it stores its version.
    assert pca_ops.run(**job).rows_written == 50_000
    assert len(database.read("pca_model_variance")) == 2


@pytest.mark.parametrize("database", ["warehouse"], indirect=True)
def test_an_unknown_database_reads_a_name_of_three_parts(job, database):
    database.write("features", features())
    schema = f"{database.engine.url.database}.public"
    source = database.location(f"{schema}.features") | {"filters": [["id", "<", 50]]}
    assert pca_ops.run(**job | {"source": source}).rows_read == 50
    with pytest.raises(pca_ops.OptionError, match="three parts"):
        pca_ops.run(**job | {"target": database.location(f"{schema}.other")})
