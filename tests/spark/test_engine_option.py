import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pandas as pd
import pytest

import pca_ops
from tests.spark.support import after_each_task
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores
from tests.support.servers import free_port, require

pytestmark = pytest.mark.xdist_group("spark")


@pytest.fixture
def unreachable():
    require(find_spec("pyspark"), "make install-all")
    return {"type": "spark", "remote": f"sc://127.0.0.1:{free_port()}/;token=s3cr3t"}


def command(job, engine, folder, **environment):
    (folder / "job.yaml").write_text(json.dumps({**job, "engine": engine}))
    inherited = {name: value for name, value in os.environ.items() if name != "PYSPARK_PYTHON"}
    arguments = [sys.executable, "-m", "pca_ops", "run", "job.yaml", "--json"]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=folder, env=inherited | environment)


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"master": "local[2]"}, "add 'type': 'spark'"),
        ({"type": "spark", "master": "local[2]", "conn_id": "x"}, "only one of"),
        ({"type": "spark", "remote": "spark://host:7077"}, "is a 'master'"),
        ({"type": "spark", "master": "sc://host"}, "goes in 'remote'"),
        ({"type": "spark", "mastr": "local"}, "Did you mean 'master'"),
    ],
)
def test_wrong_settings_are_named(job, engine, message):
    with pytest.raises(pca_ops.OptionError, match=message):
        pca_ops.run(**job, engine=engine)


def test_without_pyspark_the_error_gives_the_install_command(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(pca_ops.OptionError, match=r'pip install "\.\[spark]"'):
        pca_ops.run(**job, engine="spark")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": "rbf"}, "'kernel' cannot be fitted on Spark"),
        ({"source": {"url": "sqlite:///x.db", "sql": "select 1"}}, "The source, the query .* is in a database"),
        ({"target": {"url": "sqlite:///x.db", "table": "t"}}, "The target, table t .* is in a database"),
        ({"target": {"table": "a..b"}}, "Cannot read the table name"),
    ],
)
def test_what_spark_cannot_do_is_refused_before_it_is_reached(job, unreachable, changes, message):
    with pytest.raises(pca_ops.OptionError, match=message):
        pca_ops.run(**{**job, **changes}, engine=unreachable)


def test_an_unreachable_server_is_named_without_its_token(job, unreachable):
    with pytest.raises(pca_ops.StorageError, match=r"Cannot reach Spark Connect at sc://127\.0\.0\.1") as raised:
        pca_ops.run(**job, engine=unreachable)
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.usefixtures("spark_environment")
def test_a_master_starts_a_session_of_its_own(job, tmp_path):
    done = command(job, {"type": "spark", "master": "local[2]"}, tmp_path)
    assert json.loads(done.stdout)["rows_written"] == 200, done.stderr
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(features(), 2))


@pytest.mark.usefixtures("spark_environment")
def test_no_java_and_no_session_are_explained(job, tmp_path):
    assert "install Java" in command(job, {"type": "spark", "master": "local"}, tmp_path, JAVA_HOME="/absent").stderr
    assert "no Spark session" in " ".join(command(job, "spark", tmp_path).stderr.split())


def test_the_running_session_is_used_and_left_running_unless_it_differs(spark, remote, job):
    assert pca_ops.run(**job, engine={"type": "spark", "master": spark.sparkContext.master}).rows_written == 200
    assert spark.range(3).count() == 3
    with pytest.raises(pca_ops.OptionError, match=r"differs .* 'spark\.master'"):
        pca_ops.run(**job, engine={"type": "spark", "master": "local[7]"})
    with pytest.raises(pca_ops.OptionError, match=r"refuses the setting 'spark\.executor\.memory'"):
        pca_ops.run(**job, engine={"type": "spark", "remote": remote, "config": {"spark.executor.memory": "2g"}})


@pytest.mark.usefixtures("spark")
def test_executors_run_the_shipped_code_without_airflow(job, monkeypatch):
    def tell(stage, task):
        raise pca_ops.DataError(f"{pca_ops.__file__} {find_spec('airflow')}")

    after_each_task(monkeypatch, tell)
    with pytest.raises(pca_ops.DataError, match=r"pca_ops-\w+\.zip/pca_ops/__init__\.py None"):
        pca_ops.run(**job, engine="spark")


@pytest.mark.usefixtures("spark")
def test_a_library_that_executors_lack_is_named(job, monkeypatch):
    after_each_task(monkeypatch, lambda stage, task: __import__("sqlalchemy"))
    with pytest.raises(pca_ops.OptionError, match="executors lack the Python module 'sqlalchemy'"):
        pca_ops.run(**job, engine="spark")
