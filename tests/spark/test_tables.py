import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import assert_same_rows, options_in, rows_of, table_of
from tests.support.oracles import assert_promise, features

pytestmark = pytest.mark.xdist_group("spark")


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
        patch.setattr(TableOutput, "_publish", lambda self, scores, *rest: publish(self, scores.where(failing), *rest))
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
    odd = {"half": np.float16(1), "clock": datetime.time(1), "huge": Decimal(10**45), "PC_1": 0}
    features().assign(**odd).to_parquet(job["source"])
    scores = {"table": f"{schema}.scores"}
    for changes, error, message in [
        ({"source": {"table": f"{schema}.absent"}}, pca_ops.DataError, "does not exist in Spark's catalog"),
        ({"source": {"table": "a; DROP TABLE b"}}, pca_ops.DataError, "does not exist in Spark's catalog"),
        ({"target": {"table": "absent.scores"}}, pca_ops.TargetError, "schema `absent`"),
        ({"target": {"table": f"{schema}.my-scores"}}, pca_ops.OptionError, "letters, digits and _"),
        *(({"target": scores, "keys": [key]}, pca_ops.OptionError, f"'{key}'.* (cannot hold|case)") for key in odd),
        ({"source": source, "target": {"table": f"spark_catalog.{schema}.FEATURES"}}, pca_ops.TargetError, "is the"),
        ({"source": source, "target": str(tmp_path / "table/out")}, pca_ops.TargetError, "overlaps"),
    ]:
        with pytest.raises(error, match=message):
            pca_ops.run(**{**job, **changes}, engine="spark")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("kind", "values", "refused"),
    [
        ("date", ["20260101", datetime.date(2026, 1, 2)], "2026-01-01T05:00:00"),
        ("timestamp", ["2026-01-01", "2026-01-01T05:00:00"], "noon"),
        ("tinyint", ["7", -8], 300),
    ],
)
def test_a_partitions_value_goes_into_its_column_unchanged_or_not_at_all(
    spark, remote, schema, job, kind, values, refused
):
    spark.sql(f"CREATE TABLE {schema}.scores {SCORES}, p {kind}) USING parquet PARTITIONED BY (p)")
    config = {"spark.sql.ansi.enabled": "false", "spark.sql.session.timeZone": "Europe/Berlin"}
    job |= {"target": {"table": f"{schema}.scores"}, "engine": {"type": "spark", "remote": remote, "config": config}}
    with pytest.raises(pca_ops.TargetError, match=f"is {kind}, which cannot hold"):
        pca_ops.run(**job, partition={"p": refused})
    for value in values:
        pca_ops.run(**job, partition={"p": value})
    features(0).to_parquet(job["source"])
    pca_ops.run(**job, partition={"p": values[0]}, on_empty="clear")
    # A table names its partitions in the zone of the session that writes them.
    expected = {"date": "2026-01-02", "timestamp": "2026-01-01 06:00:00", "tinyint": "-8"}[kind]
    found = spark.sql(f"SELECT CAST(p AS string), count(*) FROM {schema}.scores GROUP BY 1").collect()
    assert found == [(expected, 200)]
