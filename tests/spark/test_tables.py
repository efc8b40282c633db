import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import assert_same_rows, options_in, write_skewed
from tests.support.oracles import assert_promise, features

pytestmark = pytest.mark.xdist_group("spark")


def table_of(spark, schema, folder, frame, name="features"):
    """An external table over skewed and empty files."""
    spark.sql(f"CREATE TABLE {schema}.{name} USING parquet LOCATION '{write_skewed(folder, frame)}'")
    return {"table": f"{schema}.{name}"}


def rows_of(spark, target):
    return spark.read.table(target["table"]).toArrow().to_pandas().sort_values("id", ignore_index=True)


def tables_in(spark, schema):
    return sorted(row.tableName for row in spark.sql(f"SHOW TABLES IN {schema}").collect())


def test_table_to_table_gives_the_local_answer_and_a_refit_replaces_it(spark, schema, tmp_path):
    frame = features(400).rename(columns={"f_0": "f_a.b`c"})
    frame["at.time"] = pd.Timestamp("2026-01-01 12:00", tz="UTC").as_unit("us")
    frame["price"] = Decimal("1.50")
    source, target = table_of(spark, schema, tmp_path / "in", frame), {"table": f"{schema}.scores"}
    shared = {"keys": ["id", "at.time", "price"], "mode": "fit_transform"}
    for scale in (False, True):
        local = pca_ops.run(**options_in(tmp_path, "local", source=str(tmp_path / "in"), scale=scale, **shared))
        options = options_in(tmp_path, "spark", source=source, target=target, scale=scale, **shared)
        result = pca_ops.run(**options, engine="spark")
    assert (result.target, result.model_version, result.rows_written) == (target, 2, 400)
    assert_same_rows(rows_of(spark, target), pd.read_parquet(local.target))
    assert len(pd.read_parquet(result.variance)) == 3
    assert tables_in(spark, schema) == ["features", "scores"]
    assert spark.conf.get("spark.sql.sources.partitionOverwriteMode").lower() == "static"


def test_a_view_with_a_list_column_is_monitored_through_connect(spark, remote, schema, tmp_path):
    values = features(400).filter(like="f_").to_numpy()
    frame = pd.DataFrame({"id": range(400), "embedding": [None, *values[1:]]})
    table_of(spark, schema, tmp_path / "in", frame)
    spark.sql(f"CREATE VIEW {schema}.early AS SELECT * FROM {schema}.features WHERE id < 300")
    places = {"source": {"table": f"{schema}.early"}, "target": {"table": f"{schema}.scores"}}
    options = options_in(tmp_path, "out", **places, features=["embedding"], missing="drop", emit="vector", monitor={})
    result = pca_ops.run(**options, engine={"type": "spark", "remote": remote})
    assert_promise(result.singular_values, values[1:300])
    found = rows_of(spark, places["target"])
    np.testing.assert_allclose(np.stack(found["pc"]), pca_ops.load_model(result.model).transform(values[1:300]))
    assert (result.rows_dropped, result.drift["fraction"]) == (1, found["is_outlier"].mean())


def test_partitions_are_replaced_and_cleared_alone_and_survive_a_failure(spark, schema, tmp_path):
    odd, target = "it's ${spark.app.name} \\", {"table": f"{schema}.scores"}

    def run(frame, part, **options):
        frame.to_parquet(tmp_path / "in.parquet")
        options = options_in(tmp_path, "out", source=str(tmp_path / "in.parquet"), target=target, **options)
        pca_ops.run(**options, partition={"ds": datetime.date(2026, 1, 1), "part": part}, engine="spark")

    def counts():
        return rows_of(spark, target)["part"].value_counts().to_dict()

    run(features(50), "plain")
    run(features(40), odd)
    run(features(30), odd)
    assert counts() == {"plain": 50, odd: 30}
    with pytest.raises(pca_ops.DataError, match="Infinity in 'f_1'"):
        run(features(20).assign(f_1=np.inf), odd)
    assert counts() == {"plain": 50, odd: 30}
    run(features(20), "2026-01-01")
    with pytest.raises(pca_ops.TargetError, match="would be there twice"):
        run(features(20), "2026-01-01T00:00:00")
    run(features(20)[:0], "2026-01-01", on_empty="clear")
    run(features(20)[:0], odd, on_empty="clear")
    assert counts() == {"plain": 50}
    assert tables_in(spark, schema) == ["scores"]


def test_a_job_that_fails_while_it_overwrites_keeps_the_last_output(spark, schema, job):
    from pca_ops.engines.spark.table_output import TableOutput

    job |= {"target": {"table": f"{schema}.scores"}, "engine": "spark"}
    pca_ops.run(**job)
    before, publish = rows_of(spark, job["target"]), TableOutput._publish
    with pytest.MonkeyPatch.context() as patch:
        failing = "assert_true(id < 150) IS NULL"
        patch.setattr(
            TableOutput, "_publish", lambda self, scores, scorer: publish(self, scores.where(failing), scorer)
        )
        with pytest.raises(pca_ops.StorageError, match="Spark failed"):
            pca_ops.run(**job)
    assert_same_rows(rows_of(spark, job["target"]), before, atol=0)


SCORES = "(id long, pc_1 double, pc_2 double, model_version long"


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("TABLE {} (name string) USING parquet", "lacks 'model_version'"),
        (f"TABLE {{}} {SCORES}) USING parquet", "partitioned by none"),
        (f"TABLE {{}} {SCORES}, ds string) USING parquet PARTITIONED BY (ds)", "partitioned by 'ds'"),
        (f"TABLE {{}} {SCORES}, pc_3 double) USING parquet PARTITIONED BY (model_version)", "it has 'pc_3'"),
        ("VIEW {} AS SELECT 1 AS model_version", "it is a view"),
    ],
)
def test_a_table_that_a_run_could_damage_is_refused(spark, schema, job, definition, message):
    spark.sql(f"CREATE {definition.format(f'{schema}.scores')}")
    with pytest.raises(pca_ops.TargetError, match=message):
        pca_ops.run(**{**job, "target": {"table": f"{schema}.scores"}}, engine="spark")


def test_an_empty_source_does_not_clear_other_data(spark, schema, job):
    spark.sql(f"CREATE TABLE {schema}.other PARTITIONED BY (model_version) AS SELECT 0.5 AS score, 1 AS model_version")
    features(0).to_parquet(job["source"])
    with pytest.raises(pca_ops.TargetError, match="no column of scores"):
        pca_ops.run(**{**job, "target": {"table": f"{schema}.other"}}, engine="spark", on_empty="clear")
    assert spark.table(f"{schema}.other").count() == 1


def test_wrong_names_and_overlaps_are_refused(spark, schema, tmp_path, job):
    source = table_of(spark, schema, tmp_path / "table", features())
    features().assign(half=np.float16(1)).to_parquet(job["source"])
    for changes, error, message in [
        ({"source": {"table": f"{schema}.absent"}}, pca_ops.DataError, "does not exist in Spark's catalog"),
        ({"source": {"table": "a; DROP TABLE b"}}, pca_ops.DataError, "does not exist in Spark's catalog"),
        ({"target": {"table": "absent.scores"}}, pca_ops.TargetError, "schema `absent`"),
        ({"target": {"table": f"{schema}.scores"}, "keys": ["half"]}, pca_ops.OptionError, "'half' is halffloat"),
        ({"source": source, "target": {"table": f"spark_catalog.{schema}.FEATURES"}}, pca_ops.TargetError, "is the"),
        ({"source": source, "target": str(tmp_path / "table/out")}, pca_ops.TargetError, "overlaps"),
    ]:
        with pytest.raises(error, match=message):
            pca_ops.run(**{**job, **changes}, engine="spark")
    assert not (tmp_path / "model").exists()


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
