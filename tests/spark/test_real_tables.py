"""Categories and rules, where each executor sees other levels."""

import numpy as np
import pytest

import pca_ops
from tests.spark.support import assert_same_as_local, options_in, rows_of, table_of, write_skewed
from tests.support.oracles import mixed, scores_of

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]

FRAME = mixed(400).sort_values(["plan", "code"]).assign(id=range(400))
CATEGORICAL = ["plan", "code", "flag"]


def test_parquet_gives_the_local_answer(tmp_path):
    source = write_skewed(tmp_path / "in", FRAME.assign(f_0=FRAME["f_0"].mask(FRAME["id"] % 9 == 0)))
    prepare = {"f_0": {"missing": 0, "transform": "asinh"}, "code": {"max_levels": 3}}
    options = {"categorical": CATEGORICAL, "prepare": prepare, "scale": True, "monitor": {}}
    assert assert_same_as_local(tmp_path, source=source, **options).values_filled == {"f_0": 45}


def test_a_table_of_categories_alone(spark, schema, tmp_path):
    places = {"source": table_of(spark, schema, tmp_path / "in", FRAME), "target": {"table": f"{schema}.scores"}}
    known = FRAME[FRAME["plan"] != "gold"]
    known.to_parquet(tmp_path / "known.parquet")
    options = options_in(tmp_path, "out", features=None, categorical=CATEGORICAL)
    pca_ops.run(**options, source=tmp_path / "known.parquet", mode="fit")
    result = pca_ops.run(**options | places, engine="spark")
    assert result.unseen_levels == {"plan": len(FRAME) - len(known)}
    expected = pca_ops.load_model(result.model).transform(FRAME)
    np.testing.assert_allclose(scores_of(rows_of(spark, places["target"])), expected, atol=1e-12)
