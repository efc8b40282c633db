"""`group_by` across sources that spell a group differently, and on rows that give a model little to work with."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.support.groups import stores
from tests.support.oracles import assert_promise, scores_of

FIT = {"features": ["f_*"], "n_components": 2}


def by_day():
    """Four days, of which the last has too few rows for a model."""
    frame = stores([60, 60, 90, 5])
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame["store"], "D")
    return frame.assign(day=days, open=frame["store"] > 0)


@pytest.mark.parametrize("other", ["folders", "sqlite", "dates"])
@pytest.mark.parametrize("fits_on_other", [False, True])
def test_a_model_finds_its_groups_in_a_source_that_spells_them_otherwise(job, tmp_path, other, fits_on_other):
    frame, source = by_day(), str(tmp_path / "other")
    frame.to_parquet(job["source"])
    if other == "folders":
        frame.to_parquet(source, partition_cols=["open"])
    elif other == "dates":
        source += ".parquet"
        frame.assign(day=frame["day"].dt.date).to_parquet(source)
    else:
        with closing(sqlite3.connect(source)) as connection:
            frame.to_sql("sales", connection)
        source = {"url": f"sqlite:///{source}", "table": "sales"}
    sources = [source, job["source"]] if fits_on_other else [job["source"], source]
    scores = []
    for own in sources:
        result = pca_ops.run(**job | {"source": own}, group_by=["day", "open"])
        assert (result.groups["rows_without_model"], result.groups["new"]["count"]) == (5, 0)
        scores.append(scores_of(pd.read_parquet(result.target).sort_values("id")))
    np.testing.assert_allclose(*scores, atol=1e-10)


def test_a_value_that_only_looks_like_a_groups_is_not_that_group():
    frame = by_day()
    assert "true" not in pca_ops.fit(frame, **FIT, group_by="store").groups
    groups = pca_ops.fit(frame, **FIT, group_by=["day", "open"]).groups
    assert groups["2026-01-03", "true"].n_rows == 90
    for day in ("2026-01-03 00:00:01", "2026-01-03T00:00:00.000000001", "2026-01-03T00:00:00Z", "2026-13-03", None):
        assert (day, True) not in groups
    for key in ((), "2026-01-03", ("2026-01-03", 2), ("2026-01-03", True, True)):
        assert key not in groups


@pytest.mark.parametrize("group_by", [None, {"columns": "store", "otherwise": "drop"}], ids=["gap", "group"])
def test_a_row_without_scores_is_restored_without_a_level(group_by):
    frame = stores([60, 60, 5]).assign(plan=lambda rows: np.where(rows["id"] % 2, "a", "b"))
    lacks_scores = frame["store"] == 2
    if not group_by:
        frame.loc[lacks_scores, "f_0"] = np.nan
    model = pca_ops.fit(frame, **FIT, categorical="plan", missing="drop", group_by=group_by)
    restored = model.inverse_transform(model.transform(frame).assign(store=frame["store"]))
    assert restored["plan"].isna().tolist() == lacks_scores.tolist()


def test_a_nearly_constant_column_does_not_cost_a_scaled_group_its_model():
    frame = stores([600, 600]).assign(f_latitude=52.5)
    frame = frame.astype(dict.fromkeys(frame.filter(like="f_"), "float32"))
    frame.loc[frame.groupby("store")["f_0"].idxmax(), "f_latitude"] = np.nextafter(np.float32(52.5), np.float32(53))
    model = pca_ops.fit(frame, **FIT, group_by="store", scale=True)
    assert list(model.groups) == [0, 1]
    for store, rows in frame.groupby("store"):
        alone = pca_ops.fit(rows, **FIT, scale=True)
        np.testing.assert_allclose(model.groups[store].singular_values, alone.singular_values, rtol=1e-5)


@pytest.mark.parametrize("group_by", [None, "store"])
def test_the_promise_holds_for_float32_gaps_that_take_the_nearest_mean(group_by):
    values = (np.random.default_rng(0).standard_normal((300, 5)) + 1e6).astype("float32")
    values[::7, 1] = np.nan
    frame = pd.DataFrame(values).add_prefix("f_").assign(store=1)
    model = pca_ops.fit(frame, **FIT, missing="mean", group_by=group_by)
    values[::7, 1] = np.nanmean(values[:, 1], dtype=float)
    assert_promise(model.groups.get(1, model).singular_values, values)
