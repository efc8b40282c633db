"""Categories, against FactoMineR and scikit-learn's OneHotEncoder."""

import json
import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import OneHotEncoder

import pca_ops
from pca_ops import DataError, DriftError, ModelError, OptionError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, mixed, one_hot, scores_of

CATEGORICAL = ["plan", "code", "flag"]


@pytest.fixture
def run(job):
    def run(frame, **options):
        frame.to_parquet(job["source"])
        result = pca_ops.run(**{**job, "categorical": CATEGORICAL, "n_components": 5, **options})
        return result, pd.read_parquet(result.target) if result.target else None

    return run


def test_unscaled_results_match_one_hot_encoding_and_pca(job, run):
    frame, later = mixed(3000), mixed(40, seed=1).query("plan == 'gold'")
    encoder = OneHotEncoder(sparse_output=False).fit(frame[CATEGORICAL].astype(str))

    def matrix(rows):
        return np.hstack([rows.filter(like="f_"), encoder.transform(rows[CATEGORICAL].astype(str))])

    pca = PCA(9, svd_solver="full").fit(matrix(frame))
    result, rows = run(frame, n_components=9, memory="16MB")
    assert result.explained_variance == pytest.approx(pca.explained_variance_, rel=1e-9)
    assert_same_up_to_sign(scores_of(rows), pca.transform(matrix(frame)))
    assert_same_up_to_sign(scores_of(run(later, n_components=9)[1]), pca.transform(matrix(later)))
    assert pca_ops.load_model(job["model"]).features[6:] == [
        *("plan=01", "plan=1", "plan=gold", "plan is null"),
        *("code=0", "code=1", "code=2", "code=3", "code=4", "flag=false", "flag=true"),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "svd"},
        {"solver": "randomized"},
        {"center": False},
        {"center_output": False},
        {"whiten": True},
        {"weight": "w"},
        {"missing": "mean"},
        {"missing": "drop"},
        {"kernel": {"type": "rbf", "gamma": 0.01}},
    ],
    ids=str,
)
def test_each_option_treats_indicators_as_it_does_numbers(options):
    frame = mixed(300).assign(w=np.arange(300) % 3)
    if "missing" in options:
        frame.loc[::7, "f_2"] = np.nan
    dense = one_hot(frame, CATEGORICAL)
    model = pca_ops.fit(frame, features="f_*", categorical=CATEGORICAL, n_components=8, **options)
    expected = pca_ops.fit(dense, exclude=["id", "w"], n_components=8, **options)
    assert model.explained_variance == pytest.approx(expected.explained_variance, rel=1e-8)
    assert_same_up_to_sign(model.transform(frame).dropna(), expected.transform(dense).dropna(), atol=1e-7)


@pytest.mark.parametrize(("name", "divisor"), [("famd-penguins", 1), ("mca-titanic", 4)])
@pytest.mark.parametrize("kind", ["local", "postgres"])
def test_factominer_through_the_operator(request, public_data, tmp_path, connection, name, divisor, kind):
    from tests.support.airflow import execute

    backend, expected = request.getfixturevalue(kind), json.loads((public_data / name / "expected.json").read_text())
    options = {"model": str(tmp_path / "model"), "target": str(tmp_path / "out.parquet"), "features": "*"}
    options |= {"categorical": expected["categorical"], "scale": True, "ddof": 0, "n_components": "all"}
    for part, key in (("train", "coord_first10"), ("heldout", "heldout_coord")):
        source = backend.write(part, pd.read_csv(public_data / name / f"{part}.csv"))
        if backend.is_database:
            source = {"conn_id": connection("postgres", backend.engine.url), "table": part}
        result = execute(source=source, **options)
        assert np.array(result["explained_variance"]) / divisor == pytest.approx(expected["eigenvalues"], rel=1e-9)
        scores = scores_of(pd.read_parquet(options["target"]))[: len(expected[key])]
        assert_same_up_to_sign(scores / divisor**0.5, expected[key], atol=1e-9)


def test_an_unseen_level_counts_as_its_columns_mean_or_joins_the_pooled_ones(job, run):
    frame = mixed(500)
    assert run(frame, prepare={"code": {"max_levels": 2}})[0].unseen_levels == {}
    model = pca_ops.load_model(job["model"])
    kept = sorted(frame["code"].value_counts().index[:2])
    assert model.features[10:13] == [f"code={kept[0]}", f"code={kept[1]}", "code (other)"]
    result, rows = run(frame[:3].assign(plan="new", code=[77, 4, 88]))
    assert result.unseen_levels == {"plan": 3, "code": 2}
    row = np.hstack(
        [frame.filter(like="f_")[:3], [model.mean[6:10]] * 3, [[0, 0, 1]] * 3, np.eye(2)[1 * frame.flag[:3]]]
    )
    np.testing.assert_allclose(scores_of(rows), (row - model.mean) @ model.components.T, atol=1e-12)


@pytest.mark.parametrize(
    "spellings",
    [
        [pa.array([1, 2, None]), pa.array([1.0, 2.0, np.nan]), pa.array(["1", "2", None]).dictionary_encode()],
        [pa.array([Decimal("1.50"), Decimal(2), None]), pa.array([1.5, 2, None]), pa.array(["1.5", "2", None])],
        [pa.array([0.1, 0.2, None]), pa.array([0.1, 0.2, None], pa.float32())],
        [pa.array([date(2026, 1, 1), date(2026, 1, 2), None]).cast(kind) for kind in (pa.date32(), pa.timestamp("s"))],
        [pa.array([True, False, None]), pa.array([1, 0, None], pa.int8())],
        [pa.array([date(2026, 1, 1), date(2026, 1, 2), None]), pa.array(["2026-01-01", "2026-01-02", None])],
        [pa.array(["a", "é", None], kind) for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())],
    ],
)
def test_a_level_is_the_same_in_any_type(spellings):
    tables = [pa.table({"c": pa.concat_arrays([column] * 2), "x": np.arange(6.0)}) for column in spellings]
    model = pca_ops.fit(tables[0], categorical="c", n_components="all")
    assert model.n_components == 3
    assert all(model.transform(table).equals(model.transform(tables[0])) for table in tables[1:])


@pytest.mark.parametrize("rows", [300, 300_000])
def test_an_id_is_refused(job, rows):
    pq.write_table(
        pa.table({"id": np.arange(rows), "user": np.arange(rows)[::-1], "f_0": np.ones(rows)}), job["source"]
    )
    with pytest.raises(
        DataError, match=r"'user' has (300|1\d\d,\d+) different .* Move it from 'categorical' to 'keys'"
    ):
        pca_ops.run(**job, categorical="user", memory="16MB")


def test_the_error_for_a_text_feature_points_to_the_option():
    with pytest.raises(DataError, match=r"'plan' .*'categorical'"):
        pca_ops.fit(mixed(), n_components=2)


def test_a_transform_need_not_repeat_the_option_but_cannot_contradict_it(run):
    first = run(mixed())[1]
    pd.testing.assert_frame_equal(run(mixed(), categorical=None, features=None)[1], first)
    with pytest.raises(ModelError, match=r"'categorical' disagrees .* leaves out 'flag'"):
        run(mixed(), categorical=["plan", "code"])


def test_a_refit_with_other_levels_is_aligned_by_name_and_keeps_its_target(run, tmp_path):
    shared = {"target": str(tmp_path / "days"), "scale": True, "n_components": 3}
    run(mixed(2000), partition={"ds": 1}, **shared)
    later = mixed(2000).replace({"plan": {"01": "aaa"}})
    alignment = run(later, mode="fit", **shared)[0].alignment
    assert (alignment["features_added"], alignment["features_removed"], alignment["changed"]) == (1, 1, [])
    assert run(later, partition={"ds": 2}, **shared)[0].model_version == 2


@pytest.mark.parametrize("options", [{}, {"scale": True, "prepare": {"code": {"max_levels": 3}}, "weight": "w"}])
def test_a_window_over_days_with_different_levels_is_exact(job, run, options):
    days = [mixed(200, seed=day).assign(w=np.arange(200) % 3) for day in range(3)]
    days[0], days[1] = days[0].query("code > 1 and plan != 'gold'"), days[1].assign(flag=True, code=days[1].code + 2)
    for number, frame in enumerate(days, start=1):
        run(frame, mode="summarize", partition={"ds": f"2026-01-0{number}"}, **options)
    merged = pca_ops.run(model=job["model"], mode="fit", window=3, n_components=8, monitor={}, **options)
    direct = pca_ops.fit(pd.concat(days), features="f_*", categorical=CATEGORICAL, n_components=8, **options)
    assert merged.singular_values == pytest.approx(direct.singular_values, rel=1e-9)
    stored = pca_ops.load_model(job["model"])
    assert stored.features == direct.features
    assert_same_up_to_sign(stored.transform(days[1]), direct.transform(days[1]))


def test_the_promise_holds_beside_nearly_dependent_numbers():
    frame = mixed(2000).assign(f_5=lambda f: 3.0 * f["flag"] + 1e-7 * f["f_5"], f_0=lambda f: f["f_0"] + 1.7e9)
    model = pca_ops.fit(frame, exclude="id", categorical=CATEGORICAL, n_components="all")
    assert_promise(model.singular_values, one_hot(frame, CATEGORICAL).drop(columns="id"))


def test_a_reconstruction_gives_the_likeliest_level(job, run):
    frame = mixed()
    rows = run(frame, n_components="all", emit="reconstruction")[1]
    texts = frame.assign(code=frame["code"].astype(str), flag=frame["flag"].astype(str).str.lower())
    pd.testing.assert_frame_equal(rows.drop(columns="model_version"), texts, check_dtype=False)
    model = pca_ops.load_model(job["model"])
    for data in (frame, pl.from_pandas(frame)):
        restored = model.inverse_transform(model.transform(data))
        assert (type(restored), list(restored["code"])) == (type(data), list(texts["code"]))


def test_the_monitor_blames_the_source_column_and_counts_unseen_levels(run):
    frame = mixed(3000).assign(plan=lambda f: f["plan"].mask(f.index % 500 == 0, "rare"))
    options = {"scale": True, "monitor": {"on_drift": "fail"}}
    assert run(frame, **options)[0].drift["fraction"] < 0.04
    with pytest.raises(DriftError) as caught:
        run(mixed(seed=1).assign(plan="rare"), **options)
    assert caught.value.result.drift["top_features"] == ["plan"]
    for mode in ("transform", "fit_transform"):
        with pytest.raises(DriftError, match=r"levels that the fit never saw, in 'plan' \(100.0%\)"):
            run(mixed(seed=1).assign(plan="new"), mode=mode, **options)


def test_the_exported_estimator_runs_without_this_package(tmp_path):
    frame = mixed().assign(emb=list(features(seed=3).filter(like="f_").to_numpy()), day=date(2026, 1, 1))
    frame.loc[::5, ["f_1", "f_2"]] = np.nan
    frame.loc[::2, "day"] = date(2026, 1, 2)
    prepare = {"f_1": {"missing": 0, "clip": [0, 9], "transform": "log1p"}, "emb": {"transform": "unit"}}
    options = {"prepare": {**prepare, "code": {"max_levels": 2}}, "missing": "mean", "scale": True, "exclude": "id"}
    model = pca_ops.fit(frame, categorical=[*CATEGORICAL, "day"], n_components=6, **options)
    later = frame.iloc[:, ::-1].replace({"plan": {"gold": "new"}, "code": {0: 9}})
    (tmp_path / "case").write_bytes(pickle.dumps((model.to_sklearn(), later, model.transform(later).to_numpy())))
    script = """import pickle, sys; sys.modules["pca_ops"] = None
estimator, frame, expected = pickle.load(open(sys.argv[1], "rb"))
assert abs(estimator.transform(frame) - expected).max() < 1e-9"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "case"], check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": ["id"]}, "'categorical' names 'id', and so does 'keys'"),
        ({"prepare": {"plan": {"missing": 0}}}, "'missing' has no meaning for 'plan'"),
        ({"prepare": {"f_0": {"max_levels": 3}}}, "needs 'f_0' to be in 'categorical'"),
    ],
)
def test_options_that_contradict_each_other(run, options, message):
    with pytest.raises(OptionError, match=message):
        run(mixed(), **options)


def test_a_window_merges_booleans_with_numbers_and_takes_a_quiet_day(job, run):
    days = [mixed(2000), mixed(150, seed=1).assign(flag=lambda f: f["flag"].astype(int), code=np.arange(150) % 120)]
    for number, frame in enumerate(days, start=1):
        run(frame, mode="summarize", partition={"ds": f"2026-01-0{number}"}, prepare={"f_0": {"transform": "asinh"}})
    window = {"model": job["model"], "mode": "fit", "window": 2, "n_components": 2}
    pca_ops.run(**window, prepare={"code": {"max_levels": 1}})
    assert pca_ops.load_model(job["model"]).features[-3:] == ["code (other)", "flag=false", "flag=true"]
    assert pca_ops.run(**window, features=["f_0", "f_1", "flag"]).n_features == 4
