"""PostgreSQL to PostgreSQL: each day's scores of all customers, as one partition of a table.

The connection `warehouse` and its table come with `docker compose up`.
"""

from datetime import UTC, datetime

from airflow.sdk import DAG

from pca_ops import PCAOperator

DAY = "{{ (dag_run.logical_date or dag_run.run_after) | ds }}"  # `ds` alone fails on a run without a logical date.
START = datetime(2026, 1, 1, tzinfo=UTC)

with DAG("pca_warehouse", schedule="@daily", start_date=START, tags=["pca"], doc_md=__doc__) as dag:
    PCAOperator(
        task_id="reduce",
        source={
            "conn_id": "warehouse",
            "sql": "select * from customer_features where signed_up <= :day",
            "parameters": {"day": DAY},
        },
        target={"conn_id": "warehouse", "table": "ml.customer_pcs"},
        model={"conn_id": "warehouse", "name": "customers"},
        partition={"ds": DAY},
        keys=["customer_id"],
        features=["spend_*", "visits_*", "support_*", "balance"],
        categorical=["plan", "region"],
        prepare={"balance": {"missing": "mean", "transform": "log"}},
        n_components=6,
        scale=True,
        monitor={},
        retries=2,
    )
