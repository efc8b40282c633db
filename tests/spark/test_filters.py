"""Filters and lists of paths on Spark, against the local engine."""

import numpy as np
import pandas as pd

import pca_ops
from tests.spark.support import SPARK, assert_same_as_local, assert_same_rows, options_in, table_of, write_skewed
from tests.support.oracles import features

FILTERS = [["land", "not in", ["de"]], ["x", ">", 0], ["ds", ">=", "2026-01-02"]]


def rows():
    return features(400).assign(
        land=np.resize(["DE", "de", None], 400),
        x=np.resize([1.0, np.nan, -1.0, 2.0], 400),
        ds=np.repeat(["2026-01-01", "2026-01-02"], [150, 250]),
    )


def test_parquet(spark, tmp_path):
    frame = rows()
    paths = [write_skewed(tmp_path / "a", frame[:300]), write_skewed(tmp_path / "b", frame[300:])]
    found = assert_same_as_local(tmp_path, source={"path": paths, "filters": FILTERS}, monitor=True)
    assert found.rows_written == len(frame.query("land == 'DE' and x > 0 and ds >= '2026-01-02'"))


def test_a_table_of_lists(spark, schema, tmp_path):
    frame = rows()
    lists = [
        values[: 3 if land == "de" else None]
        for values, land in zip(frame.filter(like="f_").to_numpy(), frame.land, strict=True)
    ]
    table = table_of(spark, schema, tmp_path / "in", frame[["id", "land", "x", "ds"]].assign(f_all=lists))
    local = pca_ops.run(**options_in(tmp_path, "local", source={"path": str(tmp_path / "in"), "filters": FILTERS}))
    found = pca_ops.run(**options_in(tmp_path, "spark", source=table | {"filters": FILTERS}, engine=SPARK))
    assert_same_rows(pd.read_parquet(found.target).sort_values("id"), pd.read_parquet(local.target))
