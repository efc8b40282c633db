"""Delta and Iceberg as sources, against their own libraries' readers."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import DayTransform
from pyiceberg.types import DoubleType, LongType

import pca_ops
from pca_ops import DataError, OptionError
from pca_ops.engines.passes import LocalRows
from tests.support import lakes
from tests.support.lakes import Delta
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores

MAPPED = {"configuration": {"delta.columnMapping.mode": "name"}}


def write_renamable(lake, frame, **options):
    return lake.write("rows", frame, **options, **(MAPPED if isinstance(lake, Delta) else {}))


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def assert_reads_as_its_library(lake, count):
    assert by_id(pca_ops.read(lake.location("rows"))) == by_id(lake.rows("rows"))
    assert lake.rows("rows").num_rows == count


def data_files(folder):
    return [path for path in Path(folder).rglob("*.parquet") if "_delta_log" not in str(path)]


def test_an_older_version_and_the_result_that_names_it(job, lake):
    job["source"] = lake.write("rows", features(100))
    first = pca_ops.run(**job)
    assert first.source_version == first.to_dict()["source_version"] == lake.version("rows")
    lake.append("rows", features(30))
    assert pca_ops.run(**job).rows_read == 130
    job["source"] |= {"version": str(first.source_version)}
    assert (pca_ops.run(**job).rows_read, pca_ops.run(**job).source_version) == (100, first.source_version)
    with pytest.raises(DataError, match=r"has no (version|snapshot, tag or branch) 77"):
        pca_ops.read(job["source"] | {"version": 77})


def test_a_commit_between_the_passes_changes_nothing(job, lake, monkeypatch):
    frame, score = features(120_000), LocalRows.score
    job["source"], pinned = lake.write("rows", frame), lake.version("rows")

    def append_first(*arguments):
        lake.append("rows", features(50))
        return score(*arguments)

    monkeypatch.setattr(LocalRows, "score", append_first)
    result = pca_ops.run(**job, memory="16MB")
    assert (result.rows_written, result.source_version) == (120_000, pinned)
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(frame, 2))


@pytest.mark.parametrize("shape", ["small", "tall", "wide", "lists"])
def test_deleted_rows_are_left_out_however_a_file_is_decoded(job, lake, shape):
    rows, width = {"small": (90, 6), "tall": (60_000, 6), "wide": (900, 250), "lists": (40_000, 8)}[shape]
    frame = features(rows, width)
    gone = [*range(0, rows, 7), *range(rows // 3, rows // 2 + 5)]
    frame.loc[gone, "f_1"] = np.inf
    written = frame
    if shape == "lists":
        lists = frame.filter(like="f_").to_numpy().tolist()
        written = pd.DataFrame({"id": frame["id"], "f_all": [[1.0], *lists[1:]]})
    job["source"] = lake.write("rows", written.assign(half=frame["id"] * 2 // rows), partition_by=["half"])
    lake.delete("rows", gone)
    live = frame.drop(index=gone)
    assert sorted(lake.rows("rows")["id"].to_pylist()) == live["id"].tolist()
    assert pca_ops.run(**job, memory="16MB", threads=2).rows_read == len(live)
    scores = pd.read_parquet(job["target"])
    assert scores["id"].tolist() == live["id"].tolist()
    assert_same_up_to_sign(scores_of(scores), sklearn_scores(live, 2))


def test_deletes_hold_where_a_filter_skips_row_groups(delta):
    small_groups = deltalake.WriterProperties(max_row_group_size=10)
    location = delta.write("rows", features(100), writer_properties=small_groups)
    lakes.delete_by_vector(location["path"], [3, 41, 42, 95], inline=True)
    assert_reads_as_its_library(delta, 96)
    rows = pca_ops.read(location, filters=[("id", "in", [2, 3, 40, 41, 94, 95])])
    assert rows["id"].to_pylist() == [2, 40, 94]


def test_a_damaged_deletion_vector_is_refused(delta, tmp_path):
    location = delta.write("rows", features())
    delta.delete("rows", [1, 2])
    vector = next(tmp_path.rglob("*.bin"))
    vector.write_bytes(vector.read_bytes()[:-5] + b"\7" + vector.read_bytes()[-4:])
    with pytest.raises(DataError, match=r"deletion vector .* is damaged"):
        pca_ops.read(location)


@pytest.mark.parametrize("rows", [200, 60_000])
def test_columns_that_swapped_their_names(job, lake, rows):
    frame = features(rows).assign(other=lambda f: -f["id"], plan=np.resize(["a", "b"], rows), ds="x")
    job["source"] = write_renamable(lake, frame, partition_by=["ds"])
    renames = {"id": "other", "other": "id", "f_0": "unused", "plan": "tier"}
    lake.rename("rows", renames)
    frame = frame.rename(columns=renames)
    assert lake.rows("rows").column_names == list(frame)
    pd.testing.assert_frame_equal(pca_ops.read(job["source"]).to_pandas(), frame)
    assert pca_ops.read(job["source"], "other", [("id", "in", [-3, 5])])["other"].to_pylist() == [3]
    pca_ops.run(**job, memory="16MB")
    scores = pd.read_parquet(job["target"])
    assert scores["id"].tolist() == frame["id"].tolist()
    assert_same_up_to_sign(scores_of(scores), sklearn_scores(frame, 2))
    assert pca_ops.run(**job, categorical=["tier"], mode="fit_transform").n_features == 7


def test_every_type_and_nested_fields(lake):
    rows = pa.table(
        {
            "id": [1, 2, 3],
            "price": [Decimal("0.10"), None, Decimal("2.50")],
            "at": [datetime(2026, 1, 1, 6, tzinfo=UTC), None, datetime(1, 1, 2, tzinfo=UTC)],
            "blob": [b"\0", b"", None],
            "point": [{"x": 1, "y": "a"}, None, {"x": None, "y": "c"}],
            "points": [[{"x": 1.5}, None], None, []],
            "tags": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int64())),
            "day": [date(2026, 1, 1), None, date(2026, 1, 1)],
            "a b": ["x/y=%20 z", None, "é"],
        }
    )
    location = write_renamable(lake, rows, partition_by=["day", "a b"])
    expected = rows.to_pylist()
    if not isinstance(lake, Delta):
        expected[1]["points"] = []  # PyIceberg writes that for a NULL list of structs.
    assert by_id(pca_ops.read(location)) == expected


def test_iceberg_columns_that_were_added_dropped_and_widened(iceberg):
    rows = pa.table({"id": pa.array([1], pa.int32()), "x": [1.5], "point": [{"a": 1, "b": 2}]})
    iceberg.write("rows", rows)
    iceberg.table("rows").manage_snapshots().create_tag(iceberg.version("rows"), "first").commit()
    iceberg.table("rows").update_schema().delete_column("x").update_column("id", LongType()).commit()
    iceberg.table("rows").update_schema().add_column("x", DoubleType()).rename_column("point.a", "c").commit()
    iceberg.append("rows", pa.table({"id": [2**40], "point": [{"c": 3, "b": 4}], "x": [2.5]}))
    assert_reads_as_its_library(iceberg, 2)
    assert by_id(pca_ops.read(iceberg.location("rows")))[0] == {"id": 1, "point": {"c": 1, "b": 2}, "x": None}
    assert pca_ops.read(iceberg.location("rows") | {"version": "first"}, filters=[("id", "==", 1)]) == rows


def test_iceberg_files_without_ids_go_by_the_name_mapping(iceberg, tmp_path):
    iceberg.write("rows", features(0))
    features(20).to_parquet(plain := tmp_path / "plain.parquet", index=False)
    iceberg.table("rows").add_files([str(plain)], check_duplicate_files=False)
    iceberg.rename("rows", {"f_0": "g"})
    assert_reads_as_its_library(iceberg, 20)
    iceberg.table("rows").transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(DataError, match="no name mapping"):
        pca_ops.read(iceberg.location("rows"))


def test_a_column_added_to_a_delta_table_is_null_in_older_files(job, delta):
    job["source"] = delta.write("rows", features(50).drop(columns="f_5"))
    delta.write("rows", features(80)[50:], mode="append", schema_mode="merge")
    assert_reads_as_its_library(delta, 80)
    assert pca_ops.run(**job, missing="drop").rows_dropped == 50


def test_the_order_is_that_of_the_files_and_survives_a_checkpoint(delta):
    location = delta.write("rows", features(40).assign(n=np.arange(40) // 3), partition_by=["n"])
    assert pca_ops.read(location["path"])["id"].to_pylist() == list(range(40))
    delta.append("rows", features(50)[40:].assign(n=20))
    delta.table("rows").create_checkpoint()
    for commit in Path(location["path"]).glob("_delta_log/*0.json"):
        commit.unlink()
    assert pca_ops.read(location["path"])["id"].to_pylist() == list(range(50))
    with pytest.raises(DataError, match="no longer reaches back to version 0"):
        pca_ops.read(location | {"version": 0})


def test_checkpoints_in_parts_and_with_sidecars(delta):
    log = Path(delta.write("rows", features(10))["path"], "_delta_log")
    features_used = dict.fromkeys(["readerFeatures", "writerFeatures"], ("v2Checkpoint",))
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features_used}}
    metadata = next(action for action in lakes.delta_actions(log.parent) if "metaData" in action)
    delta.table("rows").create_checkpoint()
    actions = pq.read_table(classic := log / f"{0:020}.checkpoint.parquet")
    classic.unlink()
    (log / "_last_checkpoint").unlink()
    pq.write_table(actions[:1], log / f"{0:020}.checkpoint.{1:010}.{2:010}.parquet")
    assert pca_ops.read(log.parent).num_rows == 10  # An unfinished one is passed over.
    pq.write_table(actions[1:], log / f"{0:020}.checkpoint.{2:010}.{2:010}.parquet")
    (log / f"{0:020}.json").unlink()
    assert pca_ops.read(log.parent).num_rows == 10

    for part in log.glob("*.parquet"):
        part.unlink()
    (log / "_sidecars").mkdir()
    pq.write_table(actions.select(["add", "remove"]).filter(actions["add"].is_valid()), log / "_sidecars/a.parquet")
    sidecar = {"path": "a.parquet", "sizeInBytes": (log / "_sidecars/a.parquet").stat().st_size, "modificationTime": 1}
    lines = [{"checkpointMetadata": {"version": 0}}, protocol, metadata, {"sidecar": sidecar}]
    (log / f"{0:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json").write_text(
        "\n".join(map(json.dumps, lines))
    )
    assert pca_ops.read(log.parent).num_rows == 10


def test_a_shallow_clone_of_a_delta_table(delta, tmp_path):
    original = delta.write("the rows", features(10))["path"]
    shutil.copytree(f"{original}/_delta_log", tmp_path / "clone/_delta_log")
    commit = tmp_path / f"clone/_delta_log/{0:020}.json"
    commit.write_text(commit.read_text().replace('"path":"', f'"path":"{Path(original).as_uri()}/'))
    assert pca_ops.read(tmp_path / "clone").num_rows == 10


@pytest.mark.parametrize(
    "condition",
    [("ds", ">=", "2026-01-03"), ("id", ">=", 20), ("name", "in", ["n2", "n3"]), ("at", ">", "2026-01-02T12:00Z")],
)
def test_files_that_the_tables_metadata_rules_out_are_not_opened(lake, tmp_path, condition):
    day = np.arange(40) // 10
    times = pa.array([datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=int(number)) for number in day])
    frame = features(40).assign(ds=[f"2026-01-0{n + 1}" for n in day], name=[f"n{n}" for n in day])
    location = lake.write("rows", lakes.as_arrow(frame).append_column("at", times), partition_by=["ds"])
    for path in data_files(tmp_path):
        if path.parent.name < "ds=2026-01-03":
            path.unlink()
    assert pca_ops.read(location | {"filters": [condition]})["id"].to_pylist() == list(range(20, 40))


def test_statistics_that_were_cut_short_rule_out_no_row(lake):
    late, long = datetime(2026, 1, 1, 0, 0, 0, 999, UTC), "x" * 200
    location = lake.write("rows", pa.table({"id": [1], "at": [late], "text": [long], "x": [float("nan")]}))
    for condition in [("at", ">=", late), ("text", "==", long), ("text", ">", long[:100]), ("x", ">", 5)]:
        assert pca_ops.read(location, filters=[condition]).num_rows == 1


def test_a_table_with_hidden_partitions(iceberg, tmp_path):
    rows = pa.table({"id": [1, 2], "at": [datetime(2026, 1, 1, 5), datetime(2026, 1, 2, 5)]})
    location = iceberg.write("rows", rows[:0])
    iceberg.table("rows").update_spec().add_field("at", DayTransform(), "day").commit()
    for index in range(2):
        pq.write_table(rows[index : index + 1], tmp_path / f"{index}.parquet")
        iceberg.table("rows").add_files([f"{tmp_path}/{index}.parquet"], check_duplicate_files=False)
    (tmp_path / "0.parquet").unlink()
    assert pca_ops.read(location, filters=[("at", ">=", "2026-01-02")]) == rows[1:]


@pytest.mark.parametrize("feature", ["variantShredding", "somethingNew"])
def test_a_delta_feature_that_cannot_be_read_is_named(delta, feature):
    location = delta.write("rows", features())
    features_used = dict.fromkeys(["readerFeatures", "writerFeatures"], ("variantType", feature))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features_used}
    lakes.commit_to_delta(location["path"], {"protocol": protocol})
    with pytest.raises(DataError, match=f"Cannot read the Delta table .*{feature}"):
        pca_ops.read(location)


def test_equality_deletes_are_named(iceberg):
    location = iceberg.write("rows", features())
    lakes.delete_by_position(iceberg.table("rows"), [1], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match=r"Cannot read the Iceberg table ml\.rows .*equality deletes"):
        pca_ops.read(location)


@pytest.mark.parametrize(
    ("role", "location", "message"),
    [
        ("source", {"path": "a", "format": "iceberg"}, "should be 'delta'"),
        ("source", {"path": "a", "catalog": {"uri": "b"}}, "'catalog' goes with 'table'"),
        ("source", {"path": ["a", "b"], "format": "delta"}, "one Delta or Iceberg table"),
        ("source", {"url": "sqlite://", "table": "a", "version": 1}, "one Delta or Iceberg table"),
        ("source", {"catalog": "prod", "table": "name"}, "namespace.name"),
        ("source", {"catalog": "{'token': 's3cr3t'", "table": "a.b"}, "PyIceberg's settings"),
        ("source", {"catalog": {"type": "sql"}, "table": "a.b"}, "Cannot open the catalog"),
        ("target", {"path": "a", "version": 0}, "only a 'source' takes a 'version'"),
        ("model", {"path": "a", "format": "delta"}, "plain folder"),
    ],
)
def test_mistakes_in_a_location_are_named(job, role, location, message):
    with pytest.raises(OptionError, match=message) as caught:
        pca_ops.run(**{**job, role: location})
    assert "s3cr3t" not in str(caught.value)


def test_a_mistyped_catalog_is_not_created(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        pca_ops.read({"catalog": {"uri": f"sqlite:///{tmp_path}/typo.db"}, "table": "a.b"})
    assert not list(tmp_path.iterdir())


def test_a_missing_library_names_its_extra(lake, monkeypatch):
    kind = type(lake).__name__.lower()
    location = lake.write("rows", features())
    monkeypatch.setattr(f"pca_ops.connectors.{kind}.connector.find_spec", lambda _: None)
    with pytest.raises(OptionError, match=f"needs the '{kind}' extra"):
        pca_ops.read(location)


def test_a_catalog_from_the_environment_keeps_its_secrets_and_is_not_created(tmp_path, monkeypatch):
    catalogs = {"prod": {"uri": "nosuchdatabase://me:s3cr3t@/lake"}, "typo": {"uri": f"sqlite:///{tmp_path}/typo.db"}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": catalogs})
    with pytest.raises(OptionError, match=r"me:\*\*\*@"):
        pca_ops.read({"catalog": "prod", "table": "a.b"})
    with pytest.raises(DataError, match="does not exist"):
        pca_ops.read({"catalog": "typo", "table": "a.b"})
    assert not list(tmp_path.iterdir())


def test_an_iceberg_tag_of_digits(iceberg):
    location = iceberg.write("rows", features(5))
    iceberg.table("rows").manage_snapshots().create_tag(iceberg.version("rows"), "20260131").commit()
    iceberg.append("rows", features(5))
    assert pca_ops.read(location | {"version": "20260131"}).num_rows == 5


def test_an_iceberg_file_that_is_listed_twice_is_refused(iceberg, tmp_path):
    location = iceberg.write("rows", features(0))
    features(5).to_parquet(plain := tmp_path / "plain.parquet", index=False)
    for _ in range(2):
        iceberg.table("rows").add_files([str(plain)], check_duplicate_files=False)
    with pytest.raises(DataError, match="lists a file twice"):
        pca_ops.read(location)
