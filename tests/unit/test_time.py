"""Refits, and versions in time."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.support.oracles import features, scores_of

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


def test_a_rerun_with_another_alignment_follows_the_same_predecessor(refit):
    turned = CROSS * [2, 1] @ np.array([[0.8, 0.6], [-0.6, 0.8]])
    refit(CROSS * [2, 1], as_of="2026-01-01")
    runs = [refit(turned, as_of="2026-02-01", align=align) for align in ("none", "procrustes", "procrustes")]
    assert [result.model_version for result, _ in runs] == [2, 3, 3]
    np.testing.assert_allclose(runs[2][1].components, np.eye(2), atol=1e-12)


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


def test_a_fraction_keeps_its_first_width_until_it_changes(refit, caplog):
    assert refit(CROSS * [10, 1], n_components=0.9)[0].n_components == 1
    assert "keeps the previous width" not in caplog.text
    assert refit(CROSS * [1.1, 1], n_components=0.9)[0].n_components == 1
    assert "keeps the previous width, 1, which explains 54.8%" in caplog.text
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
