"""Small inputs with known answers, on which other PCA tools go wrong."""

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, lapack

CROSS = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])


@pytest.mark.parametrize("solver", ["auto", "svd", "covariance", "randomized"])
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "float64"), (1e4, "float32")])
def test_a_large_offset_costs_no_accuracy(offset, dtype, solver):
    values = (np.array([[1, 0], [0, 1]] * 10) + offset).astype(dtype)
    model = pca_ops.fit(values, n_components=1, solver=solver)
    assert model.explained_variance[0] == pytest.approx(10 / 19, rel=1e-6 if solver == "randomized" else 1e-12)
    np.testing.assert_allclose(model.components[0], np.array([1, -1]) / np.sqrt(2), rtol=1e-6)
    np.testing.assert_allclose(model.transform(values)[:2, 0], np.array([1, -1]) / np.sqrt(2), rtol=1e-6)


def test_singular_values_that_the_scatter_loses():
    e = 1e-8
    model = pca_ops.fit(np.vstack([np.ones(3), e * np.eye(3)]), n_components=3, center=False)
    np.testing.assert_allclose(model.singular_values, [np.sqrt(3 + e * e), e, e], rtol=1e-7)
    assert model.solver == "svd"


def test_tennessee_eastman_unscaled_in_float32(public_data):
    values = np.loadtxt(public_data / "tep/d00.dat.gz").T.astype("float32")
    model = pca_ops.fit(values, n_components=52)
    assert_promise(model.singular_values, values)
    np.testing.assert_allclose(model.transform(values).var(axis=0, ddof=1), model.explained_variance, rtol=1e-5)


def test_scores_are_centred():
    values = [[1, 1], [1, 2], [4, 4], [5, 4]]
    scores = pca_ops.fit(values, n_components=1).transform(values)
    np.testing.assert_allclose(scores[:, 0], [-2.441, -1.860, 1.744, 2.557], atol=5e-4)


def test_ratios_are_of_all_the_variance():
    assert pca_ops.fit(CROSS, n_components=1).explained_variance_ratio == pytest.approx([0.5])
    assert pca_ops.fit(CROSS, n_components=0.5).n_components == 1
    assert pca_ops.fit(CROSS, n_components=0.51).n_components == 2


def test_reruns_and_transforms_give_the_same_scores(job):
    noise = np.random.default_rng(0).standard_normal((600, 100))
    pd.DataFrame(noise).add_prefix("f_").to_parquet(job["source"])
    outputs = []
    for mode, model in [("fit_transform", "a"), ("fit_transform", "b"), ("transform", "a")]:
        pca_ops.run(**{**job, "keys": None, "n_components": 8, "mode": mode, "model": job["model"] + model})
        outputs.append(pd.read_parquet(job["target"]))
    pd.testing.assert_frame_equal(outputs[0], outputs[1], check_exact=True)
    pd.testing.assert_frame_equal(outputs[0], outputs[2], check_exact=True)


@pytest.mark.parametrize("solver", ["auto", "svd", "covariance", "randomized"])
@pytest.mark.parametrize(("offset", "dtype"), [(0, "float64"), (1e6, "float64"), (100, "float32")])
def test_whitening_a_component_without_variance_gives_the_rank(offset, dtype, solver):
    pair = (np.random.default_rng(0).standard_normal((100, 2)) + offset).astype(dtype)
    with pytest.raises(DataError, match="rank 2"):
        pca_ops.fit(np.column_stack([pair, pair.sum(axis=1)]), n_components=3, whiten=True, solver=solver)


def test_a_constant_column_is_not_scaled_up(caplog):
    frame = features().drop(columns="id").assign(tenth=0.1, rounded=[0.1 + 0.2, 0.3] * 100)
    frame["tiny"] = np.random.default_rng(1).standard_normal(200) * 1e-12
    model = pca_ops.fit(frame, n_components=3, scale=True)
    assert model.scale[-3:] == pytest.approx([1, 1, frame["tiny"].std()], rel=1e-12, abs=0)
    assert not model.components[:, -3:-1].any()
    assert model.total_variance == pytest.approx(7)
    assert "'tenth', 'rounded'" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((5, 2), 0.1), "Every feature is constant"),
        ([[1.0, 2.0]], "only one row"),
        (np.empty((0, 2)), "no rows"),
        (CROSS * 1e200, "Rescale"),
        (CROSS * 1e-200, "Rescale"),
    ],
)
def test_nothing_to_fit(values, message):
    with pytest.raises(DataError, match=message):
        pca_ops.fit(values, n_components=1)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_values_whose_squares_are_out_of_range(size):
    values = (np.random.default_rng(0).standard_normal((900, 140)) * size).astype("float32")
    assert_promise(pca_ops.fit(values, n_components=3).singular_values, values)


def test_more_components_than_features_or_rows():
    with pytest.raises(DataError, match="only 2 features"):
        pca_ops.fit(CROSS, n_components=3)
    with pytest.raises(DataError, match="only 2 rows"):
        pca_ops.fit(CROSS.T, n_components=3)


def test_one_row_scores_as_in_a_batch():
    frame = features()
    model = pca_ops.fit(frame, features="f_*", n_components=3, whiten=True)
    pd.testing.assert_frame_equal(model.transform(frame[7:8]), model.transform(frame)[7:8], rtol=1e-12)


def test_a_dominating_column_is_named(caplog):
    pca_ops.fit(features(), n_components=1)
    assert "Column 'id' holds 9" in caplog.text


def test_ten_rows_of_70000_columns_fit_a_small_budget():
    values = np.random.default_rng(0).standard_normal((10, 70_000))
    model = pca_ops.fit(values, n_components=5, memory="64MB")
    assert_promise(model.singular_values, values)
    assert_same_up_to_sign(model.components.T, lapack(values)[1][:5].T)


def test_the_slower_svd_takes_over_when_the_faster_fails(monkeypatch):
    values = features().to_numpy()
    expected = lapack(values)[0][:3]

    def does_not_converge(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr(np.linalg, "svd", does_not_converge)
    np.testing.assert_allclose(pca_ops.fit(values, n_components=3, solver="svd").singular_values, expected)


def test_the_largest_loading_is_positive():
    components = pca_ops.fit(features(), n_components=7).components
    assert (components.max(axis=1) == np.abs(components).max(axis=1)).all()
