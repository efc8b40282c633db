"""A drift gate: a day with too many outliers publishes nothing, and raises an alert instead."""

import os
import tempfile
from datetime import UTC, datetime

from airflow.sdk import DAG, task

import pca_ops
from pca_ops import PCAOperator

DATA = os.environ.get("PCA_DATA_DIR", f"{tempfile.gettempdir()}/pca-examples")
START = datetime(2026, 1, 1, tzinfo=UTC)


@task
def consume(target: str, ds=None) -> int:
    """Stand in for a job that uses the day's scores, without the few rows that are outliers."""
    return pca_ops.read(target, filters=[("ds", "==", ds), ("is_outlier", "==", False)]).num_rows


@task(trigger_rule="one_failed")
def alert(ti=None) -> str:
    drift = ti.xcom_pull(task_ids="reduce", key="drift")
    if not drift:
        return "The run failed before it measured drift."
    return f"{drift['fraction']:.0%} of the rows are outliers. Look at {drift['top_features'][0]} first."


with DAG("pca_drift_gate", schedule="@daily", start_date=START, tags=["pca"], doc_md=__doc__) as dag:
    reduce = PCAOperator(
        task_id="reduce",
        source=DATA + "/features/ds={{ ds }}",
        target=f"{DATA}/monitored_scores",
        partition={"ds": "{{ ds }}"},
        model=f"{DATA}/models/monitored",
        keys=["id"],
        features=["f_*"],
        n_components=3,
        monitor={"max_fraction": 0.2, "on_drift": "fail"},
    )
    consume(reduce.output["target"])
    reduce >> alert()
