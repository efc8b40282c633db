"""Run a few lines as a DAG, and read what Airflow's database then holds."""

import textwrap
import uuid

import sqlalchemy as sa

_HEADER = """
from datetime import timedelta
from airflow.sdk import DAG, Asset, TaskGroup, task
from pca_ops import PCAOperator
"""


def run_dag(load_dags, body):
    dag_id = f"dag_{uuid.uuid4().hex[:8]}"
    text = f"{_HEADER}with DAG({dag_id!r}) as dag:\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    return load_dags(text)[dag_id].test()


def asset_events(run):
    """Each event's URI, aliases and extra, by URI."""
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session

    with create_session() as session:
        events = session.scalars(sa.select(AssetEvent).where(AssetEvent.source_dag_id == run.dag_id))
        found = [(event.uri, [alias.name for alias in event.source_aliases], event.extra) for event in events]
    return sorted(found, key=lambda event: event[0])


def rendered_fields(run):
    from airflow.models.renderedtifields import RenderedTaskInstanceFields

    return [RenderedTaskInstanceFields.get_templated_fields(task) for task in run.get_task_instances()]
