"""`group_by` on Spark gives the local engine's answer."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import assert_same_rows, options_in, rows_of, table_of, write_skewed
from tests.support.groups import assert_separate_fits, stores

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]


def test_table_to_table_drops_the_rows_of_a_small_group(spark, schema, tmp_path):
    frame = stores([60, 90, 150, 5])
    places = {"source": table_of(spark, schema, tmp_path / "in", frame), "target": {"table": f"{schema}.scores"}}
    options = options_in(tmp_path, "out", **places, group_by={"columns": "store", "otherwise": "drop"})
    result = pca_ops.run(**options, engine="spark")
    assert (result.rows_written, result.groups["too_small"]["first"]) == (300, ["store=3"])
    assert_separate_fits(rows_of(spark, places["target"]), frame[frame["store"] < 3], 3)


def test_gaps_categories_and_limits_are_those_of_the_local_engine(tmp_path):
    frame = stores([60, 90, 150, 5]).assign(plan=lambda rows: rows["id"] % 3)
    frame.loc[::7, "f_1"] = np.nan
    options = {"group_by": "store", "missing": "mean", "categorical": "plan", "monitor": {}}
    options["source"] = write_skewed(tmp_path / "in", frame)
    local = pca_ops.run(**options_in(tmp_path, "local", **options))
    found = pca_ops.run(**options_in(tmp_path, "spark", **options), engine={"type": "spark", "splits": 2})
    assert_same_rows(pd.read_parquet(found.target), pd.read_parquet(local.target))
    assert (found.groups["rows_without_model"], found.drift["groups"]) == (5, local.drift["groups"])
