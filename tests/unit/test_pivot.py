"""A long table gives what its dense table gives, in any order of its rows."""

import json
import uuid
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA

import pca_ops
from pca_ops.cli import commands
from tests.support.oracles import assert_same_up_to_sign, scores_of, sklearn_scores
from tests.support.sparse import PIVOT, counts, long_table, widened

LONG = long_table(counts())


@pytest.fixture
def job(job):
    LONG.to_parquet(job["source"])
    return job | {"features": None, "pivot": PIVOT, "n_components": 3}


def run(job, frame=None, **options):
    """The result, and the rows that were written."""
    if frame is not None:
        frame.to_parquet(job["source"])
    return pca_ops.run(**job | options), pd.read_parquet(options.get("target", job["target"]))


@pytest.mark.parametrize("key_type", [int, float])  # NumPy sorts the one, and DuckDB the other.
@pytest.mark.parametrize("order", ["by key", "shuffled", "two ordered halves"])
def test_any_order_gives_the_dense_answer_in_the_order_of_the_keys(job, order, key_type):
    frame = long_table(counts(20_000, 60, per_row=6))
    frame = pd.concat([frame, frame[::3], *[frame[frame["id"] == 77]] * 9000]).sort_values("id", kind="stable")
    if order == "shuffled":
        frame = frame.sample(frac=1, random_state=0)
    elif order == "two ordered halves":
        frame = pd.concat([frame[::2], frame[1::2]])
    frame.astype({"id": key_type}).to_parquet(job["source"], row_group_size=len(frame) // 8 + 1, index=False)
    result, rows = run(job, memory="16MB", threads=4, prepare={"rating": {"transform": "log1p"}})
    dense = np.log1p(widened(frame))
    assert rows["id"].tolist() == dense.index.tolist()
    assert (result.rows_read, result.rows_written, result.unseen_levels) == (20_000, 20_000, {})
    assert pca_ops.load_model(job["model"]).features == dense.columns.tolist()
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(dense.to_numpy(), 3))


def test_without_values_pairs_are_counted(job):
    frame = pd.concat([LONG, LONG[::2]]).astype({"item": str})
    _, rows = run(job, frame, pivot={"columns": "item"})
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(frame, aggfunc="count").to_numpy(), 3))


def test_a_later_batch_needs_no_options_and_may_have_other_columns(job, tmp_path):
    run(job)
    later = long_table(counts(50, seed=1), shuffled=True).query("item > 5")
    later = pd.concat([later, pd.DataFrame({"id": [3, 3, 99], "item": [777, 778, 777], "rating": 4.0})])
    result, rows = run(job, later, pivot=None, keys=None, n_components=None)
    dense = widened(LONG)
    expected = PCA(3).fit(dense).transform(widened(later).reindex(columns=dense.columns, fill_value=0))
    assert_same_up_to_sign(scores_of(rows), expected)
    assert (result.fitted, result.unseen_levels) == (False, {"item": 3})
    model = pca_ops.load_model(job["model"])
    pd.testing.assert_frame_equal(model.transform(later), rows.drop(columns="model_version"))
    assert model.transform(later[:0]).columns.tolist() == ["id", "pc_1", "pc_2", "pc_3"]
    np.testing.assert_allclose(model.to_sklearn().transform(dense), model.transform(dense.to_numpy()), atol=1e-10)
    with pytest.raises(pca_ops.ModelError, match=r"pivot=.*disagrees"):
        run(job, pivot={"columns": "item"})
    with pytest.raises(pca_ops.OptionError, match="takes the place of 'features'"):
        run(job, pivot=None, features="rating")


def test_max_columns_keeps_those_that_the_most_rows_have(job):
    result, rows = run(job, pivot=PIVOT | {"max_columns": 10}, prepare={"*": {"transform": "unit"}})
    dense = widened(LONG)
    dense = dense[sorted(dense.astype(bool).sum().nlargest(10).index, key=lambda name: int(name[5:]))]
    assert pca_ops.load_model(job["model"]).features == dense.columns.tolist()
    unit = dense.div(np.linalg.norm(dense, axis=1), axis=0).fillna(0)
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(unit.to_numpy(), 3))
    assert result.unseen_levels == {}


def test_a_refit_aligns_by_name_and_a_retry_adds_no_version(job):
    _, before = run(job)
    frame = pd.concat([LONG.query("item != 39"), pd.DataFrame({"id": [0], "item": [-1], "rating": 1.0})])
    result, after = run(job, frame, mode="fit_transform")
    assert (result.alignment["features_added"], result.alignment["features_removed"]) == (1, 1)
    assert after.filter(like="pc_").corrwith(before.filter(like="pc_")).min() > 0.99
    assert run(job, frame.sample(frac=1, random_state=1), mode="fit_transform")[0].model_version == 2


KEYS = {
    "text": pa.array(["", "a", "A", "a\0b", "é", None]),
    "categories": pa.array(["z", "y", None, "x"]).dictionary_encode(),
    "floats": pa.array([-1.5, 0.0, 2.5, float("inf"), float("nan"), None], pa.float32()),
    "large integers": pa.array([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
    "nanoseconds": pa.array([1, 2, 3, None], pa.timestamp("ns", "Asia/Tokyo")),
    "dates": pa.array([date(1, 1, 1), date(2026, 1, 1), None]),
    "decimals": pa.array([Decimal("1.10"), Decimal("-3"), Decimal("10")], pa.decimal128(5, 2)),
    "wide decimals": pa.array([Decimal(10**45), Decimal(10**45 + 1), None], pa.decimal256(50, 0)),
    "uuids": pa.array([uuid.UUID(int=number).bytes for number in (5, 2**127, 1)], pa.uuid()),
    "booleans": pa.array([True, None, False]),
    "nothing": pa.nulls(1),
}


@pytest.mark.parametrize("values", KEYS.values(), ids=KEYS)
def test_keys_of_any_type_arrive_unchanged_through_the_sort(job, values):
    frame = long_table(counts(60), shuffled=True)
    first, second = frame["id"].to_numpy() % len(values), frame["id"].to_numpy() // len(values)
    table = pa.table({"k": values.take(first), "j": second, "item": frame["item"], "rating": frame["rating"]})
    pq.write_table(table, job["source"])
    pca_ops.run(**job | {"keys": ["k", "j"]})
    rows = pq.read_table(job["target"])
    assert rows["k"].type == pq.read_schema(job["source"]).field("k").type
    position = {repr(value): index for index, value in enumerate(values)}
    ids = [position[repr(k)] + len(values) * j.as_py() for k, j in zip(rows["k"], rows["j"], strict=True)]
    assert sorted(ids) == list(range(60))
    assert_same_up_to_sign(
        scores_of(rows.drop_columns("k").to_pandas()), sklearn_scores(widened(frame).to_numpy(), 3)[ids]
    )


@pytest.mark.parametrize(
    ("kind", "first", "step"),
    [("int8", -128, 5), ("int64", -(2**63), 1), ("int64", 2**63 - 50, 1), ("int64", -(2**62), 2**57)],
)
def test_a_whole_number_key_of_any_range_arrives_unchanged_through_the_sort(job, kind, first, step):
    frame = long_table(counts(50), shuffled=True)
    _, rows = run(job, frame.assign(id=(frame["id"] * step + first).astype(kind)))
    assert (rows["id"].dtype, rows["id"].tolist()) == (kind, [first + step * row for row in range(50)])
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(frame).to_numpy(), 3))


def test_a_gap_is_refused_dropped_or_filled_before_pairs_add_up(job, tmp_path):
    frame = pd.concat([LONG, LONG[40:41].assign(rating=np.nan)], ignore_index=True)
    with pytest.raises(pca_ops.DataError, match=f"NULL or NaN in 'rating', first in row {len(frame):,} .*'missing': 0"):
        run(job, frame)
    result, rows = run(job, prepare={"rating": {"missing": 0}})
    assert result.values_filled == {"rating": 1}
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(LONG).to_numpy(), 3))
    result, rows = run(job, missing="drop", mode="fit_transform")
    assert result.rows_dropped == 1
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(LONG).drop(LONG["id"][40]).to_numpy(), 3))


def test_a_gap_in_every_row_is_not_taken_for_an_empty_column(job, caplog):
    frame = pd.concat([LONG, LONG.drop_duplicates("id").assign(rating=np.nan)])
    result, rows = run(job, frame, prepare={"rating": {"missing": 0}})
    assert result.values_filled == {"rating": len(rows)}
    assert "No row has a value" not in caplog.text


@pytest.mark.parametrize("dtype", ["Int64", "UInt64"])
def test_large_keys_beside_a_null_stay_apart_in_pandas(dtype):
    keys = pd.array([2**60, 2**60 + 1, 2**60 + 2, None], dtype)
    frame = pd.DataFrame({"id": keys, "item": list("abab"), "rating": [1.0, 2, 3, 4]})
    scores = pca_ops.fit(frame, pivot=PIVOT, keys="id", n_components=1).transform(frame)
    pd.testing.assert_series_equal(scores["id"], frame["id"])


def test_a_row_has_one_weight():
    frame = LONG.assign(w=LONG["id"] % 3).sample(frac=1, random_state=0)
    model = pca_ops.fit(frame, pivot=PIVOT, keys="id", weight="w", n_components=3)
    dense = widened(LONG).to_numpy().repeat(np.arange(300) % 3, axis=0)
    np.testing.assert_allclose(model.explained_variance, PCA(3).fit(dense).explained_variance_)
    with pytest.raises(pca_ops.DataError, match=r"'w' of the data has several values for the keys \{'id': 0"):
        pca_ops.fit(frame.assign(w=frame["item"]), pivot=PIVOT, keys="id", weight="w", n_components=3)


@pytest.mark.parametrize("options", [{}, {"scale": True, "solver": "randomized"}], ids=str)
def test_the_monitor_gives_the_dense_columns(job, tmp_path, options):
    frame = pd.concat([LONG, pd.DataFrame({"id": range(300), "item": 50, "rating": 1e6 + np.arange(300) % 2})])
    result, rows = run(job, frame, monitor={}, **options)
    places = {"target": tmp_path / "dense.parquet", "model": tmp_path / "dense"}
    dense, expected = run(
        job, widened(frame).reset_index(), pivot=None, features="item*", monitor={}, **places, **options
    )
    pd.testing.assert_frame_equal(rows, expected, atol=1e-6)
    assert result.drift["spe_limit"] == pytest.approx(dense.drift["spe_limit"])


def test_the_monitor_blames_a_rare_column_and_stops_a_batch_of_new_ones(job):
    frame = long_table(counts(1000, 300))
    run(job, frame, monitor={})
    rare = frame["item"].value_counts().index[-1]
    _, rows = run(job, pd.concat([frame, pd.DataFrame({"id": [7], "item": rare, "rating": 90.0})]), monitor={})
    assert rows.loc[7, ["is_outlier", "top_feature"]].tolist() == [True, f"item={rare}"]
    with pytest.raises(pca_ops.DriftError, match=r"never saw, in 'item' \(100.0%\)"):
        run(job, frame.assign(item=frame["item"] + 1000), monitor={"on_drift": "fail"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": None}, "'pivot' needs 'keys'"),
        ({"features": "rating"}, "takes the place of 'features'"),
        ({"pivot": {"columns": "itme"}}, "no column 'itme'. Did you mean 'item'"),
        ({"pivot": {"columns": "id"}}, "names 'id', and so does 'keys'"),
        ({"pivot": {"columns": "item", "values": "note"}}, "Not numeric.*'note'"),
        ({"pivot": PIVOT | {"max_columns": 1_000_001}}, "max_columns"),
        ({"prepare": {"item": {"transform": "sqrt"}}}, "under 'rating'"),
        ({"emit": "reconstruction"}, "emit='reconstruction'"),
        ({"window": 3, "partition": {"ds": "1"}}, "'window'"),
        ({"group_by": "note"}, "'group_by'"),
    ],
)
def test_refusals(job, options, message):
    with pytest.raises(pca_ops.PCAError, match=message):
        run(job, LONG.assign(note="a"), **options)


def test_an_empty_table_is_skipped(job):
    LONG[:0].to_parquet(job["source"])
    assert pca_ops.run(**job).skipped


def test_the_command_with_filters_and_a_partition(job):
    pd.concat([LONG.assign(ds="a"), LONG[:99].assign(ds="b")]).to_parquet(job["source"])
    source = json.dumps({"path": str(job["source"]), "filters": [["ds", "==", "a"]]})
    flags = [
        "--source",
        source,
        "--target",
        job["target"],
        "--model",
        job["model"],
        "--keys",
        "id",
        "--n-components",
        3,
    ]
    flags += ["--pivot", "columns=item", "--pivot", "values=rating", "--partition", "ds=a"]
    done = CliRunner().invoke(commands, ["run", *map(str, flags)])
    assert done.exit_code == 0, done.output
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(widened(LONG).to_numpy(), 3))
