"""Each claim of docs/method.md, and the mathematics beyond the plain fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles
from sklearn.decomposition import KernelPCA

import pca_ops
from pca_ops import DataError, OptionError
from tests.support.oracles import assert_same_up_to_sign, features, lapack, scores_of, sklearn_scores

X = features(300).filter(like="f_").to_numpy() + 20


def scores(values=X, **options):
    return pca_ops.fit(values, **{"n_components": 3, **options}).transform(values)


def test_the_four_recipes():
    axes = np.linalg.eigh(np.cov(X.T))[1][:, :-4:-1]
    assert_same_up_to_sign(scores(center_output=False), X @ axes)
    assert_same_up_to_sign(scores(), (X - X.mean(axis=0)) @ axes)
    moments, uncentred_axes = np.linalg.eigh(X.T @ X / len(X))
    assert_same_up_to_sign(scores(center=False, ddof=0), X @ uncentred_axes[:, :-4:-1])
    np.testing.assert_allclose(pca_ops.fit(X, n_components=3, center=False, ddof=0).explained_variance, moments[:-4:-1])
    left, values, _ = np.linalg.svd(X, full_matrices=False)
    assert_same_up_to_sign(scores(center=False, solver="svd"), (left * values)[:, :3])


def test_raw_and_centred_scores_differ_by_a_constant():
    shift = scores(center_output=False) - scores()
    np.testing.assert_allclose(shift - shift[0], 0, atol=1e-12)
    assert np.abs(shift[0]).min() > 1


def test_without_centring_the_first_axis_points_at_the_mean():
    axis = pca_ops.fit(X, n_components=1, center=False).components[0]
    assert axis @ X.mean(axis=0) / np.linalg.norm(X.mean(axis=0)) > 0.999
    assert (X @ axis).var() < 0.5 * scores()[:, 0].var()


def test_standardising_changes_the_axes():
    values = X * [1, 1, 1, 1, 1, 100]
    plain, scaled = (pca_ops.fit(values, n_components=1, scale=scale).components[0] for scale in (False, True))
    assert abs(plain @ scaled) < 0.7
    assert_same_up_to_sign(scaled[:, None], lapack(values, scale=True)[1][:1].T)


@pytest.mark.parametrize("ddof", [0, 1])
def test_scores_are_uncorrelated_with_the_stated_variances(ddof):
    model = pca_ops.fit(X, n_components=4, ddof=ddof)
    np.testing.assert_allclose(model.explained_variance, lapack(X)[0][:4] ** 2 / (len(X) - ddof))
    np.testing.assert_allclose(np.cov(model.transform(X).T, ddof=ddof), np.diag(model.explained_variance), atol=1e-12)
    np.testing.assert_allclose(np.cov(scores(whiten=True, scale=True, ddof=ddof).T, ddof=ddof), np.eye(3), atol=1e-12)


def test_each_sign_is_free():
    model, flips = pca_ops.fit(X, n_components=3), np.array([1, -1, 1])
    flipped = (model.transform(X) * flips) @ (model.components * flips[:, None]) + model.mean
    np.testing.assert_allclose(flipped, model.inverse_transform(model.transform(X)))


def test_the_scatter_loses_small_singular_values_and_auto_does_not():
    rows = np.vstack([np.ones(3), 1e-8 * np.eye(3)])
    found = {
        solver: pca_ops.fit(rows, n_components=3, center=False, solver=solver).singular_values[2] / 1e-8
        for solver in ("covariance", "svd", "auto")
    }
    assert abs(found["covariance"] - 1) > 0.1
    assert [found["svd"], found["auto"]] == pytest.approx([1, 1])


def test_only_linear_correlation_is_removed():
    x = np.linspace(-2, 2, 101)
    first, second = scores(np.column_stack([x, x**2 / 4]), n_components=2).T
    assert abs(np.corrcoef(first, second)[0, 1]) < 1e-12
    assert abs(np.corrcoef(first**2, second)[0, 1]) > 0.999


def test_variance_is_not_relevance():
    label = scores(n_components=6)[:, 5]
    assert np.abs(np.corrcoef(scores(n_components=5).T, label)[-1, :-1]).max() < 1e-12


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"center_output": False}, {"center": False}])
def test_the_reconstruction_error_is_the_variance_left_out(options):
    model = pca_ops.fit(X, n_components=2, **options)
    residuals = (X - model.inverse_transform(model.transform(X))) / model.scale
    left_out = lapack(X, options.get("scale", False), options.get("center", True))[0][2:] ** 2
    assert model.reconstruction_error == pytest.approx((residuals**2).sum() / (len(X) - 1))
    assert model.reconstruction_error == pytest.approx(left_out.sum() / (len(X) - 1))


def test_no_other_plane_has_less_error():
    centred, least = X - X.mean(axis=0), pca_ops.fit(X, n_components=2).reconstruction_error
    for seed in range(20):
        plane = np.linalg.qr(lapack(X)[1][:2].T + 0.05 * np.random.default_rng(seed).standard_normal((6, 2)))[0]
        assert ((centred - centred @ plane @ plane.T) ** 2).sum() / (len(X) - 1) > least


@pytest.mark.parametrize("shape", [(40, 9), (9, 40)])
@pytest.mark.parametrize("decay", [0.5, 1e-3, 0])
def test_svd_matches_lapack(shape, decay):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.standard_normal(shape), full_matrices=False)
    matrix = left * decay ** np.arange(9) @ right
    u, s, vt = pca_ops.svd(matrix, 4)
    np.testing.assert_allclose(s, decay ** np.arange(4), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(u * s @ vt, left[:, :4] * decay ** np.arange(4) @ right[:4], atol=1e-12)
    np.testing.assert_allclose([u.T @ u, vt @ vt.T], [np.eye(4)] * 2, atol=1e-12)
    assert (vt.max(axis=1) == np.abs(vt).max(axis=1)).all()


def test_svd_by_energy_and_its_refusals():
    assert pca_ops.svd(np.diag([3.0, 2, 1, 1]), 0.8)[1] == pytest.approx([3, 2])
    with pytest.raises(OptionError, match="shape"):
        pca_ops.svd(np.eye(2), 3)
    with pytest.raises(DataError, match="finite"):
        pca_ops.svd([[1, np.nan]], 1)


@pytest.mark.parametrize(
    "options",
    [{"scale": True}, {"solver": "svd"}, {"solver": "randomized"}, {"missing": "mean"}, {"kernel": "rbf"}],
)
def test_an_integer_weight_repeats_the_row(options):
    frame = pd.DataFrame(X / 5).add_prefix("f_").assign(w=np.random.default_rng(0).integers(0, 4, len(X)))
    if "missing" in options:
        frame.loc[::7, "f_2"] = np.nan
    weighted = pca_ops.fit(frame, n_components=3, weight="w", **options)
    repeated = pca_ops.fit(frame.loc[frame.index.repeat(frame["w"])], exclude="w", n_components=3, **options)
    np.testing.assert_allclose(weighted.explained_variance, repeated.explained_variance, rtol=1e-9)
    pd.testing.assert_frame_equal(weighted.transform(frame), repeated.transform(frame), atol=1e-8)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_a_bad_weight_is_named(job, bad):
    features().assign(w=[1.0] * 199 + [bad]).to_parquet(job["source"])
    with pytest.raises(DataError, match=r"weight column 'w' holds .* in row 200"):
        pca_ops.run(**job, weight="w", missing="drop")


def test_a_weighted_model_transforms_rows_without_weights(job):
    features().assign(w=2).to_parquet(job["source"])
    pca_ops.run(**job, weight="w")
    features().to_parquet(job["source"])
    pca_ops.run(**job, weight="w")
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(features(), 2))


@pytest.mark.parametrize(
    "kernel",
    [
        {"type": "rbf"},
        {"type": "rbf", "gamma": 0.002},
        {"type": "poly"},
        {"type": "poly", "degree": 2, "coef0": 0},
        {"type": "cosine"},
    ],
)
@pytest.mark.parametrize("scale", [False, True])
def test_kernel_scores_match_scikit_learn(kernel, scale):
    train, new = (X[:200] - 19) / 5, (X[200:] - 19) / 5
    model = pca_ops.fit(train, n_components=4, kernel=kernel, scale=scale)
    shift, spread = (train.mean(axis=0), train.std(axis=0, ddof=1)) if scale else (0, 1)
    settings = {"kernel" if name == "type" else name: value for name, value in kernel.items()}
    oracle = KernelPCA(4, eigen_solver="dense", **settings).fit((train - shift) / spread)
    for rows in (train, new):
        assert_same_up_to_sign(model.transform(rows), oracle.transform((rows - shift) / spread), atol=1e-6)
    np.testing.assert_allclose(model.singular_values**2, oracle.eigenvalues_, rtol=1e-6)


def test_a_kernel_separates_rings_with_landmarks_from_all_rows(job):
    points, inner = make_circles(6000, shuffle=False, factor=0.3, noise=0.05, random_state=0)
    pd.DataFrame({"id": inner, "f_x": points[:, 0], "f_y": points[:, 1]}).to_parquet(job["source"], row_group_size=500)
    pca_ops.run(**{**job, "n_components": 1}, kernel={"type": "rbf", "gamma": 2, "landmarks": 100})
    side = pd.read_parquet(job["target"])["pc_1"] > 0
    assert (side == inner).mean() in (0, 1)
    model = pca_ops.load_model(job["model"])
    assert 30 < (np.linalg.norm(model.kernel.landmarks, axis=1) < 0.6).sum() < 70
    assert "holds 100 sampled rows" in repr(model)
    with pytest.raises(OptionError, match="kernel"):
        model.inverse_transform([[0.0]])


@pytest.mark.parametrize(
    "option",
    [
        {"center": False},
        {"center_output": False},
        {"emit": "reconstruction"},
        {"monitor": {}},
        {"window": 2},
        {"align": "procrustes"},
    ],
)
def test_options_without_meaning_under_a_kernel(job, option):
    with pytest.raises(OptionError, match=f"{next(iter(option))}"):
        pca_ops.run(**job, kernel="rbf", partition={"ds": 1}, **option)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True, "whiten": True},
        {"center_output": False, "scale": True},
        {"center": False},
        {"missing": "mean"},
        {"kernel": {"type": "rbf", "landmarks": 50}, "scale": True},
        {"kernel": "poly", "whiten": True},
        {"kernel": "cosine"},
    ],
)
def test_to_sklearn_gives_the_same_scores(options):
    frame = features().drop(columns="id")
    if "missing" in options:
        frame.loc[::7, "f_2"] = np.nan
    model = pca_ops.fit(frame, n_components=3, **options)
    np.testing.assert_allclose(model.to_sklearn().transform(frame), model.transform(frame), atol=1e-9)
