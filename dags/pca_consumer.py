"""Runs whenever `pca_warehouse` has written new scores."""

from airflow.sdk import DAG, task

from pca_ops.airflow.assets import asset_of

SCORES = asset_of({"conn_id": "warehouse", "table": "ml.customer_pcs"})


@task
def note_versions(triggering_asset_events=None) -> dict[str, int]:
    """Stand in for a training job: say which model version scored each new day."""
    return {event.extra["partition"]["ds"]: event.extra["model_version"] for event in triggering_asset_events[SCORES]}


with DAG("pca_consumer", schedule=[SCORES], tags=["pca"], doc_md=__doc__) as dag:
    note_versions()
