"""One model for each region, from one mapped task."""

from airflow.sdk import DAG

from pca_ops import PCAOperator

REGION = "{{ task.partition.region }}"

with DAG("pca_regions", schedule=None, tags=["pca"], doc_md=__doc__) as dag:
    PCAOperator.partial(
        task_id="reduce",
        source={
            "conn_id": "warehouse",
            "sql": "select * from customer_features where region = :region",
            "parameters": {"region": REGION},
        },
        target={"conn_id": "warehouse", "table": f"ml.customer_pcs_{REGION}"},
        model={"conn_id": "warehouse", "name": f"customers_{REGION}"},
        keys=["customer_id"],
        features=["spend_*", "visits_*"],
        n_components=3,
        scale=True,
        map_index_template=REGION,
    ).expand(partition=[{"region": "north"}, {"region": "south"}])
