import os
import time

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.spark.support import (
    SPARK,
    after_each_task,
    assert_same_as_local,
    assert_same_rows,
    hidden_in,
    options_in,
    write_skewed,
)
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]


@pytest.fixture
def source(tmp_path):
    return write_skewed(tmp_path / "in", features(400))


def test_skewed_and_empty_files_give_the_local_answer(tmp_path, source):
    result = assert_same_as_local(tmp_path, source=source)
    assert_same_up_to_sign(scores_of(pd.read_parquet(result.target)), sklearn_scores(features(400), 3))
    assert sorted(os.listdir(result.target)) == [f"part-0000{index}.parquet" for index in range(3)]
    assert not hidden_in(tmp_path)


def test_a_tree_of_merges_keeps_the_promise_and_sends_the_driver_little(tmp_path, monkeypatch):
    from pca_ops.engines.spark import cluster

    frame = features(400)
    frame["f_0"] += 1.7e9
    frame["f_5"] = frame["f_4"] + 1e-7 * frame["f_5"]
    received, merged = [], cluster.merged

    def record(reports, merge):
        received.append(list(reports))
        return merged(iter(received[-1]), merge)

    monkeypatch.setattr(cluster, "merged", record)
    source = write_skewed(tmp_path / "in", frame, group_rows=20)
    engine = {"type": "spark", "splits": 18}
    result = pca_ops.run(**options_in(tmp_path, "out", source=source, mode="fit", n_components=6, engine=engine))
    assert result.solver == "svd"
    assert_promise(result.singular_values, frame.filter(like="f_").to_numpy())
    assert [len(reports) for reports in received] == [2, 2]
    assert max(len(report) for reports in received for report in reports) < 1500


@pytest.mark.parametrize(
    "options",
    [
        {"scale": True, "weight": "w", "missing": "mean", "monitor": {}, "emit": "vector"},
        {"missing": "drop", "whiten": True, "emit": "reconstruction", "partition": {"ds": "a/b"}},
        {"missing": "drop", "solver": "randomized"},
    ],
    ids=["weighted", "dropped", "iterated"],
)
def test_options_work_as_they_do_locally(tmp_path, options):
    frame = features(400).assign(w=np.arange(400) % 4)
    frame.loc[100:299, "f_2"] = np.nan  # All of the middle split.
    assert_same_as_local(tmp_path, source=write_skewed(tmp_path / "in", frame), **options)


def test_a_float32_list_column_that_starts_with_nulls(tmp_path):
    vectors = list(features(400, dtype="float32").filter(like="f_").to_numpy())
    frame = pd.DataFrame({"id": range(400), "embedding": [None] * 150 + vectors[150:]})
    source = write_skewed(tmp_path / "in", frame)
    assert_same_as_local(tmp_path, atol=1e-4, source=source, features=["embedding"], missing="drop")


def test_a_window_fits_on_the_summaries_of_both_engines(tmp_path):
    days = [features(200, seed=day) for day in range(3)]
    for day, engine in enumerate([SPARK, "local", SPARK]):
        source = write_skewed(tmp_path / f"in{day}", days[day])
        dated = {"partition": {"day": day}, "as_of": f"2026-01-0{day + 1}", "window": 2, "mode": "fit"}
        result = pca_ops.run(**options_in(tmp_path, "out", source=source, engine=engine, **dated))
    assert_promise(result.singular_values, pd.concat(days[1:]).filter(like="f_").to_numpy())


@pytest.mark.parametrize(
    ("fits", "applies", "kernel"), [(SPARK, "local", None), ("local", SPARK, None), ("local", SPARK, "rbf")]
)
def test_each_engine_applies_the_others_model_and_replaces_its_files(tmp_path, source, fits, applies, kernel):
    options = options_in(tmp_path, "out", source=source, kernel=kernel)
    expected = pd.read_parquet(pca_ops.run(**options, engine=fits).target)
    result = pca_ops.run(**options, engine=applies)
    assert not result.fitted
    assert_same_rows(pd.read_parquet(result.target), expected)
    assert len(os.listdir(result.target)) == (1 if applies == "local" else 3)


def test_a_target_of_one_file_keeps_the_row_order_and_its_permissions(tmp_path, source):
    options = options_in(tmp_path, "out.parquet", source=source, emit="vector")
    expected = pd.read_parquet(target := pca_ops.run(**options).target)
    os.chmod(target, 0o600)
    pca_ops.run(**options, engine=SPARK)
    assert_same_rows(pd.read_parquet(target), expected)
    assert os.stat(target).st_mode & 0o777 == 0o600


def test_a_run_replaces_only_its_partition_and_sweeps_what_a_dead_run_left(tmp_path, source, monkeypatch):
    from pca_ops.engines.spark.leftovers import staging_name

    options = options_in(tmp_path, "out", engine=SPARK)
    for day in (1, 2):
        pca_ops.run(**options, source=source, partition={"day": day})
    (live := tmp_path / f".{staging_name('out')}").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1e9)
        (tmp_path / f".{staging_name('out')}").mkdir()
    features(10).to_parquet(tmp_path / "few.parquet")
    pca_ops.run(**options, source=str(tmp_path / "few.parquet"), partition={"day": 2})
    assert pd.read_parquet(options["target"])["day"].value_counts().to_dict() == {1: 400, 2: 10}
    assert hidden_in(tmp_path) == [live.name]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_row_gives_the_local_error_and_keeps_the_last_output(tmp_path, source, value):
    options = options_in(tmp_path, "out")
    before = pd.read_parquet(pca_ops.run(**options, source=source).target)
    frame = features(400)
    frame.loc[[200, 390], "f_1"] = value
    messages = []
    for engine in ("local", SPARK):
        with pytest.raises(pca_ops.DataError, match="row 201") as raised:
            pca_ops.run(**options, source=write_skewed(tmp_path / "bad", frame), engine=engine)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    assert_same_rows(pd.read_parquet(options["target"]), before, atol=0)
    assert not hidden_in(tmp_path)


def test_drift_publishes_nothing(tmp_path, source):
    options = options_in(tmp_path, "out", monitor={"on_drift": "fail"})
    before = pd.read_parquet(pca_ops.run(**options, source=source).target)
    drifted = write_skewed(tmp_path / "drifted", features(400).assign(f_3=100.0))
    with pytest.raises(pca_ops.DriftError, match="f_3"):
        pca_ops.run(**options, source=drifted, engine=SPARK)
    assert_same_rows(pd.read_parquet(options["target"]), before, atol=0)


def test_a_task_that_runs_twice_writes_its_rows_once(tmp_path, source, monkeypatch):
    (attempts := tmp_path / "attempts").mkdir()

    def die_once(stage, task):
        (attempts / f"{stage}-{task.partitionId()}-{task.attemptNumber()}").touch()
        if task.partitionId() == 1 and not task.attemptNumber():
            os._exit(1)

    after_each_task(monkeypatch, die_once)
    assert_same_as_local(tmp_path, source=source)
    assert {"Fitting-1-1", "Transforming-1-1"} <= set(os.listdir(attempts))
    assert not hidden_in(tmp_path)


def test_a_publish_that_fails_midway_is_undone(tmp_path, source, monkeypatch):
    options = options_in(tmp_path, "out", source=source)
    before = pd.read_parquet(pca_ops.run(**options).target)
    replace = os.replace

    def fail_on_the_last(staged, place):
        if str(place).endswith("part-00002.parquet"):
            raise OSError("Input/output error")
        replace(staged, place)

    monkeypatch.setattr(os, "replace", fail_on_the_last)
    with pytest.raises(pca_ops.StorageError, match="previous rows are intact"):
        pca_ops.run(**options, engine=SPARK)
    assert_same_rows(pd.read_parquet(options["target"]), before, atol=0)
    assert os.listdir(options["target"]) == ["part-00000.parquet"]
