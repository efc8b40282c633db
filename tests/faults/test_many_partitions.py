"""A run with many partitions that is killed between two of them, and such runs that overlap."""

import os
import signal
from functools import partial
from itertools import count

import numpy as np
import pytest

import pca_ops
from pca_ops.connectors import lease
from tests.support import processes
from tests.support.oracles import features


@pytest.fixture(params=["local", "s3", "sqlite", "postgres", "mariadb", "duckdb", "snowflake"])
def backend(request):
    return request.getfixturevalue(request.param)


def run_of(job, backend, tmp_path, days, size):
    """Options for a run that gives each of these days `size` rows."""
    source = str(tmp_path / f"{size}.parquet")
    features(size * len(days), seed=size).assign(ds=np.resize(list(days), size * len(days))).to_parquet(source)
    return job | {"source": source, "target": backend.location("scores"), "partition": ["ds"]}


def sizes(backend):
    rows = backend.read("scores")
    assert not rows.duplicated(["ds", "id"]).any()
    return rows.groupby("ds").size().to_dict()


def die_after_the_rows_of(number):
    """Once the target has taken the rows of this many partitions."""
    from pca_ops.data.partitions import PartitionSpool

    batches, taken = PartitionSpool.batches, count(1)

    def then_die(spool, partition):
        yield from batches(spool, partition)
        if next(taken) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    PartitionSpool.batches = then_die


def test_a_kill_leaves_each_partition_whole_and_a_table_as_it_was(job, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 0.5)
    pca_ops.run(**run_of(job, backend, tmp_path, "abcd", 20))
    options = run_of(job, backend, tmp_path, "bcde", 30)
    assert processes.finish([processes.start(options, partial(die_after_the_rows_of, 2))]) == [-9]
    assert sizes(backend) == {"a": 20, "b": 20 if backend.is_database else 30, "c": 20, "d": 20}
    pca_ops.run(**options)
    assert sizes(backend) == {"a": 20, "b": 30, "c": 30, "d": 30, "e": 30}
    assert not backend.leftovers()


def test_of_runs_that_overlap_one_has_all_the_partitions_that_they_share(job, backend, tmp_path):
    runs = [run_of(job, backend, tmp_path, f"abcd{own}", size) for own, size in {"x": 20, "y": 30, "z": 40}.items()]
    assert processes.finish([processes.start(options) for options in runs]) == [0, 0, 0]
    found = sizes(backend)
    assert found["a"] in (20, 30, 40)
    assert found == dict.fromkeys("abcd", found["a"]) | {"x": 20, "y": 30, "z": 40}
    assert not backend.leftovers()
