"""A partition's time, and the windows that follow from it."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest

import pca_ops
from pca_ops.spec.partition import Partition
from tests.support.oracles import assert_promise, features


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"ds": date(2026, 1, 31)}, (2026, 1, 31)),
        ({"hour": 5, "ds": "2026-01-31"}, (2026, 1, 31, 5)),
        ({"dt": "20260131", "event_hr": "05", "minute": 30}, (2026, 1, 31, 5, 30)),
        ({"ds": "2026-01-31", "slot": "05:15"}, (2026, 1, 31, 5, 15)),
        ({"ds": "2026-01-31", "ts": "2026-01-31T06:00:00+01:00", "hour": 6}, (2026, 1, 31, 5)),
        ({"month": "2026-02", "day": 3}, (2026, 2, 3)),
        ({"month": "2026-02", "ds": "2026-02-03"}, (2026, 2, 3)),
        ({"year": 2026, "month": "02"}, (2026, 2, 1)),
        ({"y": 2026, "m": 2, "d": 3, "h": 4}, (2026, 2, 3, 4)),
        ({"year": 2026, "quarter": "Q3"}, (2026, 7, 1)),
        ({"year": 2026, "week": 2}, (2026, 1, 5)),
        ({"year": 2026, "week": 1}, (2025, 12, 29)),
        ({"week": "2026-W02"}, (2026, 1, 5)),
        ({"month": 202602}, (2026, 2, 1)),
        ({"hour": "2026013105"}, (2026, 1, 31, 5)),
        ({"year": 2025, "month": "Dec"}, (2025, 12, 1)),
        ({"year": 2025, "month": "winter"}, None),
        ({"year": 2026, "day": 32}, (2026, 2, 1)),
        ({"year": 2026, "week": 0}, (2025, 12, 22)),
        ({"ds": "2026-01-31", "hour": "0015"}, (2026, 1, 31, 0, 15)),
        ({"store": 202602}, None),
        ({"hour": 5}, None),
        ({"year": 2026, "month": 13}, None),
    ],
)
def test_all_columns_give_the_time(values, expected):
    assert Partition.parse(values).time == (expected and datetime(*expected, tzinfo=UTC))


@pytest.mark.parametrize("as_of", [lambda hour: f"2026-01-01T{hour:02}", lambda hour: "2026-01-01", lambda hour: None])
@pytest.mark.parametrize("column", ["hour", "shard"])
def test_an_hour_that_is_run_again_keeps_its_window_and_its_version(job, tmp_path, as_of, column):
    def run(hour):
        features(50, seed=hour).to_parquet(job["source"])
        options = {"partition": {"ds": "2026-01-01", column: hour}, "as_of": as_of(hour), "window": 3}
        return pca_ops.run(**{**job, "target": tmp_path / "scores"}, mode="fit_transform", **options)

    first = [run(hour) for hour in range(12)][5]
    again = run(5)
    assert again.window["partitions"] == [f"ds=2026-01-01,{column}={hour}" for hour in (3, 4, 5)]
    assert again.model_version == first.model_version == 6
    assert_promise(again.singular_values, pd.concat(features(50, seed=hour) for hour in (3, 4, 5)).filter(like="f_"))


def test_a_fit_with_no_source_stops_at_its_date_or_its_partition(job, tmp_path):
    for ds, hour in [("2026-01-02", 0), ("2026-01-01", 23), ("2026-01-01", 9), ("2026-01-01", 10)]:
        pca_ops.run(**job, mode="summarize", partition={"ds": ds, "hour": hour}, as_of="2026-01-01")
    for file in (tmp_path / "model/summaries").glob("20260101*"):  # Release 1 filed every hour under midnight.
        file.rename(file.with_name(f"20260101T000000.000000Z_{file.name.partition('_')[2]}"))

    def hours(**options):
        result = pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2, **options)
        return [int(name.rpartition("=")[2]) for name in result.window["partitions"]]

    assert hours(as_of="2026-01-01T12:00") == [9, 10]
    assert hours(as_of="2026-01-01", partition={"ds": "2026-01-01"}) == [10, 23]
    pca_ops.run(**job, mode="summarize", partition={"ds": "2026-01-01", "hour": 23})
    assert (hours(), len(list((tmp_path / "model/summaries").iterdir()))) == ([23, 0], 4)


def test_one_hour_is_not_summarized_in_two_spellings(job):
    pca_ops.run(**job, mode="summarize", partition={"ds": "2026-01-01", "hour": "05"})
    with pytest.raises(pca_ops.TargetError, match="as '05'"):
        pca_ops.run(**job, mode="summarize", partition={"ds": "2026-01-01", "hour": 5})
