"""A cluster of separate processes. `make spark-faults` runs this."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.spark.support import after_each_task, assert_same_as_local, hidden_in, write_skewed
from tests.support.oracles import assert_promise, features
from tests.support.servers import wait_until

pytestmark = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.skipif(os.environ.get("PCA_OPS_SLOW") != "1", reason="slow: run `make spark-faults`"),
]


@pytest.mark.usefixtures("spark_environment")
def test_an_executor_killed_in_each_pass_changes_nothing(tmp_path, monkeypatch):
    import psutil
    import pyspark

    # A worker writes below Spark's home, which therefore must not be the installed package.
    (home := tmp_path / "home").mkdir()
    for entry in Path(pyspark.__file__).parent.iterdir():
        (home / entry.name).symlink_to(entry)
    monkeypatch.setenv("SPARK_HOME", str(home))
    monkeypatch.setenv("SPARK_SCALA_VERSION", "2.13")
    (folder := tmp_path / "run").mkdir()

    def wait_to_be_killed(stage, task):
        # Late in the pass, so that the executor also takes finished tasks' summaries with it.
        if task.partitionId() == 15 and not (note := folder / stage).exists():
            note.write_text(str(os.getpid()))
            time.sleep(60)
            os._exit(1)

    def kill_executors():
        killed = []
        for stage in ("Fitting", "Transforming"):
            worker = psutil.Process(wait_until(lambda stage=stage: int((folder / stage).read_text()), 300))
            executor = next(parent for parent in worker.parents() if parent.name() == "java")
            assert executor in psutil.Process().children(recursive=True)
            assert any(part.endswith("CoarseGrainedExecutorBackend") for part in executor.cmdline())
            for process in (executor, worker):
                process.send_signal(signal.SIGKILL)
            killed.append(executor.pid)
        return killed

    after_each_task(monkeypatch, wait_to_be_killed)
    frame = features(20_000)
    engine = {"type": "spark", "master": "local-cluster[2,1,1024]", "splits": 20}
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_executors)
        result = assert_same_as_local(folder, engine, source=write_skewed(folder / "in", frame, group_rows=500))
        assert len(set(killing.result())) == 2
    assert_promise(result.singular_values, frame.filter(like="f_").to_numpy())
    assert not hidden_in(folder)
