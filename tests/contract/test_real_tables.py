"""Categories, rules and output forms, from every source and into every target."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.support.oracles import assert_same_up_to_sign, mixed, one_hot, scores_of, sklearn_scores

CATEGORICAL = ["plan", "code", "flag"]


@pytest.mark.parametrize("numbers", [["f_*"], []])
def test_categories_from_any_source(job, backend, numbers):
    frame = mixed(3000)
    job |= {"features": numbers, "categorical": CATEGORICAL, "n_components": 5}
    pca_ops.run(**{**job, "source": backend.write("features", frame)}, prepare={"plan": {"max_levels": 9}})
    dense = one_hot(frame if numbers else frame[["id", *CATEGORICAL]], CATEGORICAL).drop(columns="id")
    rows = pd.read_parquet(job["target"]).sort_values("id")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(dense.to_numpy(), 5))
    np.testing.assert_allclose(pca_ops.load_model(job["model"]).transform(frame), scores_of(rows), atol=1e-12)


def test_half_precision_under_a_prefix_and_a_reconstruction_into_any_target(job, backend):
    mixed().to_parquet(job["source"])
    job |= {"categorical": CATEGORICAL, "n_components": "all", "partition": {"ds": "one"}}
    output = {"prefix": "z", "dtype": "float16", "first": 2}
    job["target"] = backend.location("scores")
    for ds in ("one", "two"):
        pca_ops.run(**{**job, "partition": {"ds": ds}}, output=output)
    expected = pca_ops.load_model(job["model"]).transform(mixed(), output=output).to_numpy(float)
    found = backend.read("scores").query("ds == 'two'").sort_values("id")[["z1", "z2"]]
    np.testing.assert_allclose(found.to_numpy(float), expected, rtol=1e-6)
    pca_ops.run(**{**job, "target": backend.location("restored")}, emit="reconstruction")
    assert backend.read("restored").sort_values("id")["plan"].fillna("").tolist() == mixed()["plan"].fillna("").tolist()
    mixed(0).to_parquet(job["source"])
    pca_ops.run(**job, output=output, on_empty="clear")
    assert set(backend.read("scores")["ds"]) == {"two"}


def test_an_array_beside_numbers_and_categories_on_postgres(job, postgres):
    postgres.write("features", mixed())
    source = postgres.query("select id, array[f_0, f_1] a, f_2, f_3, plan, array[f_4, f_5] b from features")
    pca_ops.run(**{**job, "source": source, "features": ["a", "b", "f_*"]}, categorical="plan")
    dense = one_hot(mixed().drop(columns=["id", "code", "flag"]), ["plan"]).to_numpy()
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(dense, 2))


@pytest.mark.parametrize("backend", ["local", "sqlite"], indirect=True)
@pytest.mark.parametrize("first", [False, True])
def test_scores_of_length_one_do_not_join_others(job, backend, first):
    job["target"] = backend.location("scores")
    for ds in ("one", "two"):
        pca_ops.run(**job, partition={"ds": ds}, output={"normalize": first})
    with pytest.raises(pca_ops.TargetError, match="another 'normalize'"):
        pca_ops.run(**job, partition={"ds": "three"}, output={"normalize": not first})
