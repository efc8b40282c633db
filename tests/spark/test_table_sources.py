"""Catalog tables and views as sources."""

import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import assert_same_rows, options_in, table_of
from tests.support.oracles import assert_promise, features

pytestmark = pytest.mark.xdist_group("spark")


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_features_of_every_numeric_type_read_as_they_do_locally(spark, schema, tmp_path, missing):
    frame = features(400)
    whole = (frame["f_0"] * 9).round()
    frame = frame.assign(
        f_flag=frame["f_1"] > frame["f_1"].mean(),
        f_small=whole.clip(-100, 100).astype("Int8").mask(frame["id"] % 7 == 3),
        f_large=whole.astype("int64") + 2**40,
        f_single=frame["f_2"].astype("float32") ** 2,
        f_price=[Decimal(int(cents)) / 100 if cents % 5 else None for cents in whole],
        f_3=frame["f_3"].mask(frame["id"] % 11 == 5),
        visits=frame["id"] % 3,
    )
    source = table_of(spark, schema, tmp_path / "in", frame)
    shared = {"missing": missing, "scale": True, "weight": "visits", "keys": ["id", "visits"]}
    local = pca_ops.run(**options_in(tmp_path, "local", source=str(tmp_path / "in"), **shared))
    found = pca_ops.run(**options_in(tmp_path, "spark", source=source, engine="spark", **shared))
    assert found.singular_values == pytest.approx(local.singular_values, rel=1e-9)
    assert found.rows_dropped == local.rows_dropped
    assert_same_rows(pd.read_parquet(found.target).sort_values("id"), pd.read_parquet(local.target))


def test_a_wide_float32_table_stays_float32_and_names_its_bad_column(spark, schema, tmp_path):
    values = np.random.default_rng(0).standard_normal((60, 1500)).astype("float32")
    frame = pd.DataFrame(values).add_prefix("f_").assign(id=range(60))
    options = options_in(tmp_path, "out", source=table_of(spark, schema, tmp_path / "in", frame), engine="spark")
    result = pca_ops.run(**options)
    exact = np.linalg.svd(values - values.mean(axis=0, dtype=float), compute_uv=False)
    assert result.singular_values == pytest.approx(exact[:3], rel=1e-5)
    assert pd.read_parquet(result.target)["pc_1"].dtype == "float32"
    frame.loc[30, "f_1234"] = None
    with pytest.raises(pca_ops.DataError, match="NULL or NaN in 'f_1234'"):
        pca_ops.run(**{**options, "source": table_of(spark, schema, tmp_path / "gap", frame, "gap")})


@pytest.mark.parametrize("rest", ["ORDER BY rand() LIMIT 150", "WHERE rand() < 0.5", "TABLESAMPLE (50 PERCENT)"])
def test_a_view_that_samples_is_fitted_on_the_rows_that_are_scored(spark, remote, schema, tmp_path, rest):
    frame = features(400)
    table_of(spark, schema, tmp_path / "in", frame)
    spark.sql(f"CREATE VIEW {schema}.sample AS SELECT * FROM {schema}.features {rest}")
    options = options_in(tmp_path, "out", source={"table": f"{schema}.sample"}, monitor={})
    result = pca_ops.run(**options, engine={"type": "spark", "remote": remote})
    assert_promise(result.singular_values, frame.loc[pd.read_parquet(result.target)["id"]].filter(like="f_"))


def test_a_view_that_shuffles_is_monitored_as_its_rows_are_locally(spark, remote, schema, tmp_path):
    table_of(spark, schema, tmp_path / "in", features(5000))
    spark.sql(f"CREATE VIEW {schema}.sorted AS SELECT * FROM {schema}.features ORDER BY id")
    config = {"spark.sql.shuffle.partitions": "50", "spark.sql.adaptive.coalescePartitions.minPartitionSize": "32k"}
    local = pca_ops.run(**options_in(tmp_path, "local", source=str(tmp_path / "in"), monitor={}))
    options = options_in(tmp_path, "spark", source={"table": f"{schema}.sorted"}, monitor={})
    found = pca_ops.run(**options, engine={"type": "spark", "remote": remote, "config": config})
    assert found.drift["spe_limit"] == pytest.approx(local.drift["spe_limit"])
    assert_same_rows(pd.read_parquet(found.target), pd.read_parquet(local.target))


def test_a_text_table_may_skip_its_bad_lines(spark, schema, tmp_path):
    (tmp_path / "in.csv").write_text("1,1,2\n2,oops,3\n3,2,5\n4,4,1\n")
    columns, path = "id int, f_0 double, f_1 double", tmp_path / "in.csv"
    spark.sql(f"CREATE TABLE {schema}.text ({columns}) USING csv OPTIONS (path '{path}', mode 'DROPMALFORMED')")
    options = options_in(tmp_path, "out", source={"table": f"{schema}.text"}, n_components=2)
    assert_promise(pca_ops.run(**options, engine="spark").singular_values, [[1, 2], [2, 5], [4, 1]])


def test_a_view_that_reads_the_target_is_refused(spark, schema, tmp_path):
    source, scores = table_of(spark, schema, tmp_path / "the lake", features()), {"table": f"{schema}.scores"}
    options = options_in(tmp_path, "out", engine="spark", target=scores)
    pca_ops.run(**options, source=source)
    new = f"SELECT * FROM {schema}.features WHERE id NOT IN (SELECT id FROM {schema}.scores)"
    spark.sql(f"CREATE VIEW {schema}.new AS {new}")
    with pytest.raises(pca_ops.TargetError, match="reads the files of the target"):
        pca_ops.run(**options, source={"table": f"{schema}.new"}, on_empty="clear")
    with pytest.raises(pca_ops.TargetError, match="reads the files of the target"):
        pca_ops.run(**{**options, "target": tmp_path / "the lake"}, source={"table": f"{schema}.new"})
    assert spark.table(scores["table"]).count() == 200


@pytest.mark.parametrize("name", ["in", "a b%20c"])
def test_a_table_whose_folder_has_gone_is_not_an_empty_one(spark, schema, tmp_path, name):
    (folder := tmp_path / name).mkdir()
    columns = "id int, f_0 double, f_1 double, f_2 double"
    spark.sql(f"CREATE TABLE {schema}.features ({columns}) USING parquet LOCATION '{folder}'")
    options = options_in(tmp_path, "out", source={"table": f"{schema}.features"}, engine="spark")
    assert pca_ops.run(**options).skipped
    shutil.rmtree(folder)
    with pytest.raises(pca_ops.DataError, match=r"The folder of the source .* does not exist"):
        pca_ops.run(**options, on_empty="clear")


def test_a_refused_run_leaves_a_connect_server_working(spark, remote, schema, tmp_path):
    options = options_in(tmp_path, "out", source=table_of(spark, schema, tmp_path / "in", features()))
    options["engine"] = {"type": "spark", "remote": remote}
    with pytest.raises(pca_ops.DataError, match="no column 'typo'"):
        pca_ops.run(**{**options, "keys": ["typo"]})
    assert pca_ops.run(**options).rows_written == 200


def test_a_value_that_spark_cannot_compute_is_not_retried(spark, schema, tmp_path):
    spark.sql(f"CREATE VIEW {schema}.ratios AS SELECT id, 1 / id AS f_0, id AS f_1, id AS f_2 FROM range(9)")
    with pytest.raises(pca_ops.DataError, match="DIVIDE_BY_ZERO"):
        pca_ops.run(**options_in(tmp_path, "out", source={"table": f"{schema}.ratios"}), engine="spark")
