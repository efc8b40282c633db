"""Real Airflow in the test's own process."""

import asyncio
import json
import os
import runpy
import shutil
import textwrap
import uuid
from pathlib import Path

import pytest

DAGS = Path(__file__).parents[2] / "dags"


@pytest.fixture(scope="session")
def dags_folder():
    """The DAGs folder of a migrated Airflow."""
    from airflow import settings
    from airflow.utils.db import initdb

    folder = Path(os.environ["AIRFLOW_HOME"], "dags")
    folder.mkdir(exist_ok=True)
    initdb()
    yield folder
    if settings.async_engine:
        asyncio.run(settings.async_engine.dispose())


@pytest.fixture
def load_dags(dags_folder):
    """Give a file of dags/, or the text of one. Returns its DAGs by id."""
    from airflow.sdk import DAG

    def load(file_or_text):
        if file_or_text.endswith(".py"):
            path = shutil.copy(DAGS / file_or_text, dags_folder)
        else:
            path = dags_folder / f"dag_{uuid.uuid4().hex}.py"
            path.write_text(textwrap.dedent(file_or_text))
        return {dag.dag_id: dag for dag in runpy.run_path(str(path)).values() if isinstance(dag, DAG)}

    yield load
    for path in dags_folder.glob("*.py"):
        path.unlink()


@pytest.fixture
def connection(monkeypatch):
    """Define an Airflow connection, and return its id."""

    def define(conn_type, url=None, **fields):
        if url:
            login = {"login": url.username, "password": url.password}
            fields = {"host": url.host, "port": url.port, "schema": url.database, **login, **fields}
        conn_id = f"conn_{uuid.uuid4().hex[:8]}"
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps({"conn_type": conn_type, **fields}))
        return conn_id

    return define


def states(run):
    return {task.task_id: task.state for task in run.get_task_instances()}


def xcom(run, task_id, key="return_value", map_index=-1):
    task = next(task for task in run.get_task_instances() if (task.task_id, task.map_index) == (task_id, map_index))
    return task.xcom_pull(task_ids=task_id, key=key, map_indexes=map_index)


def execute(**options):
    """The operator's `execute` alone, for tests that need no DAG run."""
    from pca_ops import PCAOperator

    return PCAOperator(task_id="reduce", **options).execute({})
