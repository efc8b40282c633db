"""Delta and Iceberg on Spark, whose executors have neither library."""

import os

import numpy as np
import pytest

import pca_ops
from tests.spark.support import SPARK, after_each_task, assert_same_as_local, assert_same_rows, options_in
from tests.support.oracles import features

pytestmark = pytest.mark.usefixtures("spark")


def test_executors_read_a_snapshot_without_its_deleted_rows(lake, tmp_path):
    source = lake.write("rows", features(300).assign(part=np.arange(300) // 50), partition_by=["part"])
    lake.delete("rows", [*range(0, 300, 7), *range(100, 150)])
    result = assert_same_as_local(tmp_path, source=source | {"filters": [("part", ">", 0)]})
    assert (result.rows_read, result.source_version) == (172, lake.version("rows"))


def test_one_commit_whatever_tasks_ran_twice(lake, tmp_path, monkeypatch):
    source = lake.write("rows", features(300).assign(part=np.arange(300) // 50), partition_by=["part"])
    job = options_in(tmp_path, "job", source=source, target=lake.location("scores"), partition={"ds": "one"})
    pca_ops.run(**job)
    expected = pca_ops.read(job["target"]).to_pandas()

    def die_once(stage, task):
        if task.partitionId() == 1 and not task.attemptNumber():
            os._exit(1)

    after_each_task(monkeypatch, die_once)
    result = pca_ops.run(**job, engine=SPARK)
    assert (lake.commits("scores"), result.target_version) == (2, lake.version("scores"))
    assert_same_rows(pca_ops.read(job["target"]).to_pandas(), expected)
    assert len(lake.read("scores")) == 300
    assert not lake.leftovers()


def test_from_delta_to_iceberg_on_s3(delta_on_s3, iceberg_on_s3, tmp_path):
    places = {"source": delta_on_s3.write("rows", features()), "target": iceberg_on_s3.location("scores")}
    pca_ops.run(**options_in(tmp_path, "job", **places, engine=SPARK))
    assert sorted(iceberg_on_s3.read("scores")["id"]) == list(range(200))
