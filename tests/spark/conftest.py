"""Real Spark on loopback. Its executors can import neither Airflow nor this package, as on a real cluster."""

import os
import shutil
import sys
import sysconfig
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.servers import free_port, require


@pytest.fixture(scope="session")
def spark_environment(tmp_path_factory):
    require(find_spec("pyspark"), "make install-all")
    require(shutil.which("java") or os.environ.get("JAVA_HOME"), "apt-get install default-jre-headless")
    folder = tmp_path_factory.mktemp("executor")
    (libraries := folder / "libraries").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(
            word in entry.name.lower() for word in ("airflow", "pca_ops", "sqlalchemy", "deltalake", "pyiceberg")
        ):
            (libraries / entry.name).symlink_to(entry)
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{libraries}:$PYTHONPATH" exec "{sys.executable}" -S -P "$@"\n')
    python.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", str(python))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.delenv("PYTHONPATH", raising=False)
        yield


@pytest.fixture(scope="package")
def spark(spark_environment, tmp_path_factory):
    """A session on local[2] that tries a task twice. Its JVM also serves Spark Connect, the UI and logs."""
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    (folder / "events").mkdir()
    (folder / "log.properties").write_text(
        "rootLogger.level = info\nrootLogger.appenderRef.file.ref = file\nappender.file.type = File\n"
        f"appender.file.name = file\nappender.file.fileName = {folder}/spark.log\n"
        "appender.file.layout.type = PatternLayout\nappender.file.layout.pattern = %p %c: %m%n%ex\n"
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"-XX:TieredStopAtLevel=1 -Dlog4j2.configurationFile={folder}/log.properties",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": free_port(),
        "spark.ui.port": free_port(),
        "spark.ui.showConsoleProgress": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(folder / "events"),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": 2,
    }
    session = SparkSession.builder.master("local[2,2]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def remote(spark):
    return f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"


@pytest.fixture
def schema(spark):
    """An empty schema in Spark's catalog."""
    name = f"s_{uuid.uuid4().hex[:8]}"
    spark.sql(f"CREATE SCHEMA {name}")
    return name
