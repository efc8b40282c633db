"""`group_by`: each group's model is that of a separate fit, and one bad group never fails the rest."""

import datetime
import json
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, ModelError, OptionError
from pca_ops.linalg.grouped import Gathering
from tests.support.groups import assert_separate_fits, stores
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores

FIT = {"features": ["f_*"], "n_components": 2}


@pytest.fixture
def run(job):
    """Runs the job on a frame, and gives the result and the target's rows."""

    def run(frame, **options):
        frame.to_parquet(job["source"], row_group_size=max(70, len(frame) // 7))
        result = pca_ops.run(**job | {"group_by": "store"} | options)
        return result, pd.read_parquet(result.target) if result.target else None

    return run


def with_bad_groups():
    flat = features(40).assign(store=11, **{f"f_{index}": 0.1 * index for index in range(6)})
    line = features(40)
    line = line.assign(store=12, **{f"f_{index}": line["f_0"] * index for index in range(1, 6)})
    frame = pd.concat([stores(), features(5).assign(store=10), flat, line], ignore_index=True)
    return frame.assign(id=np.arange(len(frame)))


@pytest.mark.parametrize("order", ["id", "store", "f_0"])
def test_each_groups_scores_are_those_of_a_separate_fit_in_any_row_order(run, order):
    frame = stores([31 + store % 9 for store in range(150)] + [9000]).sort_values(order, ignore_index=True)
    result, scores = run(frame, memory="16MB")
    assert list(scores) == ["id", "store", "pc_1", "pc_2", "model_scope", "model_version"]
    pd.testing.assert_frame_equal(scores[["id", "store"]], frame[["id", "store"]])
    assert set(scores["model_scope"]) == {"group"}
    assert_separate_fits(scores, frame, 2)
    assert_promise(result.singular_values, frame.filter(like="f_"))
    assert (result.groups["with_model"], len(result.groups["worst"])) == (151, 5)
    assert len(json.dumps(result.groups)) < 700


@pytest.mark.parametrize(
    "options",
    [
        {"scale": True, "whiten": True, "ddof": 0},
        {"center": False, "scale": True},
        {"center_output": False, "scale": True},
        {"weight": "w", "scale": True},
        {"solver": "svd", "weight": "w"},
        {"solver": "covariance"},
        {"categorical": ["plan", "flag"], "scale": True},
        {"categorical": ["plan"], "missing": "mean", "weight": "w"},
        {"missing": "mean", "scale": True, "prepare": {"f_1": {"transform": "asinh"}, "f_2": {"missing": 0}}},
        {"missing": "drop"},
    ],
    ids=str,
)
def test_every_option_means_for_a_group_what_it_means_for_a_separate_fit(run, options):
    def table(seed):
        frame = stores(seed=seed).assign(w=lambda rows: rows["id"] % 4, flag=lambda rows: rows["id"] % 3 == 0)
        frame["plan"] = np.array(["a", "b", "c", None])[(frame["id"] + frame["store"]) % 4]
        if "missing" in options:
            frame.loc[::11, "f_1"] = frame.loc[::13, "f_2"] = np.nan
        return frame

    frame, later = table(0), table(1)
    frame.loc[(frame["store"] == 1) & (frame["plan"] == "a"), "plan"] = "b"
    later.loc[::17, "plan"] = "new"
    result, _ = run(frame, **options)
    _, scores = run(later, mode="transform", group_by=None)
    _, restored = run(later, mode="transform", emit="reconstruction", target=f"{result.target}.rows.parquet")
    model = pca_ops.load_model(result.model)
    np.testing.assert_allclose(model.transform(later).dropna(), scores_of(scores), atol=1e-10)
    back = model.inverse_transform(scores).filter(like="f_")
    np.testing.assert_allclose(back, restored.filter(like="f_"), atol=1e-10)
    for store, rows in frame.groupby("store"):
        alone, mine = pca_ops.fit(rows, **FIT, **options), (scores["store"] == store).to_numpy()
        expected = alone.transform(later[later["store"] == store]).dropna()
        assert_same_up_to_sign(scores_of(scores)[mine], expected)
        np.testing.assert_allclose(back[mine], alone.inverse_transform(expected).filter(like="f_"), atol=1e-8)
        own = model.groups[store]
        np.testing.assert_allclose(own.transform(later[later["store"] == store]).dropna(), scores_of(scores)[mine])
        np.testing.assert_allclose(own.explained_variance_ratio, alone.explained_variance_ratio)
    np.testing.assert_allclose(model.pooled.components, pca_ops.fit(frame, **FIT, **options).components, atol=1e-9)


def test_float32_lists_keep_their_type(run):
    frame = stores()
    frame["embedding"] = list(frame.filter(like="f_").to_numpy("float32"))
    _, scores = run(frame, features="embedding", emit="vector")
    assert scores["pc"][0].dtype == np.float32
    rows = frame["store"] == 2
    assert_same_up_to_sign(np.stack(scores["pc"][rows]), sklearn_scores(frame[rows], 2), atol=1e-4)


@pytest.mark.parametrize("count", [2, 6])
def test_each_group_keeps_the_accuracy_promise_and_only_a_hard_one_takes_the_slow_route(count):
    frame = stores([300] * 4)
    far, alike, hidden = (frame["store"] == store for store in (1, 2, 3))
    frame.loc[far, "f_0"] += 1.7e9
    frame.loc[alike, "f_5"] = frame["f_4"] + 1e-7 * frame["f_5"]
    frame.loc[hidden, "f_0"] *= 1e8
    frame.loc[hidden, "f_1"] = frame["f_0"] + 30 * frame["f_1"]
    model = pca_ops.fit(frame, features="f_*", n_components=count, group_by="store")
    for store, rows in frame.groupby("store"):
        assert_promise(model.groups[store].singular_values, rows.filter(like="f_"))
    assert_promise(model.singular_values, frame.filter(like="f_"))
    assert [model.groups[store].solver for store in (0, 1, 3)] == ["covariance", "covariance", "svd"]


def test_bad_and_new_groups_take_the_pooled_model_and_are_named(run):
    frame = with_bad_groups()
    result, scores = run(frame)
    bad = frame["store"] >= 10
    assert (scores["model_scope"] == np.where(bad, "pooled", "group")).all()
    assert_same_up_to_sign(scores_of(scores)[bad], sklearn_scores(frame, 2)[bad])
    assert_separate_fits(scores[~bad], frame[~bad], 2)
    named = [result.groups[reason] for reason in ("too_small", "constant", "low_rank")]
    assert named == [{"count": 1, "first": [f"store={store}"]} for store in (10, 11, 12)]
    assert (result.groups["new"]["count"], result.groups["rows_without_model"]) == (0, 85)
    result, _ = run(frame.assign(store=frame["id"] + 4))
    assert result.groups["new"] == {"count": len(frame) - 3, "first": [f"store={store}" for store in range(4, 9)]}


def test_otherwise_drops_or_refuses_and_a_later_run_may_change_it(run, job):
    frame = with_bad_groups()
    with pytest.raises(DataError, match=r"'store=10' has no model.*too few rows"):
        run(frame, group_by={"columns": "store", "otherwise": "error"})
    with pytest.raises(ModelError, match="No model is stored"):
        pca_ops.load_model(job["model"])
    result, scores = run(frame, group_by={"columns": "store", "otherwise": "drop"}, monitor={})
    assert (result.rows_written, result.rows_dropped, list(scores["id"])) == (360, 85, list(range(360)))
    assert pca_ops.load_model(job["model"]).transform(frame)["pc_1"].isna().sum() == 85
    with pytest.raises(DataError, match="leaves none"):
        run(frame.assign(store=99))
    with pytest.raises(DataError, match=r"'store=99' has no model.*new since"):
        run(frame.assign(store=99), group_by={"columns": "store", "otherwise": "error"})
    assert len(pd.read_parquet(job["target"])) == 360
    assert len(run(frame, group_by={"columns": "store", "otherwise": "pooled"})[1]) == len(frame)


def test_with_no_group_large_enough_every_row_is_pooled(run):
    for _ in range(2):
        result, scores = run(stores(), group_by="id", monitor={}, n_components=0.8, mode="fit_transform", scale="keep")
    assert (result.groups["with_model"], result.groups["too_small"]["count"], result.model_version) == (0, 360, 1)
    assert set(scores["model_scope"]) == {"pooled"}
    assert run(stores(seed=1), group_by="id", mode="fit_transform", monitor={})[0].model_version == 2


def test_a_column_that_one_group_never_has_is_constant_in_it(run):
    frame = stores()
    frame.loc[frame["store"] == 1, "f_3"] = np.nan
    frame.loc[frame["store"] == 2, "f_4"] = np.where(frame["id"] % 5, 0.1, np.nan)[frame["store"] == 2]
    result, scores = run(frame, missing="mean", scale=True)
    for store, column in [(1, "f_3"), (2, "f_4")]:
        values = frame[frame["store"] == store].filter(like="f_").drop(columns=column)
        assert_same_up_to_sign(scores_of(scores[frame["store"] == store]), sklearn_scores(values / values.std(), 2))
    assert result.groups["with_model"] == 4


def test_a_fraction_and_auto_choose_one_width_for_the_groups_together():
    random = np.random.default_rng(0)
    parts = [random.standard_normal((200, 3)) @ random.standard_normal((3, 20)) for _ in range(12)]
    frame = pd.DataFrame(np.vstack(parts) + 0.05 * random.standard_normal((2400, 20))).assign(
        store=np.arange(2400) // 200
    )
    assert pca_ops.fit(frame, exclude="store", n_components=0.95).n_components > 10
    for asked, count in [(0.95, 3), ("auto", 3), ("all", 20)]:
        model = pca_ops.fit(frame, group_by="store", n_components=asked)
        assert {model.n_components, *(own.n_components for own in model.groups.values())} == {count}


def test_components_are_in_their_own_order_with_the_pooled_models_signs():
    model = pca_ops.fit(stores([50] * 30), **FIT, group_by="store")
    for own in model.groups.values():
        assert own.explained_variance[0] > own.explained_variance[1]
        assert ((own.components * model.components).sum(axis=1) > 0).all()


@pytest.mark.parametrize("method", ["match", "procrustes"])
def test_a_refit_follows_each_groups_own_predecessor(run, job, method):
    def table(seed, swapped):
        frame = features(1500, seed=seed).assign(store=np.arange(1500) % 3)
        values = np.random.default_rng(seed).standard_normal((1500, 6)) * [6, 3, 1, 0.5, 0.2, 0.1]
        for store in range(3):
            own = values[store::3] * ([0.5, 2, 1, 1, 1, 1] if store == swapped else 1)
            frame.iloc[store::3, 1:7] = np.roll(own, store, axis=1)
        return frame

    run(table(0, None), mode="fit")
    later = table(1, swapped=1)
    later.loc[later["store"] == 2, "f_5"] *= 100
    result, scores = run(pd.concat([later, stores().assign(store=7)]), mode="fit_transform", align=method, monitor={})
    old, new = (pca_ops.load_model(job["model"], version).groups for version in (1, 2))
    for store in (0, 1):
        assert ((old[store].components * new[store].components).sum(axis=1) > 0.99).all()
    assert new[1].explained_variance[0] < new[1].explained_variance[1]
    np.testing.assert_allclose(scores_of(scores[scores["store"] == 1]).var(axis=0, ddof=1), new[1].explained_variance)
    assert scores[scores["store"] == 1]["t2"].sum() == pytest.approx(2 * 499)
    assert result.alignment["groups"] == {"compared": 3, "changed": 1, "most_changed": ["store=2"]}


def test_a_retry_stores_nothing_but_rows_that_changed_groups_do(run):
    frame = stores([60] * 3)
    assert run(frame, mode="fit")[0].model_version == 1
    assert run(frame[::-1], mode="fit")[0].model_version == 1
    assert run(frame.assign(store=(frame["store"] + 1) % 3), mode="fit")[0].model_version == 2


def test_scale_keep_keeps_each_groups_own(run, job):
    run(stores(), mode="fit", scale="keep")
    later = stores([60, 60, 90, 150, 70], seed=1)
    run(later, mode="fit", scale="keep")
    old, new = (pca_ops.load_model(job["model"], version).groups for version in (1, 2))
    np.testing.assert_array_equal(new[2].scale, old[2].scale)
    np.testing.assert_allclose(new[4].scale, later[later["store"] == 4].filter(like="f_").std())


def test_several_columns_of_any_type_and_null_make_groups(run):
    frame, day = stores(), datetime.date(2026, 1, 31)
    frame["day"] = frame["store"].map({0: day, 1: None, 2: day, 3: None})
    frame["shop"] = frame["store"].map({0: 'a","b', 1: "null", 2: None, 3: None})
    frame["open"], frame["at"] = frame["store"] > 0, pd.Timestamp("2026-01-01 12:00", tz="Europe/Berlin")
    result, scores = run(frame, group_by="day, shop, open, at")
    assert_separate_fits(scores, frame, 2)
    groups, at = pca_ops.load_model(result.model).groups, frame["at"][0]
    sizes = {key[:3]: own.n_rows for key, own in groups.items()}
    assert sizes == {
        (day, 'a","b', False): 60,
        (None, "null", True): 60,
        (day, None, True): 90,
        (None, None, True): 150,
    }
    assert (day, None, True, at) in groups
    assert (day, "null", True, at) not in groups
    variance = pd.read_parquet(result.variance).query("model_scope == 'group' and component == 1")
    assert len(scores.merge(variance, on=["day", "shop", "open", "at"])) == len(frame)


def test_equal_values_of_other_types_are_one_group():
    frame = stores()
    model = pca_ops.fit(frame, **FIT, group_by="store")
    for kind in ("float64", "int8", "str", "category"):
        pd.testing.assert_frame_equal(model.transform(frame.astype({"store": kind})), model.transform(frame))
    assert model.transform(pa.Table.from_pandas(frame))["pc_1"].to_pylist() == model.transform(frame)["pc_1"].tolist()
    assert list(model.groups) == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{}, {"categorical": "plan", "weight": "w", "scale": True}], ids=str)
def test_a_window_equals_a_fit_on_its_rows(run, job, options):
    days = [stores([12, 40, 70][day:] + [20] * 2, seed=day) for day in range(3)] + [stores([15, 15, 3, 3], seed=3)]
    days = [day.assign(w=1 + day["id"] % 3, plan=(day["id"] % (2 + at)).astype(str)) for at, day in enumerate(days)]
    for at, day in enumerate(days):
        run(day, mode="summarize", partition={"ds": f"2026-01-0{at + 1}"}, **options)
    result = pca_ops.run(model=job["model"], mode="fit", window=3, n_components=2, scale=options.get("scale"))
    model, direct = (
        pca_ops.load_model(job["model"]),
        pca_ops.fit(pd.concat(days[1:]), **FIT, group_by="store", **options),
    )
    assert (list(model.groups), result.groups["too_small"]["first"]) == ([0, 1, 2], ["store=3"])
    np.testing.assert_allclose(model.transform(days[1]), direct.transform(days[1]), atol=1e-9)


def test_a_window_refuses_a_summary_without_the_groups(run):
    run(stores(), mode="summarize", partition={"ds": "2026-01-01"}, group_by=None)
    with pytest.raises(ModelError, match=r"was not made with group_by=\['store'\]"):
        run(stores(), mode="fit", partition={"ds": "2026-01-02"}, window=2)


@pytest.mark.parametrize("fitted_on", ["rows", "sorted rows", "window"])
def test_each_group_has_its_own_limits_and_drift_names_it(run, fitted_on):
    sizes = [400] * 12
    if fitted_on == "window":
        for day in range(1, 6):
            run(stores([80] * 12, seed=day), mode="fit", window=5, partition={"ds": f"2026-01-0{day}"}, monitor={})
    else:
        frame = stores(sizes)
        run(pd.concat([frame[1:].sort_values("store"), frame[:1]]) if "sorted" in fitted_on else frame, monitor={})
    later = stores(sizes, seed=9)
    result, scores = run(later, mode="transform", monitor={})
    assert 0.01 < result.drift["fraction"] < 0.035
    assert scores.groupby("store")["is_outlier"].mean().max() < 0.07
    assert result.drift["groups"] == {"judged": 12, "drifted": 0, "worst": {}}

    later.loc[later["store"] == 3, "f_4"] += 30
    result, scores = run(later, mode="transform", monitor={"on_drift": "fail"})
    assert result.drift["groups"] == {"judged": 12, "drifted": 1, "worst": {"store=3": 1.0}}
    assert scores[scores["store"] == 3]["top_feature"].mode()[0] == "f_4"
    assert not result.drift["drifted"]
    own, rows = pca_ops.load_model(result.model).groups[3], later[later["store"] == 3].filter(like="f_")
    residuals = rows - own.inverse_transform(own.transform(rows))
    np.testing.assert_allclose(scores[scores["store"] == 3]["spe"], (residuals**2).sum(axis=1))
    with pytest.raises(pca_ops.DriftError):
        run(later.assign(f_4=500.0), mode="fit_transform", monitor={"on_drift": "fail"})


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"kernel": "rbf"}, OptionError, "'kernel' cannot be exact with 'group_by'"),
        ({"solver": "randomized"}, OptionError, "'randomized' cannot be exact for each group"),
        ({"group_by": "stor"}, DataError, "'group_by': there is no column 'stor'"),
        ({"group_by": []}, OptionError, "group_by.columns"),
        ({"group_by": {"columns": "store", "min_row": 3}}, OptionError, "min_rows"),
        ({"group_by": "tags"}, DataError, "'group_by' takes one value a row"),
        ({"group_by": "component"}, OptionError, "'component' of their own"),
        ({"categorical": "store"}, OptionError, "A column has one role"),
    ],
)
def test_what_cannot_work_is_refused_by_name(run, options, error, words):
    with pytest.raises(error, match=words):
        run(stores().assign(tags=[[1]] * 360, component=1), **options)


def test_a_stored_model_is_never_used_with_other_groups(run, job):
    frame = stores().assign(region="north")
    run(frame)
    for group_by in ("region", {"columns": "store", "min_rows": 5}):
        with pytest.raises(ModelError, match=r"group_by=.* disagrees"):
            run(frame, group_by=group_by)
    with pytest.raises(DataError, match="no column 'store'"):
        run(frame.drop(columns="store"), group_by=None)
    model = pca_ops.load_model(job["model"])
    with pytest.raises(DataError, match="routes each row by 'store'"):
        model.transform(frame.filter(like="f_").to_numpy())
    with pytest.raises(ModelError, match=r"model\.groups\[value\]"):
        model.to_sklearn()
    values = frame.filter(like="f_")
    np.testing.assert_allclose(model.groups[1].to_sklearn().transform(values), model.groups[1].transform(values))


def test_too_many_groups_are_refused_with_the_memory_that_they_need():
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((3000, 40))).assign(store=np.arange(3000) // 2)
    options = {"group_by": {"columns": "store", "min_rows": 2}, "n_components": 1}
    with pytest.raises(OptionError, match=r"1,500 groups with 40 features needs 19 MB.*memory='19MB'"):
        pca_ops.fit(frame, **options, memory="16MB")
    assert len(pca_ops.fit(frame, **options, memory="19MB").groups) == 1500
    with pytest.raises(DataError, match="over the limit of 250,000,000"):
        pca_ops.fit(pd.DataFrame(np.ones((3000, 410))).assign(store=frame["store"]), **options, memory="99GB")


def test_rows_that_wait_are_summarised_before_they_would_leave_an_executor():
    values = np.random.default_rng(0).standard_normal((5000, 3))
    sent = pickle.dumps(Gathering(2, "scatter", 10**9, values, np.arange(5000) % 2, None))
    assert len(sent) < 2000
    np.testing.assert_allclose(pickle.loads(sent).settled().mean[1], values[1::2].mean(axis=0))


def test_many_blocks_on_any_number_of_threads_give_each_group_its_own_fit():
    random = np.random.default_rng(0)
    frame = features(60_000, width=24).assign(
        store=random.integers(600, size=60_000), w=random.integers(3, size=60_000)
    )
    frame["f_0"] += 1.7e9 * frame["store"]
    for threads in (1, 3):
        model = pca_ops.fit(frame, **FIT, group_by="store", weight="w", memory="64MB", threads=threads)
        for store in (0, 301, 599):
            rows = frame[frame["store"] == store]
            repeated = rows.loc[rows.index.repeat(rows["w"])]
            assert_promise(model.groups[store].singular_values, repeated.filter(like="f_"))


def test_a_folder_or_the_runs_partition_can_be_the_group(job, tmp_path):
    frame = stores([60, 5, 90])
    frame.to_parquet(tmp_path / "lake", partition_cols=["store"])
    options = job | {"source": str(tmp_path / "lake"), "group_by": {"columns": "store", "otherwise": "drop"}}
    scores = pd.read_parquet(pca_ops.run(**options).target).sort_values("id")
    assert_separate_fits(scores, frame[frame["store"] != 1], 2)

    frame[frame["store"] == 2].to_parquet(job["source"])
    pca_ops.run(**job | {"target": str(tmp_path / "parts")}, partition={"store": 2})
    np.testing.assert_allclose(scores_of(pd.read_parquet(tmp_path / "parts")), scores_of(scores)[scores["store"] == 2])


@pytest.mark.parametrize(
    "values",
    [
        [uuid.UUID(int=number) for number in range(4)],
        [Decimal("1.50"), Decimal("2"), Decimal("-0.25"), None],
        [0.1, np.inf, 1e300, -3.0],
        [b"a", b"\xff", b"", None],
        [2**63, 2**64 - 1, 0, 1],
        [datetime.datetime(2026, 1, 1, 0, 0, 0, number) for number in range(4)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_group_is_found_by_its_value_and_by_its_key(job, values):
    frame = stores()
    column = pa.array(values, pa.uint64() if values[0] == 2**63 else None).take(frame["store"].to_numpy())
    pq.write_table(pa.table(frame).append_column("kind", column), job["source"])
    groups = pca_ops.load_model(pca_ops.run(**job, group_by="kind").model).groups
    assert [groups[value].n_rows for value in values] == [60, 60, 90, 150]
    assert sorted(own.n_rows for own in groups.values()) == [60, 60, 90, 150]
