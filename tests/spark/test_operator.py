import json
import threading
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest

import pca_ops
from pca_ops.datasets import DIGITS
from tests.spark.support import SPARK, after_each_task, assert_same_rows, hidden_in, options_in, write_skewed
from tests.support.airflow import execute, states, xcom
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores
from tests.support.servers import wait_until

pytestmark = pytest.mark.xdist_group("spark")


@pytest.fixture
def conn_id(connection, remote):
    return connection("spark_connect", host="127.0.0.1", port=int(remote.rpartition(":")[2]))


@pytest.fixture(params=["connect", "classic"])
def engine(request, conn_id):
    return {**SPARK, "conn_id": conn_id} if request.param == "connect" else SPARK


def test_the_example_dag_runs_through_spark_connect(load_dags, conn_id, tmp_path, monkeypatch):
    monkeypatch.setenv("PCA_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("PCA_SPARK_CONN_ID", conn_id)
    run = load_dags("pca_spark.py")["pca_spark"].test()
    assert states(run) == {"load": "success", "reduce": "success"}
    found = pd.read_parquet(xcom(run, "reduce", "target")).sort_values("image_id")
    digits = pd.read_parquet(DIGITS).sort_values("image_id")
    assert_same_up_to_sign(scores_of(found), sklearn_scores(digits.filter(like="pixel_").to_numpy(), 8))


def test_a_tree_of_merges_through_connect_gives_the_local_answer(conn_id, tmp_path):
    source = write_skewed(tmp_path / "in", features(400), group_rows=20)
    local = pca_ops.run(**options_in(tmp_path, "local", source=source, scale=True))
    engine = {"type": "spark", "conn_id": conn_id, "splits": 18, "config": {"spark.sql.adaptive.enabled": False}}
    found = execute(**options_in(tmp_path, "spark", source=source, scale=True, engine=engine))
    assert found["singular_values"] == pytest.approx(local.singular_values, rel=1e-9)
    assert_same_rows(pd.read_parquet(found["target"]), pd.read_parquet(local.target))


def test_killing_the_task_cancels_the_spark_job(spark, engine, tmp_path, monkeypatch):
    options = options_in(tmp_path, "out", source=write_skewed(tmp_path / "in", features(400)))
    before, started = pd.read_parquet(pca_ops.run(**options).target), tmp_path / "started"
    after_each_task(monkeypatch, lambda stage, task: (started.touch(), time.sleep(30)))
    operator, tracker = (
        pca_ops.PCAOperator(task_id="reduce", **options, engine=engine),
        spark.sparkContext.statusTracker(),
    )
    running = []

    def kill():
        running.extend(wait_until(lambda: started.exists() and tracker.getActiveJobsIds()))
        operator.on_kill()

    threading.Thread(target=kill).start()
    with pytest.raises(pca_ops.CancelledError):
        operator.execute({})
    wait_until(lambda: tracker.getJobInfo(running[0]).status == "FAILED", 10, "the job to be cancelled")
    wait_until(lambda: not hidden_in(tmp_path), 10, "the staged files to go")
    assert_same_rows(pd.read_parquet(options["target"]), before, atol=0)


def test_s3_credentials_reach_executors_but_not_sparks_logs_or_ui(spark, engine, s3, connection, monkeypatch):
    key, secret = s3.options["key"], s3.options["secret"]
    aws = connection("aws", login=key, password=secret, extra={"endpoint_url": s3.options["endpoint_url"]})
    places = {"source": s3.write("in", features()), "model": s3.location("model")}
    places["target"] = {"path": f"{s3.root}/out", "conn_id": aws}
    options = {**places, "features": ["f_*"], "keys": ["id"], "n_components": 2, "engine": engine}
    execute(**options)
    execute(**options)

    def fail(stage, task):
        raise OSError(f"{s3_root} refused {key}:{secret}")

    s3_root = s3.root
    after_each_task(monkeypatch, fail)
    with pytest.raises(pca_ops.StorageError) as raised:
        execute(**options)
    assert str(raised.value) == f"OSError: {s3.root} refused ***:***"
    assert_same_up_to_sign(scores_of(s3.read("out")), sklearn_scores(features(), 2))
    assert not s3.leftovers()
    assert not [path for path in s3.fs.find(s3.base) if path.endswith(".staged")]

    folder = Path(spark.conf.get("spark.eventLog.dir")).parent
    for files in ([folder / "spark.log"], [path for path in (folder / "events").rglob("events*") if path.is_file()]):
        text = wait_until(lambda files=files: _holding(f"{s3.root} refused", [file.read_text() for file in files]))
        assert key not in text
        assert secret not in text
    text = wait_until(lambda: _holding(f"{s3.root} refused", _ui_pages(spark)))
    assert key not in text
    assert secret not in text


def _holding(wanted, texts):
    return wanted in (text := "".join(texts)) and text


def _ui_pages(spark):
    address, api = spark.sparkContext.uiWebUrl, f"api/v1/applications/{spark.sparkContext.applicationId}"
    pages = ["connect/", *(f"{api}/{page}" for page in ("jobs", "stages", "environment", "sql?length=10000"))]
    texts = [build_opener(ProxyHandler({})).open(f"{address}/{page}").read().decode() for page in pages]
    assert json.loads(texts[-1])
    return texts
