"""Runs on Spark that publish one partition together, and targets that know which model wrote them."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import pca_ops
from pca_ops.connectors import lease
from tests.spark.support import rows_of
from tests.support.oracles import features

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.usefixtures("spark")]


def together(monkeypatch, output, runs):
    """Both runs start to publish in the same instant."""
    barrier, publish = threading.Barrier(len(runs), timeout=60), output._publish
    monkeypatch.setattr(output, "_publish", lambda *arguments: (barrier.wait(), publish(*arguments)))
    with ThreadPoolExecutor(len(runs)) as pool:
        return list(pool.map(lambda options: pca_ops.run(**options), runs))


def test_two_runs_of_4_and_2_splits_leave_all_rows_of_one(job, files, monkeypatch):
    from pca_ops.engines.spark.parquet_output import ParquetOutput

    features(1200).to_parquet(job["source"], row_group_size=100)
    job |= {"target": files.location("out/run [a]/scores"), "partition": {"ds": "a"}}
    pca_ops.run(**job)
    together(monkeypatch, ParquetOutput, [{**job, "engine": {"type": "spark", "splits": n}} for n in (4, 2)])
    assert sorted(files.read("out/run [a]/scores")["id"]) == list(range(1200))
    assert not files.leftovers()


def test_a_run_that_lost_its_lock_changes_no_file(job, s3, monkeypatch):
    from pca_ops.connectors.files.s3 import S3

    job["target"] = s3.location("scores")
    pca_ops.run(**job)
    features(1200).to_parquet(job["source"], row_group_size=100)
    copy = S3.copy

    def lose_the_lock(storage, *paths):
        copy(storage, *paths)
        for name in storage.lock_folder.names():
            (storage.lock_folder / name).remove()

    monkeypatch.setattr(S3, "copy", lose_the_lock)
    with pytest.raises(pca_ops.StorageError, match="lost its lock"):
        pca_ops.run(**job, engine={"type": "spark", "splits": 2})
    assert len(s3.read("scores")) == 200


def test_two_versions_written_to_one_table_together_leave_the_rows_of_one(spark, schema, job, monkeypatch):
    from pca_ops.engines.spark.table_output import TableOutput

    for seed in range(2):
        features(seed=seed).to_parquet(job["source"])
        pca_ops.run(**job, mode="fit")
    job |= {"target": {"table": f"{schema}.scores"}, "engine": "spark"}
    together(monkeypatch, TableOutput, [{**job, "model_version": number} for number in (1, 2)])
    assert rows_of(spark, job["target"])["id"].tolist() == list(range(200))
    assert [row.tableName for row in spark.sql(f"SHOW TABLES IN {schema}").collect()] == ["scores"]


def test_a_tables_lock_is_renewed_and_a_silent_one_taken_over(spark, remote, schema, job, monkeypatch, caplog):
    from pca_ops.engines.spark.table_lock import TableClaims

    job |= {"target": {"table": f"{schema}.scores"}, "engine": {"type": "spark", "remote": remote}}
    beats, heartbeats = set(), TableClaims.heartbeats

    def watch(claims):
        time.sleep(0.3)
        beats.update((found := heartbeats(claims)).values())
        return found

    with monkeypatch.context() as patch:
        patch.setattr(lease, "RENEW_EVERY_SECONDS", 0.2)
        patch.setattr(TableClaims, "heartbeats", watch)
        patch.setattr(TableClaims, "remove", lambda *_: None)  # as if killed
        pca_ops.run(**job)
    assert len(beats) > 1
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 0.5)
    pca_ops.run(**job)
    assert "gone silent" in caplog.text
    assert [row.tableName for row in spark.sql(f"SHOW TABLES IN {schema}").collect()] == ["scores"]


def test_a_table_refuses_a_model_that_is_unrelated_to_its_other_partitions(spark, schema, job):
    job |= {"target": {"table": f'`{schema}`."scores"'}, "engine": "spark"}
    pca_ops.run(**job, partition={"ds": "a"})
    shutil.rmtree(job["model"])
    with pytest.raises(pca_ops.TargetError, match="version 1 of another model"):
        pca_ops.run(**job, partition={"ds": "b"})
    for ds in "ab":  # With its only partition replaced, the table is the new model's.
        pca_ops.run(**job, partition={"ds": ds})
    assert spark.table(f"{schema}.scores").count() == 400


def test_a_target_inside_a_tables_folder_is_refused_on_every_object_store(job, bucket):
    from pca_ops.connectors.connections import Connections
    from pca_ops.control import Control
    from pca_ops.engines.spark.overlap import refuse_table_overlaps
    from pca_ops.spec.job import Job

    scheme, name = bucket.root.split("://")
    hadoops = {"s3": f"s3a://{name}", "gs": f"gs://{name}", "abfs": f"abfss://{name}@account.dfs.core.windows.net"}
    table = SimpleNamespace(exists=lambda: True, details=lambda: {"Location": f"{hadoops[scheme]}/features"})
    job |= {"source": {"table": "features"}, "target": bucket.location("features/scores"), "engine": "spark"}
    with pytest.raises(pca_ops.TargetError, match="overlaps"):
        refuse_table_overlaps(Job.parse(job), {"source": table}, Connections(Control()))
