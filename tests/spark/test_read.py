"""`pca_ops.read` on a table in Spark's catalog."""

import numpy as np
import pytest

import pca_ops
from tests.spark.support import options_in, rows_of, table_of
from tests.support.oracles import features

pytestmark = pytest.mark.xdist_group("spark")


def test_a_results_table_is_read_in_this_session_and_through_connect(spark, remote, schema, tmp_path):
    source = table_of(spark, schema, tmp_path / "in", features(100))
    places = {"source": source, "target": {"table": f"{schema}.scores"}, "partition": {"ds": "2026-01-31"}}
    result = pca_ops.run(**options_in(tmp_path, "out", **places), engine="spark")
    expected = rows_of(spark, result.target).query("10 < id <= 20").sort_values("id")
    filters = [("ds", "==", "2026-01-31"), ("id", ">", "10"), ("id", "<=", 20)]
    for engine in (None, {"type": "spark", "remote": remote}):
        rows = pca_ops.read(result.target, ["id", "pc_1"], filters, engine).sort_by("id")
        np.testing.assert_array_equal(rows.to_pandas(), expected[["id", "pc_1"]])
    assert pca_ops.read(result.target, filters=[("ds", "in", [])]).num_rows == 0
