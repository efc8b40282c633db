"""The task after the operator uses what it returned, through Airflow's connections."""

import pytest

from tests.support.airflow import states, xcom
from tests.support.dag_runs import run_dag
from tests.support.oracles import features

BODY = """
@task
def use(result):
    import pca_ops

    model = pca_ops.load_model(result["model"], version=result["model_version"])
    filters = [("id", "<", 10), ("ds", "==", "2026-01-31")]
    scores = pca_ops.read(result["target"], columns=["id", "pc_1"], filters=filters)
    sides = [pca_ops.read(result[name]).num_rows for name in ("variance", "loadings")]
    return [model.explained_variance.tolist(), scores.num_rows, sides]

use(PCAOperator(task_id="reduce", partition={{"ds": "2026-01-31"}}, **{options}).output)
"""


@pytest.fixture(params=["postgres", "s3"])
def places(request, connection):
    backend = request.getfixturevalue(request.param)
    if backend.is_database:
        conn_id = connection("postgres", backend.engine.url)
        return {"target": {"conn_id": conn_id, "table": "scores"}, "model": {"conn_id": conn_id, "name": "model"}}
    options = backend.options
    extra = {"endpoint_url": options["endpoint_url"]}
    conn_id = connection("aws", login=options["key"], password=options["secret"], extra=extra)
    return {role: {"conn_id": conn_id, "path": f"{backend.root}/{role}"} for role in ("target", "model")}


def test_the_next_task_loads_the_model_and_reads_every_table(load_dags, job, places):
    run = run_dag(load_dags, BODY.format(options=job | places))
    assert states(run) == {"reduce": "success", "use": "success"}
    width = features().filter(like="f_").shape[1]
    assert xcom(run, "use") == [xcom(run, "reduce", "explained_variance"), 10, [2, 2 * width]]
