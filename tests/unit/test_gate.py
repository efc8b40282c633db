"""The drift gate comes before anything is stored, and gaps count."""

import os

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import DriftError, ModelError
from tests.support.oracles import assert_promise, features

GATE = {"on_drift": "fail"}


@pytest.fixture
def day(job, tmp_path):
    job["target"] = str(tmp_path / "scores")

    def run(number, frame=None, **options):
        (features(400, seed=number) if frame is None else frame).to_parquet(job["source"])
        ds = f"2026-01-{number:02}"
        return pca_ops.run(**{**job, "partition": {"ds": ds}, "as_of": ds, "monitor": GATE, **options})

    return run


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "in.parquet"}


def broken(seed):
    frame = features(400, seed=seed)
    return frame.assign(f_3=1000 * frame["f_3"])


@pytest.mark.parametrize(
    "options", [{"mode": "fit_transform", "window": 30}, {"mode": "fit_transform"}, {"mode": "summarize"}]
)
def test_a_refused_run_stores_nothing(day, tmp_path, options):
    day(1, **{**options, "mode": "fit_transform"})
    before = files_in(tmp_path)
    with pytest.raises(DriftError, match=r"'f_3'.*mode='fit' or on_drift='warn'") as caught:
        day(2, broken(2), **options)
    result = caught.value.result
    assert (result.refused, result.fitted, result.model_version, result.drift["judged_by"]) == (True, False, 1, 1)
    assert files_in(tmp_path) == before


def test_later_days_are_fitted_without_the_refused_one(day):
    options = {"mode": "fit_transform", "window": 30}
    day(1, **options)
    with pytest.raises(DriftError):
        day(2, broken(2), **options)
    expected = pd.concat([features(400, seed=1), features(400, seed=3)]).filter(like="f_")
    assert_promise(day(3, **options).singular_values, expected)


def test_a_fit_accepts_a_real_change(day):
    day(1)
    assert day(2, broken(2), mode="fit").model_version == 2
    assert day(2, broken(2), mode="fit_transform").rows_written == 400
    assert not day(3, broken(3), mode="fit_transform").drift["drifted"]


def test_a_refit_is_judged_by_its_predecessor_on_every_try(job, day):
    day(1)
    tries = []
    for _ in range(2):
        result = day(2, broken(2).iloc[:, ::-1], mode="fit_transform", monitor={})
        tries.append(pd.read_parquet(job["target"], filters=[("ds", "=", "2026-01-02")]))
        assert (result.model_version, result.drift["judged_by"], result.drift["drifted"]) == (2, 1, True)
        assert tries[-1]["is_outlier"].mean() == result.drift["fraction"] > 0.9
        assert result.drift["outliers_by_feature"]["f_3"] == (tries[-1].query("is_outlier").top_feature == "f_3").sum()
    pd.testing.assert_frame_equal(*tries)


def test_a_first_fit_that_its_own_gate_refuses_is_not_stored(job, day):
    with pytest.raises(DriftError):
        day(1, monitor={**GATE, "max_fraction": 0, "alpha": 0.2})
    assert not os.path.exists(job["model"])


def test_a_refit_that_lost_a_feature_cannot_slip_past_the_gate(day):
    day(1)
    with pytest.raises(ModelError, match=r"cannot judge .* lack 'f_3'.*mode='fit'"):
        day(2, features(400).drop(columns="f_3"), mode="fit_transform")
    wider = day(2, features(400).assign(f_new=np.arange(400) % 2), mode="fit_transform")
    assert (wider.n_features, wider.drift["judged_by"]) == (7, 1)


def test_a_day_of_nulls_is_drift(day, caplog):
    day(1, missing="mean")
    nulls = features(400).assign(**{f"f_{index}": np.nan for index in range(6)})
    with pytest.raises(DriftError, match=r"more values are missing .* 'f_0' \(100.0%\)") as caught:
        day(2, nulls, missing="mean")
    assert caught.value.result.values_filled == {f"f_{index}": 400 for index in range(6)}
    day(2, nulls, monitor={})
    assert "No row has a value in 'f_0', 'f_1'" in caplog.text


@pytest.mark.parametrize(
    "options", [{"missing": "mean"}, {"missing": "drop"}, {"missing": "drop", "window": 3, "mode": "fit_transform"}]
)
def test_gaps_count_only_beyond_the_training_share(day, options):
    def gappy(seed, share):
        frame = features(1000, seed=seed)
        return frame.assign(f_2=frame["f_2"].mask(frame.index % 100 < 100 * share))

    day(1, gappy(1, 0.4), **options)
    assert day(2, gappy(2, 0.5), **options).drift["gaps"] == {}
    with pytest.raises(DriftError) as caught:
        day(3, gappy(3, 0.7), **options)
    assert caught.value.result.drift["gaps"] == {"f_2": pytest.approx(0.7)}


def test_dropping_nearly_all_rows_names_the_columns(day, caplog):
    day(1, missing="drop")
    frame = features(2000, seed=2)
    for index in range(6):  # No one column has a large share of gaps.
        frame.loc[3 + index :: 6, f"f_{index}"] = np.nan
    assert day(2, frame, monitor={}).rows_written == 3
    assert "Dropped 1,997 of 2,000 rows for gaps, most of all in 'f_0' (333)" in caplog.text
    with pytest.raises(DriftError, match="'f_0'"):
        day(2, frame)


def test_filled_values_are_counted_by_source_column(job):
    vectors = features().filter(like="f_").to_numpy().copy()
    vectors[3, 1] = np.nan
    pd.DataFrame({"id": range(200), "emb": [None, *vectors[1:]]}).to_parquet(job["source"])
    assert pca_ops.run(**{**job, "features": "emb"}, missing="mean").values_filled == {"emb": 7}


def test_drift_gives_the_share_of_this_runs_variance_that_is_explained(job, day):
    first = day(1)
    assert first.drift["explained"] == pytest.approx(sum(first.explained_variance_ratio))
    frame = features(400, seed=2).assign(f_5=np.arange(400) % 30.0)
    explained = day(2, frame, monitor={}).drift["explained"]
    model, values = pca_ops.load_model(job["model"]).to_sklearn(), frame.filter(like="f_")
    residuals = values - model.inverse_transform(model.transform(values))
    assert explained == pytest.approx(1 - (residuals**2).sum().sum() / ((values - model.mean_) ** 2).sum().sum())


@pytest.mark.parametrize("as_of", [None, "2026-01-01"])
def test_an_old_hour_is_judged_by_its_own_time_and_leaves_the_next_alone(job, day, as_of):
    def hour(number, seed=0):
        frame = features(400, seed=10 * number + seed)
        moved = frame.assign(f_5=frame["f_5"] + 0.7 * number * np.sqrt(number))
        options = {"partition": {"ds": "2026-01-01", "hour": number}, "as_of": as_of, "window": 2}
        return day(1, moved, mode="fit_transform", **options)

    for number in range(1, 8):
        hour(number)
    assert (hour(2).model_version, hour(2, seed=1).model_version) == (2, 8)
    assert as_of or pca_ops.load_model(job["model"]).version == 7
    assert hour(8).rows_written == 400


def test_mended_rows_replace_a_faulty_day_that_was_let_through(day):
    day(1)
    day(2, (broken(2) * 0.01).assign(id=0), mode="fit_transform", monitor={})
    mended = day(2, mode="fit_transform")
    assert (mended.model_version, mended.drift["judged_by"], mended.drift["drifted"]) == (3, 1, False)
