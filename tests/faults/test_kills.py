"""SIGKILL at seeded random moments. `make faults` runs 200 kills on each back end."""

import os
import random
import time
from collections import Counter

import pytest

import pca_ops
from pca_ops.connectors import lease
from tests.support import processes
from tests.support.lakes import Lake
from tests.support.oracles import features

KILLS = int(os.environ.get("PCA_OPS_KILLS", 4))


@pytest.fixture(autouse=True)
def short_wait_for_a_dead_holder(monkeypatch):
    monkeypatch.setattr(lease, "ABANDONED_AFTER_SECONDS", 0.5)


def test_readers_see_old_rows_or_new_and_a_retry_mends_all(job, backend, tmp_path):
    job = {**job, "target": backend.location("scores"), "model": backend.store("model"), "mode": "fit_transform"}
    pca_ops.run(**job, partition={"ds": "other"})

    def attempt(number):
        """Each has rows, and so a model version, of its own."""
        features(3000 + number, seed=number).to_parquet(tmp_path / "day.parquet")
        return {**job, "source": str(tmp_path / "day.parquet"), "partition": {"ds": "day"}}

    def seen():
        rows = backend.read("scores")
        day = rows[rows["ds"] == "day"]
        assert len(rows) - len(day) == 200
        assert sorted(day["id"]) == list(range(len(day)))
        return len(day) - 3000, *day["model_version"].unique()

    for _ in range(2):  # The first also starts the server that processes fork from.
        began = time.monotonic()
        assert processes.finish([processes.start(attempt(0))]) == [0]
        seconds = time.monotonic() - began

    moments, outcomes, number = random.Random(0), Counter(), 0
    while outcomes.total() < KILLS:
        number += 1
        options, old, new = attempt(number), (number - 1, number + 1), (number, number + 2)
        process = processes.start(options, processes.die_after_the_model_is_stored if number == 1 else None)
        process.join(60 if number == 1 else moments.uniform(0, seconds))
        process.kill()
        (code,) = processes.finish([process])
        assert code in (0, -9)
        state = seen()
        assert state in (old, new)
        if code:
            stored = pca_ops.load_model(job["model"]).version == number + 2
            outcomes["after the rows" if state == new else "after the model" if stored else "before the model"] += 1
        pca_ops.run(**options)
        if isinstance(backend, Lake):  # What a killed run wrote there is in no version, and stays until the upkeep.
            backend.vacuum()
        assert seen() == new
        assert not backend.leftovers()
    assert outcomes["after the model"]
    print(f"\n{os.environ['PYTEST_CURRENT_TEST'].partition('[')[2]}: {dict(outcomes)}")


def test_a_retry_removes_the_staged_name_of_a_stored_version(job, local):
    assert processes.finish([processes.start(job, processes.die_as_a_version_is_linked)]) == [-9]
    assert local.leftovers()
    assert not pca_ops.run(**job).fitted
    assert not local.leftovers()


def test_a_retry_takes_over_the_lock_of_a_killed_run(job, files, caplog):
    job["target"] = files.location("scores")
    pca_ops.run(**job)
    features(30).to_parquet(job["source"])
    assert processes.finish([processes.start(job, processes.die_holding_the_lock)]) == [-9]
    assert any(".pca-lock/" in path for path in files.fs.find(files.base))
    assert len(files.read("scores")) == 200
    pca_ops.run(**job)
    assert len(files.read("scores")) == 30
    assert not any("/.pca" in path for path in files.fs.find(files.base))
    waited = "gone silent" in caplog.text
    assert waited == bool(files.options)  # On one machine, the system tells at once that the holder is dead.
