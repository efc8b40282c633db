"""What every source promises."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores


@pytest.fixture
def reduce(job, backend):
    def run(frame, **options):
        result = pca_ops.run(**{**job, "source": backend.write("features", frame), **options})
        return result, None if result.skipped else pd.read_parquet(job["target"])

    return run


def test_rows_beyond_the_memory_budget(reduce):
    frame = features(25_000, 30)
    result, rows = reduce(frame, memory="16MB")
    assert_promise(result.singular_values, frame.filter(like="f_"))
    assert_same_up_to_sign(scores_of(rows.sort_values("id")), sklearn_scores(frame, 2))


def test_integers_and_booleans_are_features(reduce):
    frame = features().assign(f_0=lambda f: f["f_0"].round().astype(int), f_1=lambda f: f["f_1"] > 0)
    assert_same_up_to_sign(scores_of(reduce(frame)[1]), sklearn_scores(frame, 2))


def test_keys_stay_with_their_rows_when_others_are_dropped(reduce):
    frame = features().assign(name=lambda f: "row " + f["id"].astype(str), unused=np.nan)
    frame.loc[[0, 3, 77], "f_2"] = None
    with pytest.raises(DataError, match="NULL or NaN in 'f_2', first in row 1 "):
        reduce(frame)
    result, rows = reduce(frame, missing="drop", keys=["name", "id"])
    complete = frame.dropna(subset="f_2")
    assert (result.rows_read, result.rows_dropped, result.rows_written) == (200, 3, 197)
    assert rows[["name", "id"]].to_dict("list") == complete[["name", "id"]].to_dict("list")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(complete, 2))


def test_gaps_are_filled_with_the_training_mean(reduce):
    frame = features()
    frame.loc[::3, "f_2"] = None
    _, rows = reduce(frame, missing="mean")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(frame.fillna(frame.mean()), 2))
    np.testing.assert_allclose(scores_of(reduce(frame[:1], missing="mean")[1]), scores_of(rows[:1]))


def test_weights(reduce):
    frame = features().assign(w=np.arange(200) % 3)
    result, _ = reduce(frame, weight="w")
    assert_promise(result.singular_values, frame.loc[frame.index.repeat(frame["w"])].filter(like="f_"))


def test_text_among_the_features_is_named(reduce):
    with pytest.raises(DataError, match=r"Not numeric in .*'f_code'"):
        reduce(features().assign(f_code="12"))


def test_no_rows(reduce):
    assert reduce(features(0))[0].skipped


def test_a_partition_column_must_hold_the_runs_value(reduce):
    frame = features().assign(ds=date(2026, 1, 31), shard=7)
    assert reduce(frame, partition={"ds": "2026-01-31", "shard": "7"}, features="*")[0].n_features == 6
    frame.loc[150, "shard"] = 8
    with pytest.raises(DataError, match=r"Column 'shard' .* holds '8'"):
        reduce(frame, partition={"ds": "2026-01-31", "shard": "7"})


def test_a_source_that_does_not_exist(job, backend):
    with pytest.raises(DataError, match="typo"):
        pca_ops.run(**{**job, "source": backend.location("typo")})


def test_a_results_locations_are_sources_and_hold_no_secret(job, backend):
    locations = {"target": backend.location("scores"), "model": backend.store("model")}
    result = pca_ops.run(**{**job, **locations})
    assert "secret" not in json.dumps(result.to_dict()).replace("test_a_results_locations_are_", "")
    assert "s3cr3t" not in json.dumps(result.to_dict())
    assert "AccountKey" not in json.dumps(result.to_dict())
    credentials = locations["target"] if isinstance(locations["target"], dict) else {}
    credentials = {key: value for key, value in credentials.items() if key in ("url", "storage_options")}
    for name, column, rows in (("target", "pc_1", 200), ("variance", "singular_value", 2), ("loadings", "loading", 12)):
        source = getattr(result, name)
        source = ({"path": source} if isinstance(source, str) else source) | credentials
        again = pca_ops.run(source=source, model=job["model"] + name, mode="fit", features=column, n_components=1)
        assert again.rows_read == rows
