"""Disks that fill, connections that drop and sources that change: a clear error, and the previous output intact."""

import gc
import json
import os
import re
import resource
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

import pca_ops
from pca_ops import PCAError, StorageError
from pca_ops.engines.passes import LocalRows
from tests.support import servers
from tests.support.backends import Database, Files
from tests.support.oracles import features


@contextmanager
def cut_after(port, budget, direction):
    """A proxy to a local port that drops every connection once this many bytes have gone `up` or `down`."""
    listener, passed = socket.create_server(("127.0.0.1", 0)), {"up": 0, "down": 0}

    def pump(source, destination, way):
        with suppress(OSError):
            while (data := source.recv(16384)) and passed[direction] < budget:
                passed[way] += len(data)
                destination.sendall(data)
        for end in (source, destination):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for route in ((client, server, "up"), (server, client, "down")):
                    threading.Thread(target=pump, args=route, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
    assert passed[direction] >= budget


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from PyMySQL's abandoned cursor
@pytest.mark.parametrize(("role", "direction"), [("source", "down"), ("target", "up")])
@pytest.mark.parametrize("server", ["postgres", "mariadb", "s3", "azure", "gcs"])
def test_a_dropped_connection(job, request, monkeypatch, server, role, direction):
    backend = request.getfixturevalue(server)
    job["target"] = backend.location("scores")
    pca_ops.run(**job)
    job["source"] = backend.write("features", features(30_000))
    port = re.search(r"127\.0\.0\.1:(\d+)", str(job[role]))[1]
    if server == "s3":
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        job[role]["storage_options"] = {**backend.options, "config_kwargs": {"retries": {"max_attempts": 0}}}
    elif server == "azure":
        monkeypatch.setattr("azure.storage.blob.aio.ExponentialRetry.get_backoff_time", lambda *_: 0)
    elif server == "gcs":
        monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)
    with cut_after(int(port), 300_000, direction) as proxy:
        rerouted = json.loads(json.dumps(job[role]).replace(f"127.0.0.1:{port}", f"127.0.0.1:{proxy}"))
        with pytest.raises(StorageError, match=r"(?i)connect|closed|broken pipe|payload|SSL") as caught:
            pca_ops.run(**{**job, role: rerouted})
    assert ("features" if role == "source" else "scores") in str(caught.value)
    assert len(backend.read("scores")) == 200
    del caught
    gc.collect()


def test_a_worker_whose_disk_is_full(job, backend):
    """No file may grow past 200 kB, which stops the output or, for a server's table, the spool."""
    job["target"] = backend.location("scores")
    pca_ops.run(**job)
    features(300_000).to_parquet(job["source"])
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (200_000, 200_000))"
    script = f"{limit}; import pca_ops; pca_ops.run(**{job}, mode='fit_transform', memory='16MB')"
    error = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=False).stderr
    assert "StorageError" in error.splitlines()[-1]
    assert any(cause in error for cause in ("File too large", "disk I/O error"))
    assert len(backend.read("scores")) == 200
    assert not backend.leftovers()


@pytest.fixture
def small_disk():
    with servers.server_folder() as (folder, as_user):
        mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True, check=False).returncode:
            pytest.skip("mounting a small disk needs root")
        (folder / "data").mkdir(mode=0o700)
        subprocess.run(["chown", as_user["user"], folder / "data"], check=True)
        yield folder / "data"
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(params=["local", "sqlite", "postgres", "mariadb"])
def cramped(request):
    """A back end with a few megabytes to spare."""
    if request.param == "mariadb":  # On a full disk the server itself aborts, so its table space is capped instead.
        capped = "--innodb-data-file-path=ibdata1:12M:autoextend:max:16M"
        with servers.mariadb_server(capped, "--innodb-file-per-table=0") as url:
            yield Database.on(url)
        return
    disk = request.getfixturevalue("small_disk")
    if request.param != "postgres":
        yield Files(disk) if request.param == "local" else Database(f"sqlite:///{disk}/small.db")
        return
    database = request.getfixturevalue("postgres")
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
    database.sql("CREATE TABLE scores (id int8, pc_1 float8, pc_2 float8, model_version int8) TABLESPACE small")
    yield database
    database.sql("DROP TABLE scores", "CHECKPOINT")


def test_a_target_whose_disk_is_full(job, cramped):
    job["target"] = cramped.location("scores")
    pca_ops.run(**job)
    features(250_000).to_parquet(job["source"])
    with pytest.raises(StorageError, match=r"No space left|is full"):
        pca_ops.run(**job)
    assert len(cramped.read("scores")) == 200
    assert not cramped.leftovers()


def test_a_truncated_input_file(job, backend):
    job["target"] = backend.location("scores")
    pca_ops.run(**job)
    os.truncate(job["source"], 5000)
    with pytest.raises(PCAError, match=r"in\.parquet is not a whole, valid Parquet file"):
        pca_ops.run(**job)
    assert len(backend.read("scores")) == 200


@pytest.mark.parametrize("rows", [120_000, 5000])
def test_a_source_that_changes_between_passes(job, backend, monkeypatch, rows):
    job["target"] = backend.location("scores")
    pca_ops.run(**job)
    features(120_000).to_parquet(job["source"], row_group_size=30_000)
    score = LocalRows.score

    def replace_the_source_first(*arguments):
        features(rows, seed=1).to_parquet(job["source"])
        return score(*arguments)

    monkeypatch.setattr(LocalRows, "score", replace_the_source_first)
    with pytest.raises(StorageError, match="changed during the run"):
        pca_ops.run(**job, mode="fit_transform", memory="16MB")
    assert len(backend.read("scores")) == 200
