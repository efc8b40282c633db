"""A rolling window over mapped tasks: each summarises one day, and the fit merges the summaries."""

import os
import tempfile
from datetime import timedelta

from airflow.sdk import DAG, task

from pca_ops import PCAOperator

DATA = os.environ.get("PCA_DATA_DIR", f"{tempfile.gettempdir()}/pca-examples")
MODEL = f"{DATA}/models/rolling"
DAYS = 3


@task
def last_days(dag_run=None) -> list[dict]:
    today = (dag_run.logical_date or dag_run.run_after).date()
    days = [str(today - timedelta(days=back)) for back in range(DAYS)]
    return [{"source": f"{DATA}/features/ds={day}", "partition": {"ds": day}} for day in days]


with DAG("pca_rolling_window", schedule=None, tags=["pca"], doc_md=__doc__) as dag:
    summarize = PCAOperator.partial(task_id="summarize", mode="summarize", model=MODEL, features=["f_*"])
    fit = PCAOperator(task_id="fit", mode="fit", model=MODEL, window=DAYS, n_components=3)
    summarize.expand_kwargs(last_days()) >> fit
