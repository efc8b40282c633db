"""Refits, versions in time, and rolling windows."""

import os

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import ModelError, OptionError
from tests.support.oracles import assert_promise, features, lapack, scores_of

CROSS = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])


@pytest.fixture
def refit(job):
    def fit(data, **options):
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data).add_prefix("f_").assign(id=0)
        frame.to_parquet(job["source"])
        result = pca_ops.run(**{**job, "mode": "fit_transform", **options})
        return result, pca_ops.load_model(job["model"], result.model_version)

    return fit


@pytest.mark.parametrize(("align", "sign"), [("match", 1), ("none", -1)])
def test_a_refit_keeps_the_sign(refit, align, sign):
    line = np.array([[1.0, -1], [-1, 1], [2, -2], [-2, 2]])
    _, first = refit(line * [1.001, 1], n_components=1)
    result, second = refit(line * [1, 1.001], n_components=1, align=align)
    assert second.components[0] @ first.components[0] == pytest.approx(sign, abs=1e-5)
    assert result.alignment["similarity"] == pytest.approx([sign], abs=1e-5)


def test_a_refit_keeps_the_order_and_each_column_its_variance(job, refit):
    refit(CROSS * [1.001, 1])
    result, model = refit(CROSS * [1, 1.001])
    np.testing.assert_allclose(model.components, np.eye(2), atol=1e-12)
    assert result.explained_variance == pytest.approx([2 / 3, 2 / 3 * 1.001**2])
    assert scores_of(pd.read_parquet(job["target"])).var(axis=0, ddof=1) == pytest.approx(result.explained_variance)


def test_matching_is_optimal_where_two_components_prefer_one(refit):
    axes = np.array([[0.70, 0.58, 0.42], [0.66, -0.30, -0.69], [-0.27, 0.76, -0.59]])
    axes = np.linalg.qr(axes)[0]
    star = np.vstack([np.diag([3.0, 2, 1]), -np.diag([3.0, 2, 1])])
    refit(star, n_components=3)
    result, _ = refit(star @ axes.T, n_components=3)
    assert result.alignment["similarity"] == pytest.approx([0.70, 0.69, 0.76], abs=0.01)


@pytest.mark.parametrize("whiten", [False, True])
def test_procrustes_rotates_onto_the_previous_axes(job, refit, whiten):
    turn = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
    refit(CROSS * [2, 1], whiten=whiten)
    result, model = refit(CROSS * [2, 1] @ turn, align="procrustes", whiten=whiten)
    np.testing.assert_allclose(model.components, np.eye(2), atol=1e-12)
    written = scores_of(pd.read_parquet(job["target"]))
    assert written.var(axis=0, ddof=1) == pytest.approx([1, 1] if whiten else result.explained_variance)
    np.testing.assert_allclose(model.inverse_transform(written), CROSS * [2, 1] @ turn, atol=1e-12)


def test_the_log_says_when_a_component_has_changed(refit, caplog):
    star = np.vstack([np.eye(3), -np.eye(3)])
    refit(star * [3, 2, 1])
    result, _ = refit(star * [3, 1, 2])
    assert (result.alignment["changed"], result.alignment["subspace_angle"]) == (["pc_2"], pytest.approx(90))
    assert "No longer what they meant in version 1 (similarity under 0.9): 'pc_2'" in caplog.text


@pytest.mark.parametrize("align", ["match", "procrustes"])
@pytest.mark.parametrize("width", [1, 3])
def test_other_features_and_another_width(refit, caplog, align, width):
    refit(features(2000))
    changed = features(2000, seed=1).rename(columns={"f_5": "f_new"})
    result, _ = refit(changed, n_components=width, align=align)
    assert len(result.alignment["similarity"]) == min(width, 2)
    assert min(result.alignment["similarity"]) > 0.9
    assert f"1 features were added and 1 removed, and the width went from 2 to {width}" in caplog.text


def test_a_kernel_refit_keeps_its_signs(refit):
    options = {"kernel": {"type": "rbf", "gamma": 0.005, "landmarks": 60}, "n_components": 3}
    models = [refit(features(1500, seed=seed), **options)[1] for seed in range(4)]
    scores = [model.transform(features()) for model in models]
    assert min(scores[0].corrwith(later).min() for later in scores[1:]) > 0.9


def test_keep_reuses_the_scale(refit):
    _, first = refit(features(), scale="keep")
    _, second = refit(features() * 3, scale="keep")
    np.testing.assert_array_equal(second.scale, first.scale)
    np.testing.assert_allclose(second.explained_variance, 9 * first.explained_variance)


def test_a_fraction_keeps_its_first_width_until_it_changes(refit):
    assert refit(CROSS * [10, 1], n_components=0.9)[0].n_components == 1
    assert refit(CROSS * [1.1, 1], n_components=0.9)[0].n_components == 1
    assert refit(CROSS * [1.1, 1], n_components=0.91)[0].n_components == 2


def test_each_date_uses_the_version_in_force(job, refit):
    for seed, date in enumerate(["2026-02-01", "2026-04-01", "2026-03-01"]):
        result, _ = refit(features(seed=seed), as_of=date)
    assert result.alignment["previous_version"] == 1
    dates = {"2025-01-01": 1, "2026-02-28": 1, "2026-03-01": 3, "2026-04-02": 2, None: 2}
    assert {date: pca_ops.run(**job, as_of=date).model_version for date in dates} == dates
    assert pca_ops.run(**job, as_of="2026-02-01", model_version="latest").model_version == 2
    assert pca_ops.run(**job, model_version=3).model_version == 3
    assert pca_ops.load_model(job["model"], as_of="2026-03-15").version == 3


@pytest.mark.parametrize(
    "options", [{}, {"align": "procrustes", "scale": "keep"}, {"kernel": "rbf"}, {"solver": "randomized"}]
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_retry_adds_no_version_even_in_another_row_order(refit, options, dtype):
    refit(features(seed=1, dtype=dtype), as_of="2026-01-01", **options)
    frame = features(dtype=dtype)
    edited = frame.assign(f_3=frame["f_3"].mask(frame.index == 0, 0))
    runs = [frame, frame.sample(frac=1, random_state=0), edited]
    assert [refit(rows, as_of="2026-02-01", **options)[0].model_version for rows in runs] == [2, 2, 3]


def test_monthly_refits_of_the_yield_curve_never_flip_or_swap(job, public_data):
    rates = pd.read_csv(public_data / "treasury/yield-curve-rates-1990-2021.csv", index_col="Date", parse_dates=True)
    rates = rates.sort_index().loc[:, lambda frame: frame.isna().sum() < 5].dropna()
    previous, refits = None, 0
    for month in pd.date_range("1991-02-01", "2021-12-01", freq="MS"):
        rates[:month].tail(252).to_parquet(job["source"])
        options = {"features": list(rates), "keys": None, "n_components": 3, "mode": "fit", "as_of": month}
        axes = pca_ops.load_model(job["model"], pca_ops.run(**{**job, **options}).model_version).components
        if previous is not None:
            cosines, refits = previous @ axes.T, refits + 1
            assert (cosines.diagonal() > 0).all()
            assert (np.abs(cosines).argmax(axis=1) == [0, 1, 2]).all()
        previous = axes
    assert refits == 370


@pytest.fixture
def day(job):
    def run(number, frame=None, **options):
        (features(100, seed=number) if frame is None else frame).to_parquet(job["source"])
        ds = f"2026-01-{number:02}"
        changes = {"target": job["target"] + "s", "partition": {"ds": ds}, "as_of": ds, "mode": "summarize"}
        return pca_ops.run(**{**job, **changes, **options})

    return run


def days(*numbers):
    return pd.concat([features(100, seed=number) for number in numbers]).filter(like="f_")


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_a_window_equals_a_direct_fit(day, caplog, options):
    results = [day(number, mode="fit_transform", window=3, align="none", **options) for number in range(1, 6)]
    assert results[1].window == {"size": 3, "short": True, "partitions": ["ds=2026-01-01", "ds=2026-01-02"]}
    assert "2 of 3 partitions" in caplog.text
    assert results[4].window["partitions"] == ["ds=2026-01-03", "ds=2026-01-04", "ds=2026-01-05"]
    assert results[4].rows_read == 100
    assert_promise(results[4].singular_values, days(3, 4, 5), **options)


def test_a_window_keeps_the_promise_on_nearly_dependent_columns(job, day):
    frames = [features(100, seed=seed).assign(f_5=lambda f: f["f_0"] + 1e-7 * f["f_5"]) + 1e3 for seed in range(3)]
    for number, frame in enumerate(frames, start=1):
        day(number, frame.iloc[:, :: (-1) ** number])
    result = pca_ops.run(model=job["model"], mode="fit", window=3, n_components=6)
    assert_promise(result.singular_values, pd.concat(frames).filter(like="f_"))


def test_a_fit_with_no_source_reads_only_summaries(job, day):
    for number in (3, 1, 4, 2):
        day(number, as_of=None)
    day(2, features(100, seed=9), as_of=None)
    os.remove(job["source"])
    result = pca_ops.run(
        model=job["model"], mode="fit", window=2, n_components=2, as_of="2026-01-03", features="f_[123]"
    )
    np.testing.assert_allclose(result.singular_values, lapack(days(9, 3)[["f_1", "f_2", "f_3"]])[0][:2])


def test_shards_without_a_date_are_replaced_by_a_rerun(job, day):
    for shard, seed, as_of in [(1, 1, "2026-01-01"), (2, 2, "2026-01-01"), (1, 3, "2026-01-02")]:
        day(seed, partition={"shard": shard}, as_of=as_of)
    result = pca_ops.run(model=job["model"], mode="fit", window=5, n_components=2)
    assert_promise(result.singular_values, days(2, 3))


def test_a_cleared_day_leaves_the_window(job, day):
    day(1)
    day(2)
    day(2, features(0), on_empty="clear")
    assert pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2).window["partitions"] == [
        "ds=2026-01-01"
    ]


def test_windows_that_cannot_be_exact(job, day):
    for options in ({"missing": "mean"}, {"solver": "randomized"}, {"partition": None}):
        with pytest.raises(OptionError, match=next(iter(options))):
            day(1, window=2, **options)
    with pytest.raises(ModelError, match="no summary"):
        pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2)
    day(1, features().drop(columns="f_2"))
    with pytest.raises(ModelError, match="summary of ds=2026-01-01 lacks 'f_2'"):
        day(2, mode="fit", window=2)
    day(1, features().assign(w=2), weight="w")
    with pytest.raises(ModelError, match="was made with weight='w'"):
        day(2, mode="fit", window=2)
