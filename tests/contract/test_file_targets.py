"""Parquet targets and model folders: what they refuse, and what they know of the models that wrote them."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, ModelError, OptionError, TargetError
from pca_ops.connectors.files import azure as azure_store
from pca_ops.connectors.files import mount, objects, s3
from pca_ops.connectors.parquet import survey
from pca_ops.control import Control
from tests.support import stores
from tests.support.oracles import features


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def delta_table(folder, frame):
    """Partitioned by ds. Its files also hold the rows of an earlier write."""
    deltalake = pytest.importorskip("deltalake")
    for _ in range(2):
        deltalake.write_deltalake(folder, frame, partition_by=["ds"], mode="overwrite")
    return f"{folder}/ds=a", lambda: deltalake.DeltaTable(folder).to_pyarrow_table().num_rows


def iceberg_table(folder, frame):
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("test", uri=f"sqlite:///{folder}.db", warehouse=f"file://{folder.parent}")
    catalog.create_namespace("space")
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    table = catalog.create_table("space.table", rows.schema, location=f"file://{folder}")
    table.append(rows)
    table.overwrite(rows)
    return f"{folder}/data", lambda: table.scan().to_arrow().num_rows


@pytest.mark.parametrize(("name", "create"), [("Delta", delta_table), ("Iceberg", iceberg_table)])
def test_nothing_is_written_to_or_read_from_a_tables_folder(job, tmp_path, name, create):
    frame = features(50).assign(pc_1=0.0, pc_2=0.0, model_version=1, ds="a")
    data, count = create(table := tmp_path / "table", frame)
    (tmp_path / "link").symlink_to(data)
    before, message = snapshot(table), f"the {name} table .*/table"
    root = [table] if name == "Iceberg" else []  # A Delta table's root names it.
    for target in (*root, data, f"{data}/new.parquet", f"{table}/new/deeper", tmp_path / "link"):
        with pytest.raises(TargetError, match=message):
            pca_ops.run(**{**job, "target": str(target)})
    with pytest.raises(TargetError, match=message):
        pca_ops.run(**{**job, "target": {"path": f"{table}/new", "format": "delta"}})
    with pytest.raises(ModelError, match=message):
        pca_ops.run(**{**job, "model": f"{table}/model"})
    one_file = next(Path(data).glob("*.parquet"))
    for source in (*root, data, one_file, f"{data}/*.parquet", f"{tmp_path}/t*/*/*.parquet", tmp_path / "link"):
        with pytest.raises(DataError, match=message):
            pca_ops.run(**{**job, "source": str(source)})
    assert snapshot(table) == before
    assert count() == 50
    assert not (tmp_path / "model").exists()


def test_a_delta_table_on_an_object_store_is_left_alone(job, bucket, tmp_path):
    delta_table(table := tmp_path / "table", features(50).assign(ds="a"))
    for path, content in snapshot(table).items():
        bucket.fs.pipe_file(f"{bucket.base}/lake/{path.relative_to(tmp_path)}", content)
    before = bucket.fs.find(bucket.base)
    for role, path in [("target", "table/ds=b"), ("model", "table/m"), ("source", "*/ds=a/*.parquet")]:
        with pytest.raises(pca_ops.PCAError, match=r"the Delta table .*/lake/table") as caught:
            pca_ops.run(**{**job, role: bucket.location(f"lake/{path}")})
        assert not caught.value.retryable
    assert bucket.fs.find(bucket.base) == before


def test_a_folder_that_is_only_called_metadata_is_no_table(job, tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/notes.json").write_text("{}")
    assert pca_ops.run(**job).rows_written == 200


def test_a_file_written_without_partition_is_not_replaced_by_one_partition(job, files):
    job["target"] = files.location("scores.parquet")
    pca_ops.run(**job)
    features(10).to_parquet(job["source"])
    with pytest.raises(TargetError, match="partitioned by none, and this run by 'ds'"):
        pca_ops.run(**job, partition={"ds": "2026-01-31"})
    assert len(files.read("scores.parquet")) == 200


def test_a_run_that_is_stopped_after_its_first_part_leaves_azures_old_file(job, azure, monkeypatch):
    bucket, send = azure, azure_store._Upload.send
    job["target"] = bucket.location("scores.parquet")
    pca_ops.run(**job)
    features(20_000).to_parquet(job["source"])
    monkeypatch.setattr(objects, "PART_BYTES", 2**17)
    sent = []

    def stop_once_a_part_is_sent(_):
        if sent:
            raise pca_ops.CancelledError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(azure_store._Upload, "send", lambda *part: sent.append(send(*part)))
        patch.setattr(Control, "check", stop_once_a_part_is_sent)
        with pytest.raises(pca_ops.CancelledError):
            pca_ops.run(**job)
    assert len(sent) == 1
    assert len(bucket.read("scores.parquet")) == 200
    pca_ops.run(**job)
    assert len(bucket.read("scores.parquet")) == 20_000


def test_a_number_is_one_partition_however_it_is_padded(job, local):
    job["target"] = local.location("scores")
    pca_ops.run(**job, partition={"shop": "01"})
    with pytest.raises(TargetError, match="as '01', so its rows would be there twice"):
        pca_ops.run(**job, partition={"shop": 1})
    assert len(pd.read_parquet(job["target"])) == 200


def test_a_glob_under_a_folder_with_brackets(job, files):
    for name, rows in [("run [a]/one", 30), ("run [a]/two", 20), ("run a/one", 7)]:
        files.write(f"in/{name}", features(rows))
    assert pca_ops.run(**{**job, "source": files.location("in/run [a]/*/*.parquet")}).rows_read == 50
    assert pca_ops.run(**{**job, "source": files.location("in/run [ab]/*/*.parquet")}).rows_read == 7
    with pytest.raises(TargetError, match="overlaps"):
        pca_ops.run(**{**job, "source": files.location("in/run [a]/*"), "target": files.location("in/run [a]/out")})


def test_a_folder_refuses_a_model_that_is_unrelated_to_its_other_partitions(job, files):
    job["target"] = files.location("scores")
    pca_ops.run(**job, partition={"ds": "a"})
    shutil.rmtree(job["model"])
    with pytest.raises(TargetError, match="version 1 of another model"):
        pca_ops.run(**job, partition={"ds": "b"})
    assert not os.path.exists(job["model"])
    for ds in "ab":  # With its only partition replaced, the folder is the new model's.
        pca_ops.run(**job, partition={"ds": ds})
    assert len(files.read("scores")) == 400


def test_a_folder_of_many_partitions_reads_few_footers_yet_finds_a_reused_number(job, local, monkeypatch):
    job["target"] = local.location("scores")
    pca_ops.run(**job, partition={"shop": "first"})
    backup = shutil.copytree(job["model"], f"{job['model']}-backup")
    features(seed=1).to_parquet(job["source"])
    assert pca_ops.run(**job, partition={"shop": "second"}, mode="fit_transform").model_version == 2
    for number in range(40):
        pca_ops.run(**job, partition={"shop": f"s{number}"}, model_version=1)

    opened, describe = [], survey._describe
    monkeypatch.setattr(survey, "_describe", lambda file: opened.append(file) or describe(file))
    features(seed=2).to_parquet(job["source"])
    pca_ops.run(**job, partition={"shop": "usual"}, model_version=1)
    assert pca_ops.run(**job, partition={"shop": "refit"}, mode="fit_transform").model_version == 3
    assert len(opened) == 2 * 8

    shutil.rmtree(f"{job['target']}/shop=refit")
    job["model"] = backup
    assert pca_ops.run(**job, mode="fit").model_version == 2
    with pytest.raises(TargetError, match="version 2 of another model"):
        pca_ops.run(**job, partition={"shop": "last"})


def test_a_folder_from_release_1_takes_a_new_day_from_its_own_model_only(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures/format-1"
    shutil.copytree(fixtures / "plain", tmp_path / "model")
    job = {"source": str(fixtures / "rows.parquet"), "target": str(tmp_path / "out"), "model": str(tmp_path / "model")}
    pca_ops.run(**job, mode="transform", partition={"ds": "a"})
    old = tmp_path / "out/ds=a/part-00000.parquet"
    rows = pq.ParquetFile(old).read()
    pq.write_table(rows.replace_schema_metadata({"pca_ops.partition": "ds=a"}), old)  # as release 1 marked its files

    model = pca_ops.load_model(job["model"])
    unrelated = {"model": str(tmp_path / "new"), "features": model.features, "n_components": model.n_components}
    with pytest.raises(TargetError, match="older than this model"):
        pca_ops.run(**job | unrelated, partition={"ds": "b"})
    pca_ops.run(**job, mode="transform", partition={"ds": "b"})
    assert len(pd.read_parquet(job["target"])) == 2 * len(rows)


def test_every_reader_opens_a_folder_while_it_is_locked(job, local, monkeypatch):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    job["target"] = target = local.location("scores")
    pca_ops.run(**job, partition={"ds": "a"})
    replace, seen = os.replace, []

    def read_then_replace(*paths):
        assert os.listdir(f"{target}/.pca-lock")
        in_duckdb = duckdb.sql(f"FROM '{target}/**/*.parquet'").fetchall()
        seen.extend(map(len, [pd.read_parquet(target), polars.read_parquet(target), in_duckdb]))
        replace(*paths)

    monkeypatch.setattr(os, "replace", read_then_replace)
    pca_ops.run(**job, partition={"ds": "b"})
    assert seen == [200] * 3


def test_a_mount_without_hard_links_takes_one_file_and_refuses_the_rest(job, tmp_path):
    with stores.rclone_mount(tmp_path) as folder:
        with pytest.raises(ModelError, match=r"cannot let only one of two runs create a file.* Use a local disk"):
            pca_ops.run(**{**job, "model": f"{folder}/model"})
        with pytest.raises(TargetError, match=r"cannot keep overlapping runs apart.* one \.parquet file"):
            pca_ops.run(**{**job, "target": f"{folder}/scores"}, partition={"ds": "a"})
        assert not os.listdir(folder)
        assert not os.path.exists(job["model"])
        for rows in (200, 30):
            features(rows).to_parquet(job["source"])
            pca_ops.run(**{**job, "target": f"{folder}/scores.parquet"})
        assert os.listdir(tmp_path / "backing") == ["scores.parquet"]
        assert len(pd.read_parquet(tmp_path / "backing/scores.parquet")) == 30


def test_a_mount_that_proves_hard_links_takes_everything(job, local, monkeypatch):
    proofs, prove = [], mount.Mount.promises
    monkeypatch.setattr("pca_ops.connectors.files.kinds.is_fuse", lambda _: True)
    monkeypatch.setattr(mount.Mount, "promises", lambda self: proofs.append(self) or prove(self))
    for ds in "aab":
        pca_ops.run(**{**job, "target": local.location("scores")}, partition={"ds": ds})
    assert proofs
    assert len(local.read("scores")) == 400
    assert not list(Path(local.base).rglob(".*"))


def test_a_server_that_ignores_conditions_takes_one_file_and_refuses_the_rest(job, request, monkeypatch):
    bucket = request.getfixturevalue("s3")
    monkeypatch.setattr(s3, "_headers", lambda _: {})
    with pytest.raises(TargetError, match="cannot keep overlapping runs apart"):
        pca_ops.run(**{**job, "target": bucket.location("scores")})
    with pytest.raises(ModelError, match="cannot let only one of two runs create a file"):
        pca_ops.run(**{**job, "model": bucket.store("model")})
    assert not bucket.fs.find(bucket.base)
    assert pca_ops.run(**{**job, "target": bucket.location("scores.parquet")}).rows_written == 200


def test_any_other_store_is_read_and_not_written(job, tmp_path):
    folder = {"storage_options": {"path": str(tmp_path), "target_protocol": "file"}}
    with pytest.raises(TargetError, match="cannot replace a file in one step"):
        pca_ops.run(**{**job, "target": {"path": "dir://scores.parquet", **folder}})
    assert os.listdir(tmp_path) == ["in.parquet"]
    assert pca_ops.run(**{**job, "source": {"path": "dir://in.parquet", **folder}}).rows_read == 200


def test_memory_takes_a_target_and_a_model(job):
    root = f"memory://{uuid.uuid4().hex}"
    for ds in "aab":
        pca_ops.run(**{**job, "target": f"{root}/scores", "model": f"{root}/model"}, partition={"ds": ds})
    again = {**job, "source": f"{root}/scores", "features": ["pc_*"]}
    assert pca_ops.run(**again).rows_read == 400


@pytest.mark.parametrize(("role", "error"), [("source", DataError), ("target", TargetError), ("model", ModelError)])
def test_a_missing_bucket_is_not_retried(job, bucket, role, error):
    location = bucket.location("x.parquet")
    with pytest.raises(error, match="absent"):
        pca_ops.run(**{**job, role: {**location, "path": location["path"].replace("test-", "absent-")}})


@pytest.mark.parametrize(("role", "error"), [("source", DataError), ("target", TargetError), ("model", ModelError)])
def test_a_wrong_key_is_not_retried(job, azure, role, error):
    wrong = azure.options["connection_string"].replace(stores.AZURE_KEY, "d3Jvbmc=")
    location = {"path": f"{azure.root}/x", "storage_options": {"connection_string": wrong}}
    with pytest.raises(error, match="Authorization"):
        pca_ops.run(**{**job, role: location})


@pytest.mark.parametrize("role", ["source", "target", "model"])
def test_a_wrong_storage_option_is_not_retried(job, request, role):
    location = request.getfixturevalue("s3").location("x")
    location["storage_options"] = {**location["storage_options"], "endpoint": "typo"}
    with pytest.raises(OptionError, match=r"'endpoint'.*storage_options"):
        pca_ops.run(**{**job, role: location})


def test_a_read_only_disk_is_not_retried(job, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "tmpfs", disk], capture_output=True, check=False).returncode:
        pytest.skip("mounting a disk needs root")
    try:
        for role, error in [("target", TargetError), ("model", ModelError)]:
            with pytest.raises(error, match="Read-only file system"):
                pca_ops.run(**{**job, role: f"{disk}/x"})
    finally:
        subprocess.run(["umount", disk], check=True)
    assert not os.path.exists(job["model"])


@pytest.mark.parametrize("rows", [30, 0])
def test_a_partition_that_links_to_another_is_refused(job, tmp_path, rows):
    job |= {"target": str(tmp_path / "scores"), "on_empty": "clear"}
    pca_ops.run(**job, partition={"ds": "b"})
    (tmp_path / "scores/ds=latest").symlink_to("ds=b")
    features()[:rows].to_parquet(job["source"])
    with pytest.raises(TargetError, match="is a link to"):
        pca_ops.run(**job, partition={"ds": "latest"})
    assert len(pca_ops.read(tmp_path / "scores/ds=b")) == 200
