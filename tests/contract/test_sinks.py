"""What every target promises."""

import re

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores


@pytest.fixture
def job(job, backend):
    return {**job, "target": backend.location("scores")}


def day(job, ds, frame=None, **options):
    if frame is not None:
        frame.to_parquet(job["source"])
    return pca_ops.run(**{**job, "partition": {"ds": ds}, **options})


def counts(backend):
    return backend.read("scores").groupby("ds").size().to_dict()


def test_writes_keys_scores_and_side_tables(job, backend, local):
    result = pca_ops.run(**job)
    rows = backend.read("scores").sort_values("id")
    assert list(rows) == ["id", "pc_1", "pc_2", "model_version"]
    assert rows["id"].tolist() == list(range(200))
    assert set(rows["model_version"]) == {1}
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(features(), 2), atol=1e-11)

    reader = backend if backend.is_database else local
    variance, loadings = reader.read_location(result.variance), reader.read_location(result.loadings)
    assert list(variance) == [
        *("model_version", "component", "explained_variance"),
        *("explained_variance_ratio", "cumulative_ratio", "singular_value"),
    ]
    assert variance["explained_variance"].tolist() == result.explained_variance
    np.testing.assert_allclose(variance["cumulative_ratio"], np.cumsum(result.explained_variance_ratio))
    assert list(loadings) == ["model_version", "component", "feature", "loading"]
    table = loadings.pivot(index="component", columns="feature", values="loading")
    np.testing.assert_array_equal(table, pca_ops.load_model(job["model"]).components)


def test_a_rerun_replaces_the_rows(job, backend):
    pca_ops.run(**job)
    features(50).to_parquet(job["source"])
    pca_ops.run(**job)
    assert sorted(backend.read("scores")["id"]) == list(range(50))
    assert not backend.leftovers()


def test_a_run_replaces_only_its_partition(job, backend):
    for ds, rows in [("2026-01-02", 30), ("2026-01-01", 20), ("2026-01-02", 10), ("2026-01-02", 10)]:
        day(job, ds, features(rows))
    assert counts(backend) == {"2026-01-01": 20, "2026-01-02": 10}


def test_partition_values_stay_text_and_apart(job, backend):
    values = ["a", "A", "á", "a ", "../up", "x/y=z", "100%", "it's; DROP TABLE scores --", ":ds \\"]
    for rows, value in enumerate(values, start=10):
        day(job, value, features(rows))
    assert counts(backend) == {value: rows for rows, value in enumerate(values, start=10)}


def test_keys_come_back_equal(job, backend):
    keys = {
        "big": [2**62 + 1, -1, 0],
        "text": ["é'\"%s", "", None],
        "007": ["007", "7", "07"],
        "a:b %c": [1.5, 2.0, 1e-300],
    }
    features(3).assign(**keys).to_parquet(job["source"])
    pca_ops.run(**{**job, "keys": ["id", *keys]})
    rows = backend.read("scores").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(rows[list(keys)], pd.DataFrame(keys))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"partition": None}, "partitioned by 'ds'"),
        ({"partition": None, "keys": ["id", "ds"]}, "partitioned by 'ds'"),
        ({"partition": {"region": "eu"}}, "partitioned by 'ds'|lacks 'region'"),
        ({"n_components": 3, "mode": "fit_transform"}, "lacks 'pc_3'"),
        ({"n_components": 0.999, "mode": "fit_transform"}, "lacks 'pc_3'"),
    ],
)
def test_refuses_another_shape_before_any_change(job, backend, changes, message):
    day(job, "one")
    with pytest.raises(pca_ops.TargetError, match=message):
        day(job, "two", features(40).assign(ds="two"), **changes)
    assert counts(backend) == {"one": 200}
    assert pca_ops.load_model(job["model"], "latest").version == 1


def test_refuses_a_vector_of_another_width(job, backend):
    day(job, "one", emit="vector")
    day(job, "two", emit="vector")
    with pytest.raises(pca_ops.TargetError, match=r"width 2|\[2\]"):
        day(job, "three", emit="vector", n_components=3, mode="fit_transform")
    assert counts(backend) == {"one": 200, "two": 200}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2026-01-01", pd.Timestamp("2026-01-01")),
        ("2026-01-01", "20260101"),
        ("2026-01-01 06:00:00+00:00", "2026-01-01T06:00:00Z"),
        ("True", "true"),
    ],
)
def test_one_partition_cannot_be_written_in_two_spellings(job, backend, first, second):
    day(job, first)
    day(job, "2026-01-01T07:00:00")
    with pytest.raises(pca_ops.TargetError, match=re.escape(f"as {first!r}, so its rows would be there twice")):
        day(job, second)
    assert day(job, first).rows_written == 200
    assert len(backend.read("scores")) == 400


def test_later_partitions_may_outgrow_the_first_ones_keys(job, backend):
    job["keys"] = ["id", "kind", "note"]
    day(job, "one", features().assign(kind=pd.Categorical(["a"] * 200), note=None))
    day(job, "two", features().assign(kind=pd.Categorical(map(str, range(200))), note="late"))
    rows = backend.read("scores")
    assert (rows["kind"].nunique(), rows["note"].value_counts().to_dict()) == (201, {"late": 200})


def test_an_empty_source_does_not_clear_other_data(job, backend):
    backend.write("scores", pd.DataFrame({"id": [1], "score": [0.5], "model_version": [7]}))
    features(0).to_parquet(job["source"])
    with pytest.raises(pca_ops.TargetError, match="left alone"):
        pca_ops.run(**job, on_empty="clear")
    assert len(backend.read("scores")) == 1


def test_leaves_other_data_alone(job, backend):
    backend.write("scores", pd.DataFrame({"id": [1], "revenue": [9.5]}))
    with pytest.raises(pca_ops.TargetError, match="left alone"):
        pca_ops.run(**job)
    assert backend.read("scores").to_dict("list") == {"id": [1], "revenue": [9.5]}
    with pytest.raises(pca_ops.ModelError, match="No model"):
        pca_ops.load_model(job["model"])


def test_refuses_a_target_that_is_the_source(job, backend):
    source = backend.write("scores", features())
    with pytest.raises(pca_ops.TargetError, match="source"):
        pca_ops.run(**{**job, "source": source})
    assert len(backend.read("scores")) == 200


def test_a_late_bad_row_publishes_nothing(job, backend):
    day(job, "one")
    frame = features(30_000)
    frame.loc[29_999, "f_3"] = np.inf
    with pytest.raises(pca_ops.DataError, match="Infinity in 'f_3', first in row 30,000"):
        day(job, "one", frame, memory="16MB")
    assert counts(backend) == {"one": 200}
    assert not backend.leftovers()


def test_an_empty_day(job, backend):
    day(job, "one")
    day(job, "two")
    assert day(job, "two", features(0)).skipped
    with pytest.raises(pca_ops.DataError, match="no rows"):
        day(job, "two", on_empty="fail")
    assert counts(backend) == {"one": 200, "two": 200}
    assert not day(job, "two", on_empty="clear").skipped
    assert counts(backend) == {"one": 200}
    day(job, "one", on_empty="clear")
    assert backend.read("scores").empty


def test_monitor_columns_and_reconstruction(job, backend):
    result = pca_ops.run(**job, monitor={}, emit="reconstruction")
    rows = backend.read("scores").sort_values("id")
    assert list(rows) == [*features(), "model_version", "t2", "spe", "is_outlier", "top_feature"]
    residuals = rows.filter(like="f_").to_numpy() - features().filter(like="f_").to_numpy()
    np.testing.assert_allclose((residuals**2).sum(axis=1), rows["spe"])
    assert rows["is_outlier"].mean() == result.drift["fraction"]
    features(0).to_parquet(job["source"])
    pca_ops.run(**job, monitor={}, emit="reconstruction", on_empty="clear")
    assert backend.read("scores").empty
