"""Traps that belong to SQLite, MariaDB or S3 alone."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import s3fs

import pca_ops
from pca_ops import DataError, TargetError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores


def test_sqlite_columns_whose_type_changes_late(job, sqlite):
    sqlite.sql(
        "CREATE TABLE features (id, f_0, f_1)",
        """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
           INSERT INTO features SELECT CASE WHEN i > 20000 THEN i END, i % 7, i % 5 FROM n""",
        "INSERT INTO features VALUES (0.5, 1.5, 2.5)",
    )
    result = pca_ops.run(**{**job, "source": sqlite.location("features")}, memory="16MB")
    expected = sqlite.read("features")
    assert_promise(result.singular_values, expected[["f_0", "f_1"]])
    pd.testing.assert_series_equal(pd.read_parquet(job["target"])["id"], expected["id"])


def test_sqlite_text_where_a_number_should_be(job, sqlite):
    sqlite.write("features", features())
    with pytest.raises(DataError, match=r"'f_1' .it holds the text 'typo'"):
        pca_ops.run(**{**job, "source": sqlite.query('select id, f_0, "typo" as f_1 from features')})
    sqlite.sql("UPDATE features SET f_3 = '' WHERE id = 150")
    with pytest.raises(DataError, match=r"'f_3' .it holds the text ''"):
        pca_ops.run(**{**job, "source": sqlite.location("features")})


def test_a_mistyped_sqlite_path_creates_nothing(job, tmp_path):
    with pytest.raises(DataError, match=r"typo\.db does not exist"):
        pca_ops.run(**{**job, "source": {"url": f"sqlite:///{tmp_path}/typo.db", "table": "features"}})
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize(
    "sql", [None, "select * from singles order by id desc", "select * from singles order by id desc limit 200"]
)
def test_mariadb_floats_keep_every_digit(job, mariadb, sql):
    frame = features(dtype="float32") + 1000
    mariadb.write("doubles", frame.astype(float))
    mariadb.sql(f"CREATE TABLE singles (id int, {', '.join(f'f_{n} float' for n in range(6))}) SELECT * FROM doubles")
    result = pca_ops.run(**{**job, "source": mariadb.query(sql) if sql else mariadb.location("singles")})
    np.testing.assert_allclose(
        result.singular_values, pca_ops.fit(frame.filter(like="f_"), n_components=2).singular_values, rtol=1e-12
    )
    rows = pd.read_parquet(job["target"])
    assert rows["pc_1"].dtype == "float32"
    assert rows["id"].is_monotonic_decreasing == bool(sql)


def test_mariadb_keys_and_tiny_doubles(job, mariadb):
    mariadb.write("plain", features() * 1e-12)
    keys = "CAST(1.25 AS DECIMAL(20,2)) price, DATE '2026-01-31' ds, TIMESTAMP '2026-01-31 01:02:03.000004' at, ~0 big"
    mariadb.sql(f"CREATE TABLE features SELECT p.*, {keys} FROM plain p")
    locations = {"source": mariadb.location("features"), "target": mariadb.location("scores")}
    pca_ops.run(**{**job, **locations, "keys": ["id", "price", "ds", "at", "big"]})
    expected = (Decimal("1.25"), date(2026, 1, 31), datetime(2026, 1, 31, 1, 2, 3, 4), 2**64 - 1)
    assert mariadb.sql("SELECT DISTINCT price, ds, at, big FROM scores") == [expected]
    assert_same_up_to_sign(scores_of(mariadb.read("scores").sort_values("id")) * 1e12, sklearn_scores(features(), 2))


def test_mariadb_partitions_under_the_default_collation(job, mariadb):
    mariadb.sql("CREATE TABLE scores (id bigint, ds varchar(9), pc_1 double, pc_2 double, model_version int)")
    for value in ("a", "A", "á", 0, "a"):
        pca_ops.run(**{**job, "target": mariadb.location("scores")}, partition={"ds": value})
    assert mariadb.read("scores").groupby("ds").size().to_dict() == dict.fromkeys(["0", "A", "a", "á"], 200)


def test_mariadb_tables_that_cannot_roll_back(job, mariadb):
    mariadb.sql("CREATE TABLE scores (id bigint, pc_1 double, pc_2 double, model_version int) ENGINE=MyISAM")
    with pytest.raises(TargetError, match="MyISAM"):
        pca_ops.run(**{**job, "target": mariadb.location("scores")})


@pytest.mark.parametrize("rows", [20_000, 100_000], ids=["read whole", "streamed"])
def test_s3_reads_only_the_needed_columns_once(job, s3, monkeypatch, rows):
    frame, names, fetched = features(rows, 40), ["f_1", "f_2", "f_39"], []
    source = s3.write("wide", frame)
    fetch = s3fs.core.S3File._fetch_range
    monkeypatch.setattr(s3fs.core.S3File, "_fetch_range", lambda *args: fetched.append(data := fetch(*args)) or data)
    pca_ops.run(**{**job, "source": source, "features": names, "n_components": 2})
    share = sum(map(len, fetched)) / s3.fs.size(f"{s3.base}/wide/data.parquet")
    assert 3 / 41 < share < 6 / 41
    assert len(fetched) < 10
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(frame[names], 2))


def test_s3_streams_a_list_column_with_a_dot_in_its_name(job, s3):
    values = features(70_000).filter(like="f_")
    frame = pd.DataFrame({"id": values.index, "skipped": values.f_0, "text.vector": list(values.to_numpy())})
    pca_ops.run(**{**job, "source": s3.write("lists", frame), "features": ["text.vector"], "n_components": 2})
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(values, 2))


def test_s3_a_large_output_clears_a_dead_upload(job, s3):
    s3.fs.call_s3("create_multipart_upload", Bucket=s3.base, Key="out.parquet")
    features(400_000).to_parquet(job["source"])
    pca_ops.run(**{**job, "target": s3.location("out.parquet"), "n_components": 6})
    assert s3.fs.size(f"{s3.base}/out.parquet") > 16 * 2**20
    assert len(s3.read("out.parquet")) == 400_000
    assert not s3.leftovers()


def test_s3_files_are_read_under_any_name(job, s3):
    for name in ("a.parquet", "b.snappy", "export.2026-01-31"):
        s3.fs.pipe_file(f"{s3.base}/in/{name}", features().to_parquet())
    s3.fs.pipe_file(f"{s3.base}/in/manifest.json", b"{}")
    assert pca_ops.run(**{**job, "source": s3.location("in")}).rows_read == 600


def test_mariadb_does_not_wait_for_a_reader_to_add_its_index(job, mariadb, caplog):
    mariadb.sql("CREATE TABLE scores (id bigint, ds date, pc_1 double, pc_2 double, model_version bigint)")
    with mariadb.engine.connect() as reader:
        reader.exec_driver_sql("SELECT * FROM scores").all()
        pca_ops.run(**{**job, "target": mariadb.location("scores")}, partition={"ds": "2026-01-31"})
    assert len(mariadb.read("scores")) == 200
    assert "Lock wait timeout" in caplog.text


def test_mariadb_in_another_zone_does_not_shift_a_key(job, mariadb):
    mariadb.sql("CREATE TABLE scores (ts timestamp, pc_1 double, pc_2 double, model_version bigint)")
    features().assign(ts=pd.Timestamp("2026-01-31 05:00Z")).to_parquet(job["source"])
    url = mariadb.engine.url.update_query_dict({"init_command": "SET time_zone = '+02:00'"})
    with pytest.raises(TargetError, match=r"zone \+02:00 would shift"):
        pca_ops.run(**{**job, "target": {"url": url.render_as_string(False), "table": "scores"}, "keys": ["ts"]})


def test_a_mariadb_key_that_is_all_null_keeps_its_type(job, mariadb):
    mariadb.write("features", features())
    mariadb.sql("ALTER TABLE features ADD n int, ADD day date")
    pca_ops.run(**{**job, "source": mariadb.location("features"), "keys": ["n", "day"]})
    assert list(map(str, pq.read_schema(job["target"]).types[:2])) == ["int64", "date32[day]"]
