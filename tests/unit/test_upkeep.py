"""Tags, copies and pruning, as their commands and `Model.save` offer them."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pca_ops
from pca_ops import ModelError, OptionError, StorageError, TargetError
from pca_ops.cli import commands
from pca_ops.connectors import lease
from pca_ops.store.blobs import FolderBlobStore
from pca_ops.store.versions import ModelStore
from tests.support.groups import stores
from tests.support.oracles import assert_promise, features, scores_of

DAY = {"source": "in.parquet", "target": "scores", "keys": ["id"]}


@pytest.fixture(autouse=True)
def folder(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def models(*arguments):
    done = CliRunner().invoke(commands, ["models", *" ".join(arguments).split()], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def fitted(seed):
    return pca_ops.fit(features(seed=seed), features="f_*", n_components=2)


def fit_months(model, *months):
    for month in months:
        features(seed=month).to_parquet("fit.parquet")
        fit = {"source": "fit.parquet", "features": "f_*", "n_components": 2}
        pca_ops.run(**fit, model=model, mode="fit", as_of=f"2020-{month:02}-01")


def numbers(model):
    return [row["version"] for row in json.loads(models("list", model, "--json"))]


def test_a_run_follows_its_tag_and_not_a_refit():
    fit_months("m", 1)
    models("tag m prod 1")
    fit_months("m", 2)
    assert pca_ops.run(**DAY, model="m", model_version="prod").model_version == 1
    assert [line.endswith("tags: prod") for line in models("list m").splitlines()[1:]] == [True, False]
    assert "Version 1 (200 rows) to version 2" in models("diff m prod latest")
    models("tag m prod latest")
    assert pca_ops.run(**DAY, model="m", model_version=" prod\n").model_version == 2
    assert "follow 'prod' still use it" in models("retire m 2")
    assert "is retired, but runs that follow the tag" in models("tag m prod 2")
    assert [models("tag m prod --delete") for _ in range(2)] == ["Removed the tag prod.\n", "There is no tag prod.\n"]


def test_an_absent_or_damaged_tag_never_leads_to_a_fit_or_a_prune(job):
    with pytest.raises(ModelError, match="has no tag 'prod'"):
        pca_ops.run(**job, model_version="prod")
    assert not os.path.exists("model")
    fit_months("m", 1, 2)
    with pytest.raises(ModelError, match="no version 3"):
        models("tag m prod 3")
    models("tag m prod 1")
    Path("m/tags/prod").write_text("")
    with pytest.raises(ModelError, match=r"tag 'prod' of .* is damaged"):
        models("prune m --before 2021-01-01 --yes")
    assert os.path.exists("m/versions/000001.npz")


@pytest.mark.parametrize("name", ["latest", "7", "Prod", "../versions/000001.npz", "a/b", "a.", "a" * 65])
def test_names_that_are_no_tags(name):
    fit_months("m", 1)
    with pytest.raises(OptionError, match="should start with a small letter"):
        models("tag m", name, "1")


def test_a_target_accepts_the_copy_of_a_version_that_wrote_it():
    fit_months("staging", 1, 2, 3)
    for month in (1, 3):
        pca_ops.run(**DAY, model="staging", as_of=f"2020-0{month}-02", partition={"n": month})
    other = '{"url":"sqlite:///new.db","name":"prod"}'
    assert "Version 3 is now version 3" in models("copy staging", other, "--version 3 --tag prod")
    assert "Version 3 was already version 3" in models("copy staging", other)
    assert pca_ops.run(**DAY, model=other, model_version="prod", partition={"n": 4}).model_version == 3
    rows = pd.read_parquet("scores")
    np.testing.assert_array_equal(scores_of(rows[rows["n"] == 4]), scores_of(rows[rows["n"] == 3]))

    models("copy staging", other, "--version 1")
    fit_months(other, 4)
    assert numbers(other) == [1, 3, 4]
    assert pca_ops.run(**DAY, model=other, partition={"n": 5}).model_version == 4


def test_a_copy_into_an_unrelated_store_takes_the_next_number_and_cannot_share_its_target(caplog):
    fit_months("staging", 1)
    fit_months("prod", 2)
    pca_ops.run(**DAY, model="prod", partition={"n": 1})
    said = models("copy staging prod --as-of 2020-06-01")
    assert "is now version 2" in said
    assert "Version 2 is in force." in said
    assert "The copy is unrelated" in caplog.text
    assert pca_ops.load_model("staging").save("prod", as_of="2020-07-01").as_of.month == 6
    assert "keeps its date, 2020-06-01" in caplog.text
    with pytest.raises(TargetError, match="of another model"):
        pca_ops.run(**DAY, model="prod", partition={"n": 2})


def test_a_model_from_memory_is_saved_once_and_as_it_is(caplog):
    fit_months("m", 1)
    frame = features(seed=2).rename(columns={"f_0": "f_1", "f_1": "f_0"})
    model = pca_ops.fit(frame, features="f_*", n_components=2)
    assert [model.save("m", tag="next").version for _ in range(2)] == [2, 2]
    assert "No longer what they meant in version 1" in caplog.text
    pca_ops.run(**DAY, model="m", model_version="next")
    np.testing.assert_allclose(scores_of(pd.read_parquet("scores")), model.transform(features()), atol=1e-12)
    assert CliRunner().invoke(commands, ["report", "m"], catch_exceptions=False).exit_code == 0

    aligned = fitted(3).save("m", align="procrustes")
    assert (aligned.version, aligned.alignment["method"]) == (3, "procrustes")
    with pytest.raises(OptionError, match="copied as it is"):
        aligned.save("other", align="match")


def test_a_grouped_model_is_saved_copied_and_pruned(sqlite):
    frame, store = stores(), sqlite.store("m")
    model = pca_ops.fit(frame, features="f_*", n_components=2, group_by="store")
    copy = model.save("m", as_of="2020-01-01").save(store)
    pd.testing.assert_frame_equal(copy.transform(frame), model.transform(frame))
    assert model.save(store, as_of="2020-02-01").version == 2
    models("prune", json.dumps(store, separators=",:"), "--before 2020-03-01 --yes")
    tables = sqlite.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'pca_model_[vl]*'")
    assert [sqlite.sql(f"SELECT DISTINCT model_version FROM {name}") for (name,) in tables] == [[(2,)], [(2,)]]


def test_a_prune_shows_first_and_changes_no_run_after_the_cut():
    fit_months("m", 1, 2, 3, 4, 5, 6)
    models("tag m old 1")
    models("retire m 4")
    files = sorted(Path("m").rglob("*"))
    shown = models("prune m --before 2020-04-15")
    assert shown.splitlines() == [
        "Would remove version 2, as of 2020-02-01 00:00",
        "Would remove version 4, as of 2020-04-01 00:00",
        "Version 1 stays: tagged old",
        "Version 3 stays: in force at the cut",
        "Nothing was removed. To go ahead, add --yes.",
    ]
    assert sorted(Path("m").rglob("*")) == files
    assert json.loads(models("prune m --before 2020-04-15 --yes --json"))["versions"] == [2, 4]
    assert [pca_ops.load_model("m", as_of=f"2020-0{month}-15").version for month in (1, 3, 4, 5)] == [1, 3, 3, 5]
    assert "nothing to remove" in models("prune m --before 2020-04-15 --yes")


def test_a_backfill_never_takes_another_version_in_a_pruned_ones_place():
    fit_months("m", 1, 2)
    models("prune m --before 2020-03-01 --yes")
    with pytest.raises(ModelError, match=r"Version 1 of .* would be in force, but it was pruned"):
        pca_ops.run(**DAY, model="m", as_of="2020-01-15")
    with pytest.raises(ModelError, match="no version 1, since it was pruned"):
        pca_ops.load_model("m", 1)
    assert "Version 1 would be in force, but was pruned" in models("retire m 2")
    models("retire m 2 --undo")
    fit_months("m", 1)
    assert pca_ops.run(**DAY, model="m", as_of="2020-01-15").model_version == 3


def test_a_cut_in_the_future_keeps_todays_version_and_a_store_is_never_emptied():
    fit_months("m", 1, 2)
    fitted(3).save("m", as_of="2900-01-01")
    models("prune m --before 2999-01-01 --yes")
    assert numbers("m") == [2, 3]
    fit_months("retired", 1)
    models("retire retired 1")
    assert "Version 1 stays" in models("prune retired --before 2021-01-01 --yes")
    with pytest.raises(ModelError, match="No model is stored"):
        models("prune typo --before 2021-01-01 --yes")
    assert not os.path.exists("typo")


def run_day(day, mode="fit", lag=0, partition=None, **options):
    features(seed=day).to_parquet("in.parquet")
    if mode != "summarize":
        options |= {"window": 3, "n_components": 2}
    dates = {"partition": {"ds": f"2020-01-{day:02}", **(partition or {})}, "as_of": f"2020-01-{day + lag:02}"}
    return pca_ops.run(source="in.parquet", model="m", features="f_*", mode=mode, **dates, **options)


def test_a_window_after_the_cut_keeps_its_summaries_and_one_before_is_refused():
    for day in range(1, 7):
        run_day(day)
    removed = json.loads(models("prune m --before 2020-01-06 --yes --json"))
    assert (removed["versions"], removed["summaries"]) == ([1, 2, 3, 4, 5], ["ds=2020-01-01", "ds=2020-01-02"])
    assert run_day(6).model_version == 6
    run_day(1, "summarize")
    with pytest.raises(ModelError, match=r"summary of ds=2020-01-02 .* was pruned"):
        run_day(4)
    run_day(2, "summarize")
    assert_promise(run_day(4).singular_values, pd.concat([features(seed=day) for day in (2, 3, 4)]).filter(like="f_"))


@pytest.mark.parametrize("lag", [1, 3])
def test_a_run_on_the_cut_can_be_repeated_though_its_partition_is_older(lag):
    for day in range(1, 9):
        run_day(day, lag=lag)
    assert "Removed the summary of ds=2020-01-02" in models(f"prune m --before 2020-01-0{5 + lag} --yes")
    assert run_day(5, lag=lag).model_version == 5


def test_the_first_of_a_days_partitions_still_has_its_window():
    for day in (1, 2, 3):
        for region in "ab":
            run_day(day, "summarize" if day == 3 else "fit", partition={"region": region})
    assert "Removed the summary" in models("prune m --before 2020-01-03 --yes")
    assert not run_day(3, partition={"region": "a"}).window["short"]


def test_a_monitored_rerun_on_the_cut_flags_the_same_rows():
    for day in (1, 2, 3):
        run_day(day, "fit_transform", monitor={}, target="scores")
    before = pd.read_parquet("scores")
    assert "Version 2 stays: it judges reruns of version 3" in models("prune m --before 2020-01-03 --yes")
    assert numbers("m") == [2, 3]
    run_day(3, "fit_transform", monitor={}, target="scores")
    pd.testing.assert_frame_equal(pd.read_parquet("scores"), before)


def test_nothing_is_pruned_in_favour_of_a_version_that_cannot_be_read():
    for day in (1, 2, 3):
        run_day(day)
    Path("m/versions/000003.npz").write_bytes(b"")
    with pytest.raises(ModelError, match=r"Nothing is pruned .* Version 3 of .* is damaged"):
        models("prune m --before 2020-02-01 --yes")
    assert (numbers("m"), len(list(Path("m/summaries").glob("*.npz")))) == ([1, 2, 3], 3)
    models("retire m 3")
    models("prune m --before 2020-02-01 --yes")
    assert numbers("m") == [2]


@pytest.mark.parametrize("writes", range(9))
def test_the_next_prune_finishes_one_that_failed_at_any_write(writes, monkeypatch):
    fit_months("m", 1, 2)
    left = iter(range(writes))

    def failing(method):
        def write(*arguments, **options):
            if next(left, None) is None:
                raise StorageError("gone")
            return method(*arguments, **options)

        return write

    with monkeypatch.context() as patch:
        for name in ("put", "delete"):
            patch.setattr(FolderBlobStore, name, failing(getattr(FolderBlobStore, name)))
        try:
            models("prune m --before 2020-03-01 --yes")
        except StorageError:
            assert [pca_ops.load_model("m", number).version for number in numbers("m")] in ([1, 2], [2])
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 0.01)
    models("prune m --before 2020-03-01 --yes")
    assert [path.parent.name for path in Path("m").rglob("000001*")] == ["pruned"]


def test_a_tag_waits_for_a_prune_that_has_chosen_its_version(monkeypatch):
    fit_months("m", 1, 2)
    monkeypatch.setattr(lease, "RENEW_EVERY_SECONDS", 0.02)
    mark, old, tagging = ModelStore.mark_pruned, pca_ops.load_model("m", 1), []

    def tag_meanwhile(store, entry):
        tagging.append(pool.submit(store.tag, "prod", old.version))
        threading.Event().wait(0.3)
        mark(store, entry)

    monkeypatch.setattr(ModelStore, "mark_pruned", tag_meanwhile)
    with ThreadPoolExecutor(1) as pool:
        models("prune m --before 2020-03-01 --yes")
    assert "was pruned" in str(tagging[0].exception())
    assert not os.path.exists("m/tags/prod")


def test_a_slow_writer_does_not_take_a_number_that_was_used_and_pruned_meanwhile(monkeypatch):
    fit_months("m", 5)
    put = FolderBlobStore.put

    def after_the_others(blobs, *arguments, **options):
        monkeypatch.setattr(FolderBlobStore, "put", put)
        fit_months("m", 1)
        models("prune m --before 2020-06-01 --yes")
        return put(blobs, *arguments, **options)

    monkeypatch.setattr(FolderBlobStore, "put", after_the_others)
    assert fitted(9).save("m").version == 3
    assert sorted(os.listdir("m/versions")) == ["000001.npz", "000003.npz"]


def test_versions_of_format_1_keep_their_family_through_a_prune_and_a_copy():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", "old")
    day = {**DAY, "source": "old/rows.parquet"}
    pca_ops.run(**day, model="old/plain", partition={"n": 1})
    models("prune old/plain --before 2026-02-15 --yes")
    assert not os.path.exists("old/plain/versions/000001.npz")
    assert pca_ops.run(**day, model="old/plain", partition={"n": 2}).model_version == 2
    assert [pca_ops.load_model("old/plain").save("new").version for _ in range(2)] == [2, 2]
    assert pca_ops.run(**day, model="new", partition={"n": 3}).model_version == 2


@pytest.fixture
def old_day():
    """A run of a store of format 1, into a target that has only rows of that format."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", "old")
    os.makedirs("scores/n=1")
    shutil.copy("old/window.parquet", "scores/n=1/part-0.parquet")
    return {**DAY, "source": "old/rows.parquet", "model": "old/window", "partition": {"n": 2}}


def test_after_a_prune_a_target_of_format_1_still_refuses_other_features(old_day):
    refit = {"features": ["f_0", "f_1", "f_2"], "n_components": 2, "as_of": "2026-04-01"}
    pca_ops.run(source="old/rows.parquet", model="old/window", mode="fit", **refit)
    models("prune old/window --before 2026-05-01 --yes")
    assert numbers("old/window") == [3]
    with pytest.raises(TargetError, match="has other features"):
        pca_ops.run(**old_day)


def test_a_target_of_format_1_takes_its_own_stores_copies_but_not_anothers(old_day):
    for number in (1, 2):
        models(f"copy old/window new --version {number}")
    models("copy old/plain old/window")
    for options in ({}, {"mode": "fit_transform", "features": "f_*", "n_components": 2}):
        with pytest.raises(TargetError, match="was copied from another store"):
            pca_ops.run(**old_day, **options)
    assert pca_ops.run(**old_day, model_version=2).model_version == 2
    assert pca_ops.run(**old_day | {"model": "new"}).model_version == 2
