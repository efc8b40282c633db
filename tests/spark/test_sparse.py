"""Sparse features, where each executor meets other labels."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import assert_same_as_local, options_in, rows_of, table_of, write_skewed
from tests.support.oracles import assert_same_up_to_sign, scores_of, sklearn_scores
from tests.support.sparse import PIVOT, counts, long_table

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]


def test_a_long_table_gives_the_local_answer(tmp_path):
    frame = long_table(counts())
    frame = pd.concat([frame, frame[::4], frame[9:10].assign(rating=np.nan)]).sort_values("item")
    frame = frame.assign(at=pd.to_datetime(frame["id"] % 2, unit="ns"), w=1 + frame["id"] % 3)
    source = {"path": write_skewed(tmp_path / "in", frame, 500), "filters": [["item", "!=", 4]]}
    options = {"features": None, "pivot": PIVOT | {"max_columns": 25}, "keys": ["at", "id"], "weight": "w"}
    prepare = {"rating": {"missing": 0, "transform": "log1p"}}
    assert assert_same_as_local(tmp_path, source=source, prepare=prepare, **options).values_filled == {"rating": 1}


def test_a_long_table_in_the_catalog_is_checked(spark, schema, tmp_path):
    frame = long_table(counts(20)).eval("w = 1 + (id == 7) * item")
    options = options_in(tmp_path, "out", features=None, pivot=PIVOT, weight="w", engine="spark")
    with pytest.raises(pca_ops.DataError, match=r"several values for the keys \{'id': 7"):
        pca_ops.run(**options, source=table_of(spark, schema, tmp_path / "in", frame))


def test_the_vectors_that_spark_ml_writes(spark, schema, tmp_path):
    from pyspark.ml.linalg import Vectors

    dense = counts(60, 12).toarray()
    vectors = [Vectors.sparse(12, {place: row[place] for place in np.flatnonzero(row).tolist()}) for row in dense]
    frame = spark.createDataFrame([(0, Vectors.dense(dense[0])), *list(enumerate(vectors))[1:]], ["id", "v"])
    frame.write.option("path", str(tmp_path / "in")).saveAsTable(f"{schema}.vectors")
    places = {"source": {"table": f"{schema}.vectors"}, "target": {"table": f"{schema}.scores"}}
    pca_ops.run(**options_in(tmp_path, "spark", features="v") | places, engine="spark")
    assert_same_up_to_sign(scores_of(rows_of(spark, places["target"])), sklearn_scores(dense, 3))
    local = pca_ops.run(**options_in(tmp_path, "local", features="v"), source=tmp_path / "in")
    assert_same_up_to_sign(scores_of(pd.read_parquet(local.target).sort_values("id")), sklearn_scores(dense, 3))
