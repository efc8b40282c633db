"""Every pair of options, sources and targets agrees with NumPy, or is refused by name before any work."""

import itertools
import random

import numpy as np
import pytest

import pca_ops
from tests.support.oracles import assert_same_up_to_sign, features

PLACES = ["local", "sqlite", "postgres", "duckdb", "delta", "iceberg"]
NUMBERS = [f"f_{index}" for index in range(6)]
CHOICES = {
    "source": PLACES,
    "target": PLACES,
    "filters": [None, [["id", ">=", 40]]],
    "partition": [None, {"run": "first"}, ["ds"]],
    "missing": [None, "drop", "mean"],
    "categorical": [None, ["plan"]],
    "prepare": [None, {"f_0": {"clip": [-5, None], "transform": "asinh"}}],
    "group_by": [None, "shop"],
    "weight": [None, "w"],
    "center": [None, False],
    "center_output": [None, False],
    "scale": [None, True],
    "whiten": [None, True],
    "ddof": [None, 0],
    "solver": [None, "svd", "covariance", "randomized"],
    "window": [None, 5],
    "monitor": [None, {}],
    "emit": [None, "vector", "reconstruction"],
    "output": [None, {"first": 2}, {"normalize": True}, {"prefix": "z_"}],
}
REFUSED = [
    {"group_by": "shop", "solver": "randomized"},
    {"window": 5, "missing": "mean"},
    {"window": 5, "partition": None},
    {"window": 5, "solver": "randomized"},
    *({"emit": "reconstruction", "output": output} for output in CHOICES["output"] if output),
]


def is_refused(case):
    return any(all(name in case and case[name] == value for name, value in pair.items()) for pair in REFUSED)


def pairs_in(case):
    return {(one, repr(case[one]), other, repr(case[other])) for one, other in itertools.combinations(sorted(case), 2)}


def covering_cases():
    """A few cases that between them hold every pair of choices that is not refused."""
    generator, cases, left = random.Random(0), [], set()
    for one, other in itertools.combinations(CHOICES, 2):
        for values in itertools.product(CHOICES[one], CHOICES[other]):
            if not is_refused(pair := dict(zip((one, other), values, strict=True))):
                left |= pairs_in(pair)
    while left:
        drawn = ({name: generator.choice(values) for name, values in CHOICES.items()} for _ in range(30))
        best = max(
            (case for case in drawn if not is_refused(case)), key=lambda case: len(pairs_in(case) & left), default={}
        )
        if pairs_in(best) & left:
            cases.append(best)
            left -= pairs_in(best)
    return cases


def table(has_gaps):
    frame, generator = features(240), np.random.default_rng(1)
    frame["ds"] = generator.choice(["2026-01-01", "2026-01-02"], 240)
    frame["shop"] = generator.choice(["north", "south"], 240)
    frame["plan"] = np.array(["free", "gold", "team"])[np.digitize(frame["f_1"], [-1, 3])]
    frame["w"] = generator.integers(1, 4, 240)
    if has_gaps:
        frame.loc[::11, "f_2"] = np.nan
    return frame


def expected_values(rows, case):
    """One model's scores, or its reconstruction of the numbers."""
    weights = rows["w"].to_numpy() if case["weight"] else np.ones(len(rows))
    degrees = weights.sum() - (1 if case["ddof"] is None else 0)
    values = rows[NUMBERS].to_numpy(copy=True)
    if case["prepare"]:
        values[:, 0] = np.arcsinh(values[:, 0].clip(-5))
    known = ~np.isnan(values[:, 2])
    values[~known, 2] = np.average(values[known, 2], weights=weights[known])
    if case["categorical"]:
        values = np.hstack([values, rows[["plan"]].to_numpy() == np.array(["free", "gold", "team"])]).astype(float)
    mean = np.average(values, axis=0, weights=weights) if case["center"] is None else np.zeros(values.shape[1])
    scale = np.ones(values.shape[1])
    if case["scale"]:
        scale[:6] = np.sqrt(weights @ (values - mean)[:, :6] ** 2 / degrees)
        scale[6:] = np.sqrt(weights @ values[:, 6:] / degrees)
    standardised = (values - mean) / scale
    _, singular_values, axes = np.linalg.svd(standardised * np.sqrt(weights)[:, None], full_matrices=False)
    axes = axes[:3]
    if case["emit"] == "reconstruction":
        restored = (standardised @ axes.T @ axes * scale + mean)[:, :6]
        if case["prepare"]:
            restored[:, 0] = np.sinh(restored[:, 0])
        return restored
    scores = (standardised if case["center_output"] is None else values / scale) @ axes.T
    if case["whiten"]:
        scores /= singular_values[:3] / np.sqrt(degrees)
    output = case["output"] or {}
    scores = scores[:, : output.get("first")]
    return scores / np.linalg.norm(scores, axis=1, keepdims=True) if output.get("normalize") else scores


def written_values(rows, case):
    prefix = (case["output"] or {}).get("prefix", "pc_")
    if case["emit"] == "reconstruction":
        return rows[NUMBERS].to_numpy()
    if case["emit"] == "vector":
        return np.stack(rows[prefix.removesuffix("_")])
    return rows.filter(regex=rf"^{prefix}\d$").to_numpy()


def job_of(case, frame, request, tmp_path):
    source, target = (request.getfixturevalue(case[role]) for role in ("source", "target"))
    location = source.write("features", frame)
    if case["filters"]:
        location = (location if isinstance(location, dict) else {"path": location}) | {"filters": case["filters"]}
    options = {name: value for name, value in case.items() if name != "filters"}
    places = {"source": location, "target": target.location("scores"), "model": str(tmp_path / "model")}
    return options | places | {"features": "f_*", "keys": "id", "n_components": 3, "mode": "fit_transform"}


@pytest.mark.parametrize("case", covering_cases())
def test_options_agree_with_numpy(case, request, tmp_path):
    frame = table(has_gaps=bool(case["missing"]))
    job = job_of(case, frame, request, tmp_path)
    pca_ops.run(**job)

    if case["filters"]:
        frame = frame[frame["id"] >= 40]
    if case["missing"] == "drop":
        frame = frame.dropna()
    written = pca_ops.read(job["target"]).to_pandas().set_index("id").sort_index()
    assert written.index.tolist() == frame["id"].tolist()
    if case["partition"] == ["ds"]:
        assert written["ds"].astype(str).tolist() == frame["ds"].tolist()
    for _, rows in frame.groupby("shop") if case["group_by"] else [(None, frame)]:
        found, expected = written_values(written.loc[rows["id"]], case), expected_values(rows, case)
        if case["emit"] == "reconstruction":
            np.testing.assert_allclose(found, expected, atol=1e-7)
        else:
            assert_same_up_to_sign(found, expected, atol=1e-7)


@pytest.mark.parametrize("pair", REFUSED, ids=str)
def test_a_pair_that_cannot_work_is_refused_by_name(pair, request, tmp_path):
    case = dict.fromkeys(CHOICES) | {"source": "local", "target": "local", "partition": {"run": "first"}} | pair
    job = job_of(case, table(has_gaps=False), request, tmp_path)
    with pytest.raises(pca_ops.OptionError) as caught:
        pca_ops.run(**job)
    assert any(name in str(caught.value) for name in pair)
    assert not request.getfixturevalue(case["target"]).exists("scores")
    assert not (tmp_path / "model").exists()
