"""One model for each region, from one task."""

from airflow.sdk import DAG

from pca_ops import PCAOperator

with DAG("pca_regions", schedule=None, tags=["pca"], doc_md=__doc__) as dag:
    PCAOperator(
        task_id="reduce",
        source={"conn_id": "warehouse", "table": "customer_features"},
        target={"conn_id": "warehouse", "table": "ml.regional_pcs"},
        model={"conn_id": "warehouse", "name": "customers_by_region"},
        keys=["customer_id"],
        features=["spend_*", "visits_*"],
        group_by=["region"],
        n_components=3,
        scale=True,
    )
