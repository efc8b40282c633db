"""Uneven data, and the comparison of a run on Spark with the same run on the local engine."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops

SPARK = {"type": "spark", "splits": 3}


def write_skewed(folder, frame, group_rows=40):
    """Files of none, one, most, none and the rest of the rows."""
    folder.mkdir(exist_ok=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    bounds = [0, 0, 1, len(frame) * 9 // 10, len(frame) * 9 // 10, len(frame)]
    for index in range(5):
        part = table.slice(bounds[index], bounds[index + 1] - bounds[index])
        pq.write_table(part, folder / f"{index}.parquet", row_group_size=group_rows)
    return str(folder)


def options_in(folder, name, **options):
    places = {"target": str(folder / name), "model": str(folder / f"{name}-model")}
    return {**places, "features": ["f_*"], "keys": ["id"], "n_components": 3, **options}


def assert_same_rows(found, expected, atol=1e-9):
    assert list(found.columns) == list(expected.columns)
    for name in expected:
        if isinstance(expected[name].iloc[0], np.ndarray):
            np.testing.assert_allclose(np.stack(found[name]), np.stack(expected[name]), atol=atol, rtol=0)
        else:
            pd.testing.assert_series_equal(found[name], expected[name], atol=atol, rtol=1e-9, check_index=False)


def assert_same_as_local(folder, engine=SPARK, atol=1e-9, **options):
    """Returns the result on Spark."""
    local = pca_ops.run(**options_in(folder, "local", **options))
    found = pca_ops.run(**options_in(folder, "spark", engine=engine, **options))
    assert found.singular_values == pytest.approx(local.singular_values, rel=atol)
    for name in ("solver", "rows_read", "rows_dropped", "rows_written", "model_version"):
        assert getattr(found, name) == getattr(local, name)
    for name, value in (local.drift or {}).items():
        assert found.drift[name] == (pytest.approx(value) if isinstance(value, float) else value)
    assert_same_rows(pd.read_parquet(found.target), pd.read_parquet(local.target), atol)
    return found


def after_each_task(monkeypatch, action):
    """Have executors call `action(stage, task context)` once a task has done its work, and before it reports."""
    from pyspark import TaskContext

    from pca_ops.engines.spark.rows import SparkRows

    each = SparkRows.each

    def intercepted(self, work, merge, stage, footprint=0):
        def then_act(rows):
            value = work(rows)
            action(stage, TaskContext.get())
            return value

        return each(self, then_act, merge, stage, footprint)

    monkeypatch.setattr(SparkRows, "each", intercepted)


def hidden_in(folder):
    return [path.name for path in folder.rglob(".*")]


def table_of(spark, schema, folder, frame, name="features"):
    """An external table over skewed and empty files."""
    spark.sql(f"CREATE TABLE {schema}.{name} USING parquet LOCATION '{write_skewed(folder, frame)}'")
    return {"table": f"{schema}.{name}"}


def rows_of(spark, target):
    return spark.read.table(target["table"]).toArrow().to_pandas().sort_values("id", ignore_index=True)
