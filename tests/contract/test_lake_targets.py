"""Delta and Iceberg as targets, read back by their own libraries, by Polars and by DuckDB."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform

import pca_ops
from pca_ops import DataError, StorageError, TargetError
from pca_ops.connectors.delta.table import DeltaTable
from pca_ops.connectors.iceberg.table import IcebergTable
from pca_ops.connectors.lake.target import Draft
from tests.support import lakes
from tests.support.lakes import Delta
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores
from tests.support.servers import free_port

SCORES = pd.DataFrame({"id": [1], "ds": ["old"], "pc_1": [0.0], "pc_2": [0.0], "model_version": [1]})


@pytest.fixture
def lake_job(job, lake):
    return {**job, "target": lake.location("scores")}


def day(job, ds, **options):
    return pca_ops.run(**{**job, "partition": {"ds": ds}, **options})


def counts(lake):
    return lake.read("scores").groupby("ds").size().to_dict()


def with_polars(lake):
    if isinstance(lake, Delta):
        return pl.read_delta(lake.uri("scores"), storage_options=lake.settings or None)
    return pl.scan_iceberg(lake.table("scores"), reader_override="native").collect()


def around_the_first_commit(monkeypatch, lake, step):
    """`step` gets a function that makes the commit."""
    table = DeltaTable if isinstance(lake, Delta) else IcebergTable
    commit = table.commit

    def once(*arguments):
        monkeypatch.setattr(table, "commit", commit)
        return step(lambda: commit(*arguments))

    monkeypatch.setattr(table, "commit", once)


def test_each_run_is_one_commit_that_other_readers_follow(lake_job, lake):
    for ds in ("2026-01-01", "a b/%", "2026-01-01"):
        result = day(lake_job, ds)
    assert (lake.commits("scores"), result.target_version) == (3, lake.version("scores"))
    rows = with_polars(lake)
    assert rows.columns == ["id", "ds", "pc_1", "pc_2", "model_version"]
    assert duckdb.from_arrow(rows.to_arrow()).aggregate("ds, count(*)").order("ds").fetchall() == [
        ("2026-01-01", 200),
        ("a b/%", 200),
    ]
    assert_same_up_to_sign(scores_of(rows.filter(ds="a b/%").to_pandas()), sklearn_scores(features(), 2))


def test_the_statistics_let_other_readers_skip_files(lake_job, lake):
    lake_job["keys"] = ["id", "name", "day"]
    for first in (0, 100):
        frame = features(first + 50)[first:].assign(name=f"n{first}", day=date(2026, 1, 1 + first // 100))
        frame.to_parquet(lake_job["source"])
        day(lake_job, str(first))
    table = lake.table("scores")
    for condition, count in {"id > 49": 1, "id >= 49": 2, "name = 'n0'": 1, "day > '2026-01-01'": 1}.items():
        if isinstance(lake, Delta):
            assert len(table.file_uris(file_pruning_predicate=condition)) == count
        else:
            assert len(list(table.scan(condition).plan_files())) == count


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_from_table_to_table_on_s3(request, job, kind):
    lake = request.getfixturevalue(f"{kind}_on_s3")
    job |= {"source": lake.write("rows", features()), "target": lake.location("scores")}
    for ds in ("one", "x/y z", "one"):
        result = day(job, ds)
    assert counts(lake) == {"one": 200, "x/y z": 200}
    assert pca_ops.read(job["target"], filters=[("ds", "==", "x/y z")]).num_rows == 200
    assert "dummy-" not in json.dumps(result.to_dict())
    assert not lake.leftovers()


def test_an_iceberg_table_in_glue(job, iceberg_on_s3):
    storage = {name: value for name, value in iceberg_on_s3.settings.items() if name != "uri"}
    glue = {name.replace("s3.", "glue."): value for name, value in storage.items()}
    job["target"] = {"catalog": storage | glue | {"type": "glue"}, "table": "in_glue.scores"}
    for ds in ("one", "two", "one"):
        result = day(job, ds)
    assert pca_ops.read(job["target"]).num_rows == 400
    assert "dummy-" not in json.dumps(result.to_dict())


@pytest.mark.parametrize("store", ["azure", "gcs"])
def test_delta_on_other_object_stores(request, job, store, tmp_path):
    bucket = request.getfixturevalue(store)
    job["target"] = bucket.location("scores") | {"format": "delta"}
    for ds in ("one", "two", "one"):
        day(job, ds)
    assert pca_ops.read(bucket.location("scores")).num_rows == 400
    for path in bucket.fs.find(f"{bucket.base}/scores"):
        (copy := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(bucket.fs.cat_file(path))
    assert pl.read_delta(tmp_path / bucket.base / "scores").height == 400


def test_many_partitions_are_one_commit(lake_job, lake):
    day(lake_job, "kept")
    day(lake_job, "d1")
    features(90).assign(ds=[f"d{number % 30}" for number in range(90)]).to_parquet(lake_job["source"])
    for commits in (3, 4):
        pca_ops.run(**lake_job, partition=["ds"])
        assert lake.commits("scores") == commits
        assert counts(lake) == {"kept": 200} | {f"d{number}": 3 for number in range(30)}


@pytest.mark.parametrize(
    "value", [date(2026, 1, 31), datetime(2026, 1, 31, 6), datetime(2026, 1, 31, 6, tzinfo=UTC), 7, True]
)
def test_a_partition_keeps_the_sources_type(lake_job, lake, value):
    features().assign(ds=value).to_parquet(lake_job["source"])
    for spelling in (value, str(value)):
        day(lake_job, spelling)
    assert lake.rows("scores")["ds"].to_pylist() == [value] * 200
    assert pca_ops.read(lake_job["target"])["ds"].to_pylist() == [value] * 200


def test_keys_of_types_that_the_formats_lack_come_back_equal(lake_job, lake):
    keys = {
        "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "tiny": pa.array([-1, 0, None], pa.int8()),
        "at": pa.array([datetime(2026, 1, 1, tzinfo=UTC)] * 3, pa.timestamp("ns", "CET")),
        "price": pa.array([Decimal("1.10"), None, Decimal("2.00")]),
        "point": pa.array([{"x": 1, "y": ["a"]}, None, {"x": 2, "y": []}]),
    }
    rows = pa.table({**features(3).to_dict("list"), **keys})
    pq.write_table(rows, lake_job["source"])
    for _ in range(2):
        pca_ops.run(**{**lake_job, "keys": list(keys)})
    assert lake.rows("scores").select(list(keys)).to_pylist() == rows.select(list(keys)).to_pylist()


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (pa.array([1, 2, 3], pa.timestamp("ns")), DataError, "'key' cannot be written as timestamp"),
        (pa.array([1, 2, 3], pa.duration("s")), TargetError, "has no type for column 'key'"),
    ],
)
def test_a_key_that_would_change_is_refused(lake_job, lake, key, error, message):
    pq.write_table(lakes.as_arrow(features(3)).append_column("key", key), lake_job["source"])
    with pytest.raises(error, match=message):
        pca_ops.run(**{**lake_job, "keys": ["key"]})
    assert not lake.exists("scores")
    assert not lake.leftovers()


def test_a_partition_with_deleted_rows_is_replaced_whole(lake_job, lake):
    day(lake_job, "one")
    day(lake_job, "two")
    lake.delete("scores", [1, 2])
    day(lake_job, "one")
    assert counts(lake) == {"one": 200, "two": 198}
    assert pca_ops.read(lake_job["target"]).num_rows == 398


def test_a_table_whose_columns_were_renamed(lake_job, lake):
    mapped = {"configuration": {"delta.columnMapping.mode": "name"}} if isinstance(lake, Delta) else {}
    lake.write("scores", SCORES.rename(columns={"id": "key"}), partition_by=["ds"], **mapped)
    lake.rename("scores", {"key": "id"})
    for _ in range(2):
        day(lake_job, "new")
    assert counts(lake) == {"old": 1, "new": 200}
    assert lake.read("scores")["id"].sum() == 1 + sum(range(200))


def test_a_column_that_takes_no_null(lake_job, lake):
    rows = lakes.as_arrow(SCORES)
    lake.write("scores", rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), False))), partition_by=["ds"])
    day(lake_job, "one")
    features(3).assign(id=pd.array([1, None, 2])).to_parquet(lake_job["source"])
    with pytest.raises(DataError, match="'id' holds a NULL"):
        day(lake_job, "one")
    assert counts(lake) == {"old": 1, "one": 200}


def test_another_model_is_refused_also_after_a_compaction(lake_job, lake, tmp_path):
    day(lake_job, "one")
    for _ in range(2):
        with pytest.raises(TargetError, match="of another model"):
            day(lake_job, "two", model=str(tmp_path / "other"))
        if isinstance(lake, Delta):
            lake.table("scores").optimize.z_order(["id"])
        else:
            lake.table("scores").overwrite(lake.rows("scores"))
    day(lake_job, "two", mode="fit_transform")
    assert counts(lake) == {"one": 200, "two": 200}


@pytest.mark.parametrize("theirs", ["one", "two"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_commit_that_loses_a_race_is_repeated(lake_job, lake, monkeypatch, theirs, exists):
    if exists:
        day(lake_job, "zero")

    def after_another_run(commit):
        features(30).to_parquet(source := f"{lake_job['source']}.other")
        day(lake_job, theirs, source=source)
        return commit()

    around_the_first_commit(monkeypatch, lake, after_another_run)
    day(lake_job, "one")
    assert counts(lake) == {theirs: 30, "one": 200} | ({"zero": 200} if exists else {})
    assert not lake.leftovers()


def test_the_loser_of_a_race_checks_the_table_again(lake_job, lake, monkeypatch, tmp_path):
    lake.write("scores", lakes.as_arrow(SCORES)[:0], partition_by=["ds"])

    def after_another_model(commit):
        day(lake_job, "two", model=str(tmp_path / "other"))
        return commit()

    around_the_first_commit(monkeypatch, lake, after_another_model)
    with pytest.raises(TargetError, match="of another model"):
        day(lake_job, "one")
    assert counts(lake) == {"two": 200}
    assert not lake.leftovers()


def test_a_commit_whose_answer_is_lost_keeps_its_files(lake_job, lake, monkeypatch):
    def no_answer(commit):
        commit()
        raise ConnectionError("reset")

    around_the_first_commit(monkeypatch, lake, no_answer)
    with pytest.raises(StorageError):
        day(lake_job, "one")
    around_the_first_commit(monkeypatch, lake, lambda commit: commit() and None)  # A client's own retry is refused.
    day(lake_job, "two")
    assert (counts(lake), lake.commits("scores")) == ({"one": 200, "two": 200}, 2)


def test_a_delta_table_gets_checkpoints_and_needs_no_format_once_it_exists(job, delta):
    delta.write("scores", SCORES, partition_by=["ds"], configuration={"delta.checkpointInterval": "2"})
    for ds in ("a", "b", "c"):
        day(job, ds, target=delta.uri("scores"))
    log = Path(delta.uri("scores"), "_delta_log")
    assert json.loads((log / "_last_checkpoint").read_text())["version"] == 2
    for version in range(2):
        (log / f"{version:020}.json").unlink()
    assert counts(delta) == {"old": 1, "a": 200, "b": 200, "c": 200}
    assert delta.table("scores").metadata().configuration["delta.checkpointInterval"] == "2"


@pytest.mark.parametrize(
    ("feature", "properties"),
    [("appendOnly", {"delta.appendOnly": "true"}), ("checkConstraints", {"delta.constraints.small": "id < 5"})],
)
def test_a_rule_of_a_delta_table_is_not_broken(job, delta, feature, properties):
    job["target"] = delta.write("scores", SCORES, partition_by=["ds"])
    lakes.change_delta_metadata(delta.uri("scores"), lambda metadata: metadata["configuration"].update(properties))
    with pytest.raises(TargetError, match=f"uses '{feature}'"):
        day(job, "one")
    assert delta.version("scores") == 1


def test_a_folder_of_plain_parquet_does_not_become_a_table(job, tmp_path):
    day(job, "one", target=str(tmp_path / "plain"))
    with pytest.raises(TargetError, match="is no Delta table and holds 'ds=one/"):
        day(job, "two", target={"path": str(tmp_path / "plain"), "format": "delta"})


def test_iceberg_partitions_that_are_not_whole_files_are_refused(job, iceberg):
    job["target"] = iceberg.write("scores", SCORES)
    iceberg.table("scores").update_spec().add_identity("ds").commit()
    with pytest.raises(TargetError, match="from before it was partitioned by 'ds'"):
        day(job, "old")
    iceberg.table("scores").update_spec().add_field("id", BucketTransform(4), "bucket").commit()
    with pytest.raises(TargetError, match=r"partitioned by bucket\[4\]\(id\)"):
        day(job, "old")


def test_an_iceberg_table_is_not_created_inside_the_source(job, tmp_path):
    (source := tmp_path / "lake").mkdir()
    features().to_parquet(source / "rows.parquet")
    catalog = {"uri": f"sqlite:///{tmp_path}/new.db", "warehouse": source.as_uri()}
    job["target"] = {"catalog": catalog, "table": "new.scores"}
    with pytest.raises(TargetError, match="overlaps the source"):
        pca_ops.run(**{**job, "source": str(source)})
    assert pca_ops.read(pca_ops.run(**job).target).num_rows == 200


def test_a_catalog_that_is_down_is_retried_and_its_secrets_are_kept_back(job):
    uri = f"postgresql+psycopg://me:s3cr3t@127.0.0.1:{free_port()}/s3cr3t-too"
    with pytest.raises(StorageError, match="Cannot open the catalog") as caught:
        pca_ops.run(**{**job, "target": {"catalog": {"uri": uri}, "table": "a.b"}})
    assert "s3cr3t" not in str(caught.value)


def test_files_stay_where_a_commit_seemed_refused_and_the_table_cannot_be_asked(lake_job, lake, monkeypatch):
    def unreachable(_):
        raise StorageError("down")

    def refused_on_its_second_try(commit):
        commit()
        monkeypatch.setattr(DeltaTable if isinstance(lake, Delta) else IcebergTable, "head", unreachable)

    around_the_first_commit(monkeypatch, lake, refused_on_its_second_try)
    with pytest.raises(StorageError, match="down"):
        day(lake_job, "one")
    assert counts(lake) == {"one": 200}


def test_manifests_stay_where_a_catalogs_client_sent_the_commit_twice(job, iceberg, monkeypatch):
    job["target"], commit = iceberg.location("scores"), SqlCatalog.commit_table
    day(job, "one")
    monkeypatch.setattr(SqlCatalog, "commit_table", lambda *arguments: commit(*arguments) and commit(*arguments))
    result = day(job, "two")
    assert (counts(iceberg), iceberg.commits("scores")) == ({"one": 200, "two": 200}, 2)
    assert result.target_version == iceberg.version("scores")


def before_the_publish(monkeypatch, step):
    publish = Draft.publish

    def late(*arguments):
        step()
        publish(*arguments)

    monkeypatch.setattr(Draft, "publish", late)


def test_files_that_a_vacuum_took_are_not_committed(lake_job, lake, monkeypatch):
    day(lake_job, "one")
    before_the_publish(monkeypatch, lake.vacuum)
    with pytest.raises(StorageError, match="new files are gone"):
        day(lake_job, "one")
    assert (counts(lake), lake.commits("scores")) == ({"one": 200}, 1)


def test_a_table_that_is_dropped_during_the_run(lake_job, lake, monkeypatch):
    day(lake_job, "one")
    if isinstance(lake, Delta):
        before_the_publish(monkeypatch, lambda: shutil.rmtree(lake.uri("scores/_delta_log")))
    else:
        before_the_publish(monkeypatch, lambda: lake.catalog.drop_table("ml.scores"))
    with pytest.raises(StorageError, match="has just dropped"):
        day(lake_job, "two")
    assert not lake.exists("scores")


def test_a_uuid_and_dates_beyond_pythons(lake_job, lake):
    keys = {
        "uuid": pa.array([bytes(16), None, bytes(range(16))], pa.uuid()),
        "until": pa.array([2**31 - 1, 0, None], pa.date32()),
    }
    pq.write_table(pa.table({**features(3).to_dict("list"), **keys}), lake_job["source"])
    for _ in range(2):
        pca_ops.run(**{**lake_job, "keys": list(keys)})
    if isinstance(lake, Delta):
        keys["uuid"] = keys["uuid"].storage.cast(pa.binary())
    for rows in (lake.rows("scores"), pca_ops.read(lake_job["target"])):
        assert rows.select(list(keys)).equals(pa.table(keys))


@pytest.mark.parametrize("kind", ["pandas.period", "not.loaded"])
def test_a_key_whose_numbers_mean_nothing_alone_is_refused(lake_job, lake, kind):
    rows = lakes.as_arrow(features(3).assign(key=pd.period_range("2026-01", periods=3, freq="M")))
    if kind == "not.loaded":
        key = pa.field("key", pa.int64(), metadata={"ARROW:extension:name": kind})
        rows = lakes.as_arrow(features(3)).append_column(key, [[1, 2, 3]])
    pq.write_table(rows, lake_job["source"])
    with pytest.raises(TargetError, match=f"'key' is a {kind}"):
        pca_ops.run(**{**lake_job, "keys": ["key"]})
    assert not lake.exists("scores")


def test_the_width_of_vectors_is_found_behind_deleted_rows(lake_job, lake):
    rows = pa.table({"id": [1, 2, 3], "ds": ["a", "b", "c"], "pc": [[0.5] * 3] * 3, "model_version": [1] * 3})
    lake.write("scores", rows[:1], partition_by=["ds"])
    for index in (1, 2):
        lake.append("scores", rows[index : index + 1])
    lake.delete("scores", [1, 3])
    with pytest.raises(TargetError, match="have width 3, not 2"):
        day(lake_job, "new", emit="vector")


def test_a_second_spelling_among_many_partitions_is_refused(lake_job, lake):
    day(lake_job, "2026-01-02T00:00:00")
    features(4).assign(ds=["2026-01-01", "2026-01-02"] * 2).to_parquet(lake_job["source"])
    with pytest.raises(TargetError, match="would be there twice"):
        pca_ops.run(**lake_job, partition=["ds"])


@pytest.mark.parametrize("mode", ["name", "id"])
def test_files_of_a_delta_table_with_column_mapping_carry_its_ids(job, delta, mode):
    job["target"] = delta.write("scores", SCORES, partition_by=["ds"], configuration={"delta.columnMapping.mode": mode})
    day(job, "one")
    columns = [field.metadata for field in delta.table("scores").schema().fields if field.name != "ds"]
    stored = pq.read_schema(next(Path(delta.uri("scores")).rglob("*.v1_*")))
    assert {field.name: int(field.metadata[b"PARQUET:field_id"]) for field in stored} == {
        column["delta.columnMapping.physicalName"]: int(column["delta.columnMapping.id"]) for column in columns
    }


def test_a_rule_of_a_delta_column_is_told_from_a_comment(job, delta):
    job["target"] = delta.write("scores", SCORES, partition_by=["ds"])

    def annotate(entries):
        lakes.change_delta_metadata(delta.uri("scores"), lambda table: table["fields"][0]["metadata"].update(entries))

    annotate({"comment": "delta.invariants are to come"})
    assert day(job, "one").rows_written == 200
    annotate({"delta.invariants": json.dumps({"expression": {"expression": "id < 5"}})})
    with pytest.raises(TargetError, match="uses 'invariants'"):
        day(job, "one")


@pytest.mark.parametrize("format_version", ["1", "2"])
def test_an_iceberg_table_that_was_once_partitioned_by_more(job, iceberg, format_version):
    rows = lakes.as_arrow(pd.concat([SCORES, SCORES.assign(ds="one")]))
    table = iceberg.catalog.create_table("ml.scores", rows.schema, properties={"format-version": format_version})
    table.update_spec().add_identity("id").add_identity("ds").commit()
    table.append(rows)
    table.update_spec().remove_field("id").commit()
    for _ in range(2):
        day(job, "one", target=iceberg.location("scores"))
    assert counts(iceberg) == {"old": 1, "one": 200}
