"""The main job: reduce a table of features, and hand the scores to the next task. `pca-ops demo` runs this DAG."""

import os
import tempfile

from airflow.sdk import DAG, task

import pca_ops
from pca_ops import PCAOperator

DATA = os.environ.get("PCA_DATA_DIR", f"{tempfile.gettempdir()}/pca-examples")


@task
def load() -> dict[str, str]:
    """Stand in for an upstream job: put 1,797 images of handwritten digits in a SQLite table."""
    import pandas as pd

    from pca_ops.datasets import DIGITS

    os.makedirs(DATA, exist_ok=True)
    url = f"sqlite:///{DATA}/digits.db"
    pd.read_parquet(DIGITS).to_sql("digits", url, if_exists="replace", index=False)
    return {"url": url, "table": "digits"}


@task
def classify(target: str) -> float:
    """Label every other image like its nearest neighbour among the rest, and return the share that is right."""
    from scipy.spatial import KDTree

    scores = pca_ops.read(target).to_pandas()
    known, unseen = scores[::2], scores[1::2]
    _, nearest = KDTree(known.filter(like="pc_")).query(unseen.filter(like="pc_"))
    return float((known["digit"].to_numpy()[nearest] == unseen["digit"]).mean())


with DAG("pca_digits", schedule=None, tags=["pca"], doc_md=__doc__) as dag:
    reduce = PCAOperator(
        task_id="reduce",
        source=load(),
        target=f"{DATA}/digit_scores.parquet",
        model=f"{DATA}/models/digits",
        keys=["image_id", "digit"],
        features=["pixel_*"],
        n_components=0.8,
    )
    classify(reduce.output["target"])
