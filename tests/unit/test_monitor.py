import os

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pca_ops
from tests.support.oracles import features, sklearn_scores


@pytest.fixture
def score(job):
    def run(frame, **options):
        frame.to_parquet(job["source"])
        result = pca_ops.run(**{**job, "monitor": {}, **options})
        return result, pd.read_parquet(result.target)

    return run


def test_tennessee_eastman(score, public_data):
    def plant(name):
        values = np.loadtxt(public_data / f"tep/{name}.dat.gz")
        frame = pd.DataFrame(values.T if name == "d00" else values, columns=[f"f_{n}" for n in range(1, 53)])
        return frame.assign(id=0)

    options = {"scale": True, "n_components": 11}
    score(plant("d00"), **options)
    normal = score(plant("d00_te"), **options)[0].drift
    assert normal["t2_fraction"] <= 0.025
    assert normal["spe_fraction"] <= 0.025
    assert not normal["drifted"]
    assert score(plant("d01_te")[160:], **options)[1]["is_outlier"].mean() > 0.98
    assert score(plant("d04_te")[160:], **options)[0].drift["top_features"][0] == "f_51"


def test_the_statistics_and_the_t2_limit(score):
    result, rows = score(features())
    every = sklearn_scores(features(), 6)
    np.testing.assert_allclose(rows["t2"], (sklearn_scores(features(), 2, whiten=True) ** 2).sum(axis=1))
    np.testing.assert_allclose(rows["spe"], (every[:, 2:] ** 2).sum(axis=1))
    assert result.drift["t2_limit"] == pytest.approx(2 * 199 * 201 / (200 * 198) * stats.f.ppf(0.99, 2, 198))


@pytest.mark.parametrize("options", [{}, {"solver": "randomized"}, {"whiten": True, "center_output": False}])
def test_false_alarms_are_near_alpha(score, options):
    score(features(3000), **options)
    drift = score(features(20_000, seed=1), monitor={"alpha": 0.05})[0].drift
    assert [drift["t2_fraction"], drift["spe_fraction"]] == pytest.approx([0.05, 0.05], abs=0.012)


def test_limits_from_a_window(job, score):
    for day in range(1, 7):
        features(500, seed=day).to_parquet(job["source"])
        pca_ops.run(**job, mode="fit", window=6, partition={"ds": f"2026-01-0{day}"}, monitor={})
    drift = score(features(20_000), monitor={"alpha": 0.05})[0].drift
    assert [drift["t2_fraction"], drift["spe_fraction"]] == pytest.approx([0.05, 0.05], abs=0.012)


def test_a_row_is_judged_alike_alone_and_among_others(score):
    score(features())
    result, rows = score(features(2000, seed=1))
    borderline = (rows["spe"] - result.drift["spe_limit"]).abs().idxmin()
    alone, row = score(features(2000, seed=1).loc[[borderline]])
    assert alone.drift["spe_limit"] == result.drift["spe_limit"]
    pd.testing.assert_series_equal(row.iloc[0], rows.loc[borderline], check_names=False)


def test_keeping_every_component_leaves_no_residual_to_alarm_on(score):
    score(features(), n_components=6)
    assert score(features(2000, seed=1), n_components=6)[0].drift["spe_fraction"] == 0


def test_drift_warns_or_fails_and_never_refits(job, score, caplog):
    score(features())
    broken = features(seed=1).assign(f_4=40.0)
    result, _ = score(broken)
    assert (result.drift["drifted"], result.drift["top_features"][0], result.fitted) == (True, "f_4", False)
    assert "Drift: 100.0% of the rows" in caplog.text

    os.remove(job["target"])
    with pytest.raises(pca_ops.DriftError, match="'f_4'") as caught:
        score(broken, monitor={"on_drift": "fail"})
    assert (caught.value.result.drift, caught.value.result.rows_written) == (result.drift, 0)
    assert not os.path.exists(job["target"])
    assert pca_ops.load_model(job["model"]).version == 1


def test_a_model_fitted_without_monitor_has_no_limits(job):
    assert "drift" not in pca_ops.run(**job).to_dict()
    with pytest.raises(pca_ops.ModelError, match="fitted without 'monitor'"):
        pca_ops.run(**job, monitor={})
    assert pca_ops.run(**job, monitor={}, mode="fit_transform").model_version == 2


def test_weights_that_sum_to_one_set_no_limits(score):
    with pytest.raises(pca_ops.DataError, match="the fit has 1, counting weights as frequencies"):
        score(features().assign(w=1 / 200), weight="w", ddof=0)
