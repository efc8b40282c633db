"""What each release stored still opens. Never change a fixture: add a folder for each new format."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops.store.archive import FORMAT_VERSION
from tests.support.oracles import assert_promise

FORMATS = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def rows(request, tmp_path, monkeypatch):
    """The rows that were fitted, in a copy of the fixture that is now the working folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return pd.read_parquet("rows.parquet")


def store(kind, name):
    return name if kind == "folder" else {"url": "sqlite:///store.db", "name": name}


def test_the_current_format_has_a_fixture():
    assert [folder.name for folder in FORMATS] == [f"format-{number + 1}" for number in range(FORMAT_VERSION)]


@pytest.mark.parametrize("kind", ["folder", "database"])
@pytest.mark.parametrize("name", ["plain", "kernel", "window"])
def test_a_stored_model_writes_the_rows_that_it_wrote_then(rows, kind, name):
    then = pd.read_parquet(f"{name}.parquet")
    monitor = {} if "t2" in then else None
    pca_ops.run(
        source="rows.parquet",
        target=f"{name}.parquet",
        model=store(kind, name),
        mode="transform",
        keys=["id"],
        monitor=monitor,
    )
    pd.testing.assert_frame_equal(pd.read_parquet(f"{name}.parquet"), then, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", ["folder", "database"])
def test_dates_and_retirements_hold(rows, kind):
    assert pca_ops.load_model(store(kind, "plain"), as_of="2026-01-15").version == 1
    assert pca_ops.load_model(store(kind, "plain")).version == 2
    assert pca_ops.load_model(store(kind, "plain"), version=2).alignment["previous_version"] == 1


@pytest.mark.parametrize("kind", ["folder", "database"])
def test_stored_summaries_merge_with_a_new_one(rows, kind):
    job = {"source": "rows.parquet", "features": ["f_*"], "n_components": 2, "mode": "fit", "window": 3}
    result = pca_ops.run(**job, model=store(kind, "window"), partition={"ds": "2026-01-03"})
    assert_promise(result.singular_values, np.tile(rows.filter(like="f_"), (2, 1)))


def test_a_stored_table_takes_another_partition(rows):
    target = {"url": "sqlite:///store.db", "table": "scores"}
    pca_ops.run(source="rows.parquet", target=target, model="plain", keys=["id"], partition={"ds": "2026-02-02"})
    days = pd.read_sql("select * from scores", target["url"]).groupby("ds")
    then, now = (day.filter(like="pc_").to_numpy() for _, day in days)
    np.testing.assert_allclose(now, then, atol=1e-9)


def test_a_folder_of_format_1_refuses_a_refit_on_other_features(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMATS[0], tmp_path / "copy"))
    os.makedirs("scores/ds=1")
    shutil.copy("window.parquet", "scores/ds=1/part-00000.parquet")
    job = {"source": "rows.parquet", "model": "window", "target": "scores", "keys": ["id"], "partition": {"ds": 2}}
    pca_ops.run(source="rows.parquet", model="window", mode="fit", features=["f_0", "f_1", "f_2"], n_components=2)
    with pytest.raises(pca_ops.TargetError, match="has other features"):
        pca_ops.run(**job, mode="transform")
    assert pca_ops.run(**job, mode="transform", as_of="2026-01-05").model_version == 2


def test_a_stored_model_with_categories_rules_and_groups(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMATS[1], tmp_path / "copy"))
    pca_ops.run(source="raw.parquet", target="again.parquet", model="grouped", mode="transform", keys=["id"])
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), pd.read_parquet("grouped.parquet"), atol=1e-9)
