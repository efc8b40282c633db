"""`partition=["ds"]`, against one run for each partition."""

import json
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA

import pca_ops
from pca_ops import DataError, DriftError, OptionError, TargetError
from pca_ops.cli import commands
from pca_ops.data import partitions
from tests.support.oracles import features, scores_of

DAYS = [f"2026-01-{number:02}" for number in range(1, 7)]


@pytest.fixture
def job(job, tmp_path):
    return job | {"target": str(tmp_path / "scores"), "partition": ["ds"]}


def history(job, days, rows=240, seed=0, **columns):
    """Writes the job's source, with the days' rows shuffled."""
    frame = features(rows, seed=seed).assign(ds=np.resize(days, rows), **columns)
    frame.to_parquet(job["source"], row_group_size=50)
    return frame


def in_order(rows):
    return rows.astype({"ds": str}).sort_values(["ds", "id"], ignore_index=True)


@pytest.mark.parametrize("place", ["local", "sqlite", "postgres", "mariadb"])
def test_exactly_the_sources_partitions_are_replaced(request, job, place):
    backend = request.getfixturevalue(place)
    job["target"] = backend.location("scores")
    old = history(job, DAYS[:4])
    pca_ops.run(**job)
    new = history(job, DAYS[2:], rows=100, seed=1)
    result = pca_ops.run(**job)
    assert result.partitions == {"count": 4, "first": "ds=2026-01-03", "last": "ds=2026-01-06"}
    assert (result.rows_written, result.partition) == (100, None)

    # A daily run takes over one of them, and one without a partition would erase them.
    day = history(job, DAYS[3:4], rows=7, seed=2)
    pca_ops.run(**job | {"partition": {"ds": DAYS[3]}})
    with pytest.raises(TargetError, match="is partitioned by 'ds'"):
        pca_ops.run(**job | {"partition": None})

    found = in_order(backend.read("scores"))
    expected = in_order(pd.concat([old[old.ds < DAYS[2]], new[new.ds != DAYS[3]], day]))
    assert found[["ds", "id"]].equals(expected[["ds", "id"]])
    scores = pca_ops.load_model(job["model"]).transform(expected.filter(like="f_"))
    np.testing.assert_allclose(scores_of(found), scores, atol=1e-9)
    assert not backend.leftovers()


def test_a_delta_table_takes_them_in_one_commit(job):
    from deltalake import DeltaTable

    table, job["target"] = job["target"], {"path": job["target"], "format": "delta"}
    history(job, DAYS[:4])
    pca_ops.run(**job)
    before = DeltaTable(table).version()
    history(job, DAYS[2:], rows=100, seed=1)
    assert pca_ops.run(**job).target_version == before + 1
    assert DeltaTable(table).to_pandas().groupby("ds").size().tolist() == [60, 60, 25, 25, 25, 25]


@pytest.mark.parametrize("place", ["local", "sqlite", "postgres"])
def test_columns_of_each_type_are_written_as_a_run_of_one_partition_writes_them(request, job, place):
    backend = request.getfixturevalue(place)
    values = {
        "day": [date(2026, 1, 1), date(2026, 1, 2)],
        "at": [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (0, 6)],
        "shard": [-1, 10],
        "flag": [True, False],
        "land": ["a/b=c'", "é %41"],
    }
    columns = {name: pa.array(pair * 10) for name, pair in values.items()}
    columns["land"] = columns["land"].dictionary_encode()
    pq.write_table(pa.table({**features(20), **columns}), job["source"])
    pca_ops.run(**job | {"target": backend.location("many"), "partition": list(values)})
    for index in (0, 1):
        partition = {name: pair[index] for name, pair in values.items()}
        source = {"path": job["source"], "filters": [["shard", "=", partition["shard"]]]}
        pca_ops.run(**job | {"source": source, "target": backend.location("single"), "partition": partition})
    many, single = (backend.read(name).sort_values("id", ignore_index=True) for name in ("many", "single"))
    pd.testing.assert_frame_equal(many, single)


@pytest.mark.parametrize("place", ["local", "postgres"])
def test_the_hour_that_comes_twice_in_autumn_is_two_partitions(request, job, place):
    backend = request.getfixturevalue(place)
    hours = pd.date_range("2026-10-25 00:00Z", periods=2, freq="h").tz_convert("Europe/Berlin")
    (frame := features(20).assign(ds=hours.repeat(10))).to_parquet(job["source"])
    assert pca_ops.run(**job | {"target": backend.location("scores")}).partitions["count"] == 2
    found = backend.read("scores").sort_values("id")
    assert pd.to_datetime(found["ds"], utc=True).tolist() == frame["ds"].dt.tz_convert("UTC").tolist()


@pytest.mark.parametrize("place", ["local", "sqlite", "postgres"])
def test_a_rare_second_spelling_doubles_no_rows(request, job, place):
    backend = request.getfixturevalue(place)
    job["target"] = backend.location("scores")
    history(job, ["2026-01-31T01:00:00+01:00", "2026-02-01 06:00:00.000", "TRUE", "20260101001", "20260101101"])
    pca_ops.run(**job)
    for again in ("2026-01-31", "2026-02-01T06:00", "true"):
        history(job, [again])
        with pytest.raises(TargetError, match="would be there twice"):
            pca_ops.run(**job | {"partition": {"ds": again}})
    history(job, [DAYS[0], "2026-01-31"])
    with pytest.raises(TargetError, match="would be there twice"):
        pca_ops.run(**job)
    assert len(backend.read("scores")) == 240


def test_rows_keep_their_order_across_the_spools_pieces(job, sqlite, monkeypatch, local):
    monkeypatch.setattr(partitions, "_SORTED_BYTES", 1)
    frame = features(30_000).assign(ds=np.resize(DAYS, 30_000), g=np.resize(["a", "b", "c", "d", "e"], 30_000))
    pca_ops.run(**job | {"source": sqlite.write("rows", frame), "memory": "16MB", "group_by": "g", "emit": "vector"})
    assert local.read("scores")["id"].tolist() == in_order(frame)["id"].tolist()


@pytest.mark.parametrize("place", ["local", "sqlite"])
def test_each_partition_gets_its_summary(request, job, place):
    frame = history(job, DAYS[:5], plan=np.resize(["free", "gold", "team"], 240))
    job |= {"source": request.getfixturevalue(place).write("rows", frame), "categorical": ["plan"]}
    result = pca_ops.run(**job, window=3, mode="fit_transform", monitor=True)
    assert result.window["partitions"] == [f"ds={day}" for day in DAYS[2:5]]
    assert result.rows_written == 240

    for last in (1, 4):
        fit = {"model": job["model"], "features": ["f_*"], "n_components": 2, "partition": {"ds": DAYS[last]}}
        rows = frame[frame.ds.isin(DAYS[last - 1 : last + 1])].filter(like="f_")
        found = pca_ops.run(**fit, mode="fit", window=2)
        np.testing.assert_allclose(found.explained_variance, PCA(2).fit(rows).explained_variance_, rtol=1e-9)


def test_summaries_of_rows_too_wide_to_decode_at_once(job):
    values = np.random.default_rng(0).normal(size=(600, 250))
    pd.DataFrame(values).add_prefix("f_").assign(id=range(600), ds=np.resize(DAYS[:2], 600)).to_parquet(job["source"])
    found = pca_ops.run(**job, window=1, memory="16MB")
    np.testing.assert_allclose(
        found.explained_variance, PCA(2, svd_solver="full").fit(values[1::2]).explained_variance_
    )


def test_a_backfill_does_not_put_its_window_in_force_and_a_retry_stores_nothing_new(job):
    job |= {"window": 2, "mode": "fit_transform"}
    history(job, DAYS[4:])
    newest = pca_ops.run(**job).model_version
    history(job, DAYS[:3], seed=1)
    first, retry = pca_ops.run(**job), pca_ops.run(**job)
    assert first.window["partitions"] == [f"ds={day}" for day in DAYS[1:3]]
    assert first.model_version == retry.model_version != newest
    assert pca_ops.load_model(job["model"]).version == newest


def test_the_gate_stops_every_partition_and_summary(job, local, tmp_path):
    job |= {"window": 2, "monitor": {"on_drift": "fail"}}
    history(job, DAYS[:2])
    pca_ops.run(**job)
    before = local.read("scores")
    history(job, DAYS[1:4], f_0=1e4)
    with pytest.raises(DriftError):
        pca_ops.run(**job)
    assert local.read("scores").equals(before)
    assert len(list((tmp_path / "model/summaries").iterdir())) == 2


@pytest.mark.parametrize("place", ["local", "sqlite"])
@pytest.mark.parametrize(
    ("days", "options", "error", "message"),
    [
        ([DAYS[0], None], {}, DataError, "'ds' is NULL in some rows"),
        ([DAYS[0], " "], {}, DataError, "cannot be given a partition"),
        (np.array([100, 900], "datetime64[ns]"), {}, DataError, "too fine to name a partition"),
        ([0.5, 1.5], {}, DataError, "'ds' is double"),
        ([DAYS[0], DAYS[3], "20260104"], {}, DataError, "both '2026-01-04' and '20260104'"),
        ([DAYS[0], "20260102"], {}, TargetError, "already in .* as '2026-01-02'"),
        (DAYS[:2], {"partition": ["dss"]}, DataError, "Option 'partition'.*Did you mean 'ds'"),
        (DAYS[:2], {"partition": ["id"], "keys": []}, TargetError, "is partitioned by 'ds'"),
        (DAYS[:2], {"mode": "fit_transform", "n_components": 3}, TargetError, "shape"),
    ],
)
def test_a_refusal_changes_no_partition(request, job, place, days, options, error, message):
    backend = request.getfixturevalue(place)
    job["target"] = backend.location("scores")
    history(job, DAYS[:2])
    pca_ops.run(**job)
    before = backend.read("scores")
    history(job, days, seed=1)
    with pytest.raises(error, match=message):
        pca_ops.run(**job | options)
    assert backend.read("scores").equals(before)
    assert pca_ops.load_model(job["model"], "latest").version == 1


@pytest.mark.parametrize("window", [None, 2])
def test_a_partition_whose_rows_are_all_dropped_is_not_passed_over(job, local, window):
    history(job, DAYS[:3], f_0=np.resize([1.0, np.nan, 2.0], 240))
    with pytest.raises(DataError, match=r"ds=2026-01-02.*drop"):
        pca_ops.run(**job, missing="drop", window=window)
    assert not local.exists("scores")


def test_two_values_that_a_column_holds_as_one_do_not_replace_each_other(job, postgres):
    postgres.sql("CREATE TABLE scores (id bigint, ds numeric, pc_1 float8, pc_2 float8, model_version bigint)")
    history(job, ["1.5", "1.50"])
    with pytest.raises(TargetError, match="cannot tell the partition"):
        pca_ops.run(**job | {"target": postgres.location("scores")})
    assert postgres.read("scores").empty


def test_a_foreign_file_in_any_partition_stops_them_all(job, local, tmp_path):
    history(job, DAYS[:2])
    pca_ops.run(**job)
    features().to_parquet(tmp_path / "scores/ds=2026-01-02/theirs.parquet")
    before = (first := tmp_path / "scores/ds=2026-01-01/part-00000.parquet").read_bytes()
    history(job, DAYS[:2], seed=1)
    with pytest.raises(TargetError, match="not this stage's output"):
        pca_ops.run(**job)
    assert first.read_bytes() == before


def test_too_many_partitions_are_refused(job, local):
    history(job, range(10_001), rows=10_001)
    with pytest.raises(DataError, match="more than 10,000 partitions"):
        pca_ops.run(**job)
    assert not local.exists("model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "spark"}, "'partition' lists columns with no values, which needs engine='local'"),
        ({"target": "scores.parquet"}, "holds one partition"),
        ({"on_empty": "clear"}, "no partition to clear"),
        ({"partition": ["ds", "ds"]}, "names each column once"),
    ],
)
def test_options_that_cannot_go_with_it(job, options, message):
    with pytest.raises(OptionError, match=message):
        pca_ops.run(**job | options)


@pytest.mark.parametrize("flags", [[], ["--partition", "ds"], ["--partition", '["ds"]']])
def test_job_files_and_flags(job, local, tmp_path, flags):
    history(job, DAYS)
    lines = [f"{name}: {json.dumps(job[name])}" for name in ("target", "model", "features", "n_components")]
    lines += [f"source: {{path: [{job['source']}], filters: [[ds, '>', 2026-01-04], [id, '<', 12]]}}"]
    lines += ["partition: {ds: x}" if flags else "partition: [ds]"]
    (tmp_path / "job.yaml").write_text("\n".join(lines))
    ended = CliRunner().invoke(commands, ["run", str(tmp_path / "job.yaml"), *flags])
    assert "2 partitions, from ds=2026-01-05 to ds=2026-01-06" in ended.output
    assert local.read("scores")["ds"].tolist() == [DAYS[4]] * 2 + [DAYS[5]] * 2


def test_a_filtered_long_table_has_a_row_for_each_key_in_each_partition(job, local):
    random = np.random.default_rng(0)
    long = pd.DataFrame({"id": random.integers(9, size=300), "item": random.choice(list("abcdx"), 300)})
    long.assign(ds=np.resize(DAYS[:2], 300)).to_parquet(job["source"])
    source = {"path": job["source"], "filters": [["item", "!=", "x"]]}
    pca_ops.run(**job | {"source": source, "features": None, "pivot": {"columns": "item"}})
    counts = pd.crosstab([np.resize(DAYS[:2], 300), long["id"]], long["item"]).drop(columns="x")
    expected = PCA(2).fit_transform(counts)
    np.testing.assert_allclose(np.abs(scores_of(in_order(local.read("scores")))), np.abs(expected), atol=1e-8)
