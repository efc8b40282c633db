"""A daily transform beside a monthly refit. Each day uses the version that was in force on its date."""

import os
import tempfile
from datetime import UTC, datetime

from airflow.sdk import DAG

from pca_ops import PCAOperator

DATA = os.environ.get("PCA_DATA_DIR", f"{tempfile.gettempdir()}/pca-examples")
MODEL = f"{DATA}/models/customers"
START = datetime(2026, 1, 1, tzinfo=UTC)

with DAG("pca_monthly_refit", schedule="@monthly", start_date=START, tags=["pca"], doc_md=__doc__) as monthly:
    PCAOperator(
        task_id="refit",
        mode="fit",
        source=DATA + "/features/ds={{ macros.ds_add(ds, -1)[:7] }}-*",  # every day of the month before
        model=MODEL,
        features=["f_*"],
        n_components=3,
        scale="keep",
    )

with DAG("pca_daily_transform", schedule="@daily", start_date=START, tags=["pca"], doc_md=__doc__) as daily:
    PCAOperator(
        task_id="transform",
        mode="transform",
        source=DATA + "/features/ds={{ ds }}",
        target=f"{DATA}/customer_scores",
        partition={"ds": "{{ ds }}"},
        model=MODEL,
        keys=["id"],
    )
