"""The options `prepare` and `output`, and the choices of `n_components`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, ModelError, OptionError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores

RULES = {
    "f_*": {"transform": "asinh"},
    "f_[01]": {"missing": 0, "clip": [0, None], "transform": "log1p"},
    "f_2": {"missing": "mean", "clip": ["1", 5], "transform": "log"},
    "f_3": {"missing": "drop"},
}


def raw(seed=0):
    frame = features(seed=seed)
    for step, column in enumerate(["f_0", "f_2", "f_3"], start=7):
        frame.loc[::step, column] = np.nan
    return frame


def by_hand(frame):
    frame = frame.dropna(subset="f_3").copy()
    frame[["f_0", "f_1"]] = np.log1p(frame[["f_0", "f_1"]].fillna(0).clip(lower=0))
    frame["f_2"] = np.log(frame["f_2"].clip(1, 5))
    frame[["f_4", "f_5"]] = np.arcsinh(frame[["f_4", "f_5"]])
    return frame.fillna(frame.mean())


@pytest.fixture
def run(job):
    def run(frame, **options):
        frame.to_parquet(job["source"])
        result = pca_ops.run(**{**job, **options})
        return result, pd.read_parquet(result.target) if result.target else None

    return run


def test_the_steps_run_in_order_and_are_stored(job, run):
    result, rows = run(raw(), prepare=RULES)
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(by_hand(raw()), 2))
    kept = raw().dropna(subset="f_3")
    assert (result.values_filled, result.rows_dropped) == (kept[["f_0", "f_2"]].isna().sum().to_dict(), 23)
    for repeated in (None, RULES, {"f_2": {"transform": "log"}}):
        pd.testing.assert_frame_equal(run(raw(), prepare=repeated)[1], rows)
    model = pca_ops.load_model(job["model"])
    for data in (raw(), raw().filter(like="f_").to_numpy()):
        np.testing.assert_allclose(np.asarray(model.transform(data))[kept.index], scores_of(rows))
    np.testing.assert_allclose(model.to_sklearn().transform(kept), scores_of(rows))
    with pytest.raises(DataError, match="NULL or NaN in 'f_4', first"):
        run(raw().assign(f_4=np.nan))


@pytest.mark.parametrize("rule", [{"transform": "sqrt"}, {"missing": 1}, {"missing": "mean"}, {"clip": [0, 1]}])
def test_a_transform_cannot_change_what_is_done_to_a_value(run, rule):
    run(raw(), prepare=RULES)
    with pytest.raises(ModelError, match=r"'prepare' gives 'f_0' .* disagrees with model version 1"):
        run(raw(), prepare={"f_0": rule})


def test_a_rename_needs_no_refit(job, run):
    first = run(raw().rename(columns={"f_4": "f_old"}), prepare={**RULES, "f_4": {"from": "f_old"}})[1]
    assert_same_up_to_sign(scores_of(first), sklearn_scores(by_hand(raw()), 2))
    assert pca_ops.load_model(job["model"]).features == [f"f_{index}" for index in range(6)]
    for column, prepare in (("f_old", None), ("f_4", None), ("new", {"f_4": {"from": "new"}})):
        pd.testing.assert_frame_equal(run(raw().rename(columns={"f_4": column}), prepare=prepare)[1], first)
    with pytest.raises(DataError, match="there is no column 'typo'"):
        run(raw(), prepare={"f_4": {"from": "typo"}})


@pytest.mark.parametrize(("transform", "value"), [("log", 0), ("log1p", -1), ("sqrt", -0.5)])
def test_a_value_outside_the_domain_names_its_column_and_row(run, transform, value):
    frame = features(30_000).abs() + 1
    frame.loc[29_000, "f_4"] = value
    with pytest.raises(DataError, match=f"'f_4' holds {value} in row 29,001, and its transform '{transform}'"):
        run(frame, prepare={"f_*": {"transform": transform}}, memory="16MB")


@pytest.mark.parametrize("transform", ["log", "log1p", "sqrt", "asinh"])
def test_a_reconstruction_undoes_the_transform(run, transform):
    frame = features().abs() + 1
    rows = run(frame, prepare={"f_*": {"transform": transform}}, n_components="all", emit="reconstruction")[1]
    np.testing.assert_allclose(rows.filter(like="f_"), frame.filter(like="f_"))


def test_embeddings_stand_beside_other_features(run):
    vectors = [features(seed=seed).filter(like="f_").to_numpy() for seed in (1, 2)]
    frame = features().assign(a=list(vectors[0]), b=list(vectors[1][:, :3]))
    options = {"features": ["a", "f_*", "b"], "prepare": {"a": {"transform": "unit"}}, "n_components": 15}
    unit = vectors[0] / np.linalg.norm(vectors[0], axis=1, keepdims=True)
    expected = np.hstack([features().filter(like="f_"), unit, vectors[1][:, :3]])
    assert_same_up_to_sign(scores_of(run(frame, **options)[1]), sklearn_scores(expected, 15))
    np.testing.assert_allclose(np.stack(run(frame, **options, emit="reconstruction")[1]["a"]), unit)
    with pytest.raises(DataError, match="'a' is all zeros in row 1"):
        run(frame.assign(a=[np.zeros(6)] * 200), **options)


def test_a_window_keeps_its_rules(job, run):
    rules = {**RULES, "f_2": {"missing": 2}}
    for day in (1, 2):
        run(raw(day), prepare=rules, mode="summarize", partition={"ds": f"2026-01-0{day}"})
    merged = pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2)
    direct = pca_ops.fit(pd.concat([raw(1), raw(2)]), features="f_*", prepare=rules, n_components=2)
    assert merged.singular_values == pytest.approx(direct.singular_values, rel=1e-9)
    assert_same_up_to_sign(pca_ops.load_model(job["model"]).transform(raw()).dropna(), direct.transform(raw()).dropna())
    with pytest.raises(ModelError, match="made with other rules in 'prepare'"):
        run(features(), mode="fit", window=3, partition={"ds": "2026-01-03"})
    with pytest.raises(OptionError, match="cannot fill with the mean"):
        run(raw(), prepare=RULES, window=3, partition={"ds": "2026-01-03"})


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        ({"f_9": {"missing": 0}}, "'f_9' matches no feature"),
        ({"g_*": {"missing": 0}}, "matches no feature"),
        ({"f_0": {"transfrom": "log"}}, "Did you mean 'transform'"),
        ({"f_0": {"clip": [2, 1]}}, "2 is above 1"),
        ({"f_0": {"missing": "zero"}}, "'mean' or a number"),
        ({"f_0": {"transform": "unit"}}, "'unit' scales a list column"),
        ({"f_*": {"missing": 0}, "*_1": {"missing": 1}}, "both 'f_.' and '._1' match 'f_1'"),
        ({"f_*": {"from": "id"}}, "is a glob"),
    ],
)
def test_a_rule_that_cannot_be_meant(run, prepare, message):
    with pytest.raises((OptionError, DataError), match=message):
        run(features(), prepare=prepare)


@pytest.mark.parametrize("equal_noise", [True, False])
@pytest.mark.parametrize("scale", [False, True])
def test_auto_finds_a_planted_rank(scale, equal_noise):
    random, found = np.random.default_rng(0), 0
    for _ in range(60):
        width = random.integers(12, 80)
        rows, rank = int(width * random.uniform(2.1, 20)), random.integers(1, width // 4)
        noise = 1 if equal_noise else np.exp(random.uniform(-1, 1, width))
        values = random.standard_normal((rows, rank)) @ random.standard_normal((rank, width)) * 2
        values += noise * random.standard_normal((rows, width))
        found += pca_ops.fit(values, n_components="auto", scale=scale).n_components == rank
    assert found >= 54


def test_auto_keeps_at_least_one_says_so_and_keeps_its_width(run, caplog):
    caplog.set_level("INFO", "pca_ops")
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.standard_normal((500, 20))).add_prefix("f_")
    assert run(noise.assign(id=0), n_components="auto")[0].n_components == 1
    assert "n_components='auto' keeps 1 of 20" in caplog.text
    planted = (noise + random.standard_normal((500, 3)) @ random.standard_normal((3, 20))).assign(id=0)
    assert run(planted, n_components="auto", mode="fit_transform")[0].n_components == 1
    assert pca_ops.fit(planted.assign(copy=planted["f_0"]), n_components="auto").n_components == 3


@pytest.mark.parametrize(("rows", "count"), [(200, 6), (4, 3)])
def test_all_keeps_every_component_that_can_have_variance(rows, count):
    values = features(rows).filter(like="f_")
    model = pca_ops.fit(values, n_components="all", whiten=True)
    assert model.n_components == count
    assert_promise(model.singular_values, values)


def test_the_output_is_named_cut_normalised_and_rounded(job, run):
    job["n_components"] = 4
    plain = scores_of(run(features())[1])[:, :3]
    output = {"prefix": "cust_", "first": "3", "normalize": True, "dtype": "float16"}
    result, rows = run(features(), output=output)
    expected = (plain / np.linalg.norm(plain, axis=1, keepdims=True)).astype("float16")
    assert list(rows) == ["id", "cust_1", "cust_2", "cust_3", "model_version"]
    np.testing.assert_array_equal(rows.filter(like="cust_"), expected, strict=True)
    assert (result.n_components, len(result.explained_variance)) == (3, 3)
    np.testing.assert_array_equal(np.stack(run(features(), output=output, emit="vector")[1]["cust"]), expected)
    in_memory = pca_ops.load_model(job["model"]).transform(features(), output=output)
    pd.testing.assert_frame_equal(in_memory, rows.filter(like="cust_"))
    with pytest.raises(OptionError, match="first 5 of only 4"):
        run(features(), output={"first": 5})
    with pytest.raises(DataError, match="too large for the output's dtype"):
        run(features() * 1e5, output={"dtype": "float16"})


def test_float16_features_give_float32_scores(job):
    values = features().filter(like="f_").to_numpy("float16")
    pq.write_table(
        pa.table({"id": range(200), "emb": pa.FixedSizeListArray.from_arrays(values.ravel(), 6)}), job["source"]
    )
    pca_ops.run(**{**job, "features": "emb"})
    scores = scores_of(pd.read_parquet(job["target"]))
    assert scores.dtype == pca_ops.fit(values, n_components=2).transform(values).dtype == "float32"
    assert_same_up_to_sign(scores, sklearn_scores(values, 2), atol=1e-4)
