"""Right answers from code that is not ours, and seeded data."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA


def features(rows=200, width=6, seed=0, dtype="float64"):
    """Correlated columns f_0… with distinct variances, and an id."""
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(np.random.default_rng(99).standard_normal((width, width)))[0]
    values = random.standard_normal((rows, width)) * np.geomspace(8, 1, width) @ axes + np.arange(width)
    frame = pd.DataFrame(values.astype(dtype), columns=[f"f_{index}" for index in range(width)])
    frame.insert(0, "id", np.arange(rows))
    return frame


def lapack(values, scale=False, center=True):
    """Singular values and axes from a float64 SVD. The centring is in extended precision, to be beyond doubt."""
    values = np.asarray(values, dtype=np.longdouble)
    if center:
        values = values - values[0]
        values = values - values.mean(axis=0)
    if scale:
        deviations = np.sqrt((values**2).sum(axis=0) / (len(values) - 1))
        values = values / np.where(deviations > 0, deviations, 1)
    _, singular_values, axes = np.linalg.svd(values.astype(float), full_matrices=False)
    return singular_values, axes


def sklearn_scores(frame, n_components, **options):
    values = frame.filter(like="f_") if hasattr(frame, "filter") else frame
    return PCA(n_components, svd_solver="full", **options).fit_transform(np.asarray(values, float))


def assert_promise(found, values, **options):
    """The accuracy promise: 1e-9 relative (1e-5 for float32), or 1e-13 of the largest."""
    expected = lapack(values, **options)[0]
    relative = 1e-5 if np.asarray(values).dtype == np.float32 else 1e-9
    allowed = np.maximum(relative * expected, 1e-13 * expected[0])[: len(found)]
    np.testing.assert_array_less(np.abs(np.asarray(found) - expected[: len(found)]), allowed)


def assert_same_up_to_sign(found, expected, atol=1e-8):
    """Column by column."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=atol, rtol=0)


def scores_of(frame):
    return frame.filter(regex=r"^pc_\d+$").to_numpy()


def mixed(rows=200, seed=0):
    """`features`, with categories of text, integers and booleans that depend on them."""
    frame = features(rows, seed=seed)
    plans = np.array(["01", "1", "gold", None])[np.digitize(frame["f_1"], [-2, 0, 4])]
    return frame.assign(plan=plans, code=np.digitize(frame["f_2"], [1, 3, 5, 8]), flag=frame["f_3"] > 2)


def one_hot(frame, columns):
    return pd.get_dummies(
        frame.astype(dict.fromkeys(columns, str)).fillna(dict.fromkeys(columns, "")), columns=columns, dtype=float
    )
