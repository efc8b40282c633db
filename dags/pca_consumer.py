"""Runs whenever `pca_warehouse` has written new scores."""

from airflow.sdk import DAG, task

import pca_ops
from pca_ops.airflow.assets import asset_of

TARGET = {"conn_id": "warehouse", "table": "ml.customer_pcs"}
SCORES = asset_of(TARGET)


@task
def note_versions(triggering_asset_events=None) -> dict[str, int]:
    """Stand in for a training job: read the new days' rows, and say which model version scored each day."""
    days = [event.extra["partition"]["ds"] for event in triggering_asset_events[SCORES]]
    rows = pca_ops.read(TARGET, columns=["ds", "model_version"], filters=[("ds", "in", days)])
    return {str(row["ds"]): row["model_version"] for row in rows.to_pylist()}


with DAG("pca_consumer", schedule=[SCORES], tags=["pca"], doc_md=__doc__) as dag:
    note_versions()
