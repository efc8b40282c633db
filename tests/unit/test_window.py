"""Rolling windows of stored summaries."""

import os

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import DriftError, ModelError, OptionError, TargetError
from tests.support.oracles import assert_promise, features, lapack


@pytest.fixture
def day(job):
    def run(number, frame=None, **options):
        (features(100, seed=number) if frame is None else frame).to_parquet(job["source"])
        ds = f"2026-01-{number:02}"
        changes = {"target": job["target"] + "s", "partition": {"ds": ds}, "as_of": ds, "mode": "summarize"}
        return pca_ops.run(**{**job, **changes, **options})

    return run


def days(*numbers):
    return pd.concat([features(100, seed=number) for number in numbers]).filter(like="f_")


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_a_window_equals_a_direct_fit(day, caplog, options):
    results = [day(number, mode="fit_transform", window=3, align="none", **options) for number in range(1, 6)]
    assert results[1].window == {"size": 3, "short": True, "partitions": ["ds=2026-01-01", "ds=2026-01-02"]}
    assert "2 of 3 partitions" in caplog.text
    assert results[4].window["partitions"] == ["ds=2026-01-03", "ds=2026-01-04", "ds=2026-01-05"]
    assert results[4].rows_read == 100
    assert_promise(results[4].singular_values, days(3, 4, 5), **options)


def test_a_window_keeps_the_promise_on_nearly_dependent_columns(job, day):
    frames = [features(100, seed=seed).assign(f_5=lambda f: f["f_0"] + 1e-7 * f["f_5"]) + 1e3 for seed in range(3)]
    for number, frame in enumerate(frames, start=1):
        day(number, frame.iloc[:, :: (-1) ** number])
    result = pca_ops.run(model=job["model"], mode="fit", window=3, n_components=6)
    assert_promise(result.singular_values, pd.concat(frames).filter(like="f_"))


def test_a_fit_with_no_source_reads_only_summaries(job, day):
    for number in (3, 1, 4, 2):
        day(number, as_of=None)
    day(2, features(100, seed=9), as_of=None)
    os.remove(job["source"])
    result = pca_ops.run(
        model=job["model"], mode="fit", window=2, n_components=2, as_of="2026-01-03", features="f_[123]"
    )
    np.testing.assert_allclose(result.singular_values, lapack(days(9, 3)[["f_1", "f_2", "f_3"]])[0][:2])


def test_shards_without_a_date_are_replaced_by_a_rerun(job, day):
    for shard, seed, as_of in [(1, 1, "2026-01-01"), (2, 2, "2026-01-01"), (1, 3, "2026-01-02")]:
        day(seed, partition={"shard": shard}, as_of=as_of)
    result = pca_ops.run(model=job["model"], mode="fit", window=5, n_components=2)
    assert_promise(result.singular_values, days(2, 3))


def test_a_cleared_day_leaves_the_window(job, day):
    day(1)
    day(2)
    day(2, features(0), on_empty="clear")
    assert pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2).window["partitions"] == [
        "ds=2026-01-01"
    ]


def test_windows_that_cannot_be_exact(job, day):
    for options in ({"missing": "mean"}, {"solver": "randomized"}, {"partition": None}):
        with pytest.raises(OptionError, match=next(iter(options))):
            day(1, window=2, **options)
    with pytest.raises(ModelError, match="no summary"):
        pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2)
    day(1, features().drop(columns="f_2"))
    with pytest.raises(ModelError, match="summary of ds=2026-01-01 lacks 'f_2'"):
        day(2, mode="fit", window=2)
    day(1, features().assign(w=2), weight="w")
    with pytest.raises(ModelError, match="was made with weight='w'"):
        day(2, mode="fit", window=2)


@pytest.mark.parametrize(
    "options", [{"exclude": ["f_0", "f_1", "id"]}, {"features": "f_*", "exclude": "f_0, f_1"}, {"exclude": "f_[01]"}]
)
def test_a_fit_on_summaries_leaves_out_what_is_excluded(job, day, options):
    day(1)
    result = pca_ops.run(model=job["model"], mode="fit", window=1, n_components=2, **options)
    assert_promise(result.singular_values, days(1).iloc[:, 2:])


@pytest.mark.parametrize("widths", [(6, 4), (4, 6)])
def test_embeddings_of_two_lengths_are_not_merged(job, day, widths):
    for number, width in enumerate(widths, start=1):
        day(number, pd.DataFrame({"id": 0, "emb": list(days(number).to_numpy()[:, :width])}), features="emb")
    with pytest.raises(ModelError, match=f"holds lists of {widths[0]} values, and this fit has {widths[1]}"):
        pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2)


def test_a_day_that_the_drift_gate_refuses_stays_out(job, day):
    options = {"mode": "auto", "window": 5, "monitor": {"on_drift": "fail"}}
    day(1, **options)
    with pytest.raises(DriftError):
        day(2, features(100) * 1000, **options)
    day(3, **options)
    assert_promise(pca_ops.run(model=job["model"], mode="fit", window=5, n_components=2).singular_values, days(1, 3))


def test_an_older_day_is_rerun_after_one_in_another_column_order(day):
    options = {"mode": "fit_transform", "window": 3, "as_of": None, "align": "none"}
    day(1, **options)
    day(2, features(100, seed=2).iloc[:, ::-1], **options)
    assert_promise(day(3, **options).singular_values, days(1, 2, 3))
    assert_promise(day(2, **options).singular_values, days(1, 2))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda n: {"month": 202600 + n},
        lambda n: {"hour": f"202601010{n}"},
        lambda n: {"week": f"2026-W0{n}"},
        lambda n: {"ds": f"2026/01/0{n}"},
        lambda n: {"year": 2026, "month": n, "day": 9 - n},
    ],
)
def test_a_backfilled_partition_takes_its_place_by_date(job, day, spelled):
    for number in (2, 3, 1):
        day(number, partition=spelled(number), as_of=None)
    assert_promise(pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2).singular_values, days(2, 3))


@pytest.mark.parametrize("first", [pd.Timestamp("2026-01-01"), "2026-01-01T01:00:00.000+01:00"])
def test_one_day_is_not_summarized_in_two_spellings(job, day, first):
    day(1, mode="fit", window=2, partition={"ds": first})
    with pytest.raises(TargetError, match="would be there twice"):
        day(1, mode="auto", window=2)
    assert not os.path.exists(job["target"] + "s")


def test_a_run_east_of_utc_fits_on_its_own_day(day):
    day(1)
    day(3)
    result = day(2, mode="fit", window=2, as_of="2026-01-02T00:00:00+01:00")
    assert result.window["partitions"] == ["ds=2026-01-01", "ds=2026-01-02"]
