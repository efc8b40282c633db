"""One model for each region, from one mapped task. Each region replaces its own partition of one table."""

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
        target={"conn_id": "warehouse", "table": "ml.regional_pcs"},
        model={"conn_id": "warehouse", "name": f"customers_{REGION}"},
        keys=["customer_id"],
        features=["spend_*", "visits_*"],
        n_components=3,
        scale=True,
        map_index_template=REGION,
    ).expand(partition=[{"region": "north"}, {"region": "south"}])
