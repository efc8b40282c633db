"""The same job on Spark: only `engine` differs. Needs the `spark` extra, and Java unless it uses Spark Connect."""

import os
import tempfile

from airflow.sdk import DAG, task

from pca_ops import PCAOperator

# On a cluster this must be storage that the executors share, such as s3://bucket/prefix.
DATA = os.environ.get("PCA_DATA_DIR", f"{tempfile.gettempdir()}/pca-examples")
# An Airflow connection of type spark_connect. Without one, the task starts Spark on two cores of its own machine.
CONN_ID = os.environ.get("PCA_SPARK_CONN_ID")


@task
def load() -> str:
    """Stand in for an upstream job: write the handwritten digits as a folder with one part for each digit."""
    import pandas as pd

    from pca_ops.datasets import DIGITS

    folder = f"{DATA}/digits_by_label"
    pd.read_parquet(DIGITS).to_parquet(folder, partition_cols=["digit"], existing_data_behavior="delete_matching")
    return folder


with DAG("pca_spark", schedule=None, tags=["pca"], doc_md=__doc__) as dag:
    PCAOperator(
        task_id="reduce",
        source=load(),
        target=f"{DATA}/spark_digit_scores",
        model=f"{DATA}/models/spark_digits",
        keys=["image_id", "digit"],
        features=["pixel_*"],
        n_components=8,
        engine={"type": "spark", "conn_id": CONN_ID} if CONN_ID else {"type": "spark", "master": "local[2]"},
    )
