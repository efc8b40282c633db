"""One Airflow DAG for each job file in jobs/."""

from pathlib import Path

from pca_ops.airflow.factory import dags_from

globals().update({f"dag_{dag_id}": dag for dag_id, dag in dags_from(Path(__file__).with_name("jobs")).items()})
