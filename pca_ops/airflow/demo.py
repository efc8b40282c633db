"""Run one DAG file in this process, on a fresh database: `python -m pca_ops.airflow.demo DAG_FILE OUTPUTS_JSON`."""

from __future__ import annotations

import asyncio
import json
import runpy
import sys
from pathlib import Path

from airflow import settings
from airflow.sdk import DAG
from airflow.utils.db import initdb

from pca_ops.airflow import REPORT_KEY


def main(dag_file: str, outputs: str) -> None:
    initdb()
    dag = next(value for value in runpy.run_path(dag_file).values() if isinstance(value, DAG))
    try:
        run = dag.test()
        if run.state != "success":
            sys.exit(f"The DAG run ended as {run.state}.")
        values = {
            task.task_id: {key: task.xcom_pull(task_ids=task.task_id, key=key) for key in ("return_value", REPORT_KEY)}
            for task in run.get_task_instances()
        }
        Path(outputs).write_text(json.dumps(values))
    finally:
        if settings.async_engine:  # Left to the interpreter's exit, it prints a traceback.
            asyncio.run(settings.async_engine.dispose())


if __name__ == "__main__":
    main(*sys.argv[1:])
