"""The operator in real DAG runs."""

import inspect
import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops.cli.run import run as run_command
from pca_ops.spec.job import Job
from tests.support.airflow import execute, states, xcom
from tests.support.oracles import assert_same_up_to_sign, features, scores_of
from tests.support.servers import free_port

DAY = datetime(2026, 1, 31, tzinfo=UTC)


@pytest.fixture
def dag_of(load_dags, request):
    """A DAG with these lines as its body."""

    def build(*lines, settings=""):
        name = "".join(filter(str.isalnum, request.node.name))
        header = [
            "from datetime import timedelta",
            "from airflow.sdk import DAG, task",
            "from pca_ops import PCAOperator",
        ]
        return load_dags(
            "\n".join([*header, f"with DAG({name!r}, {settings}) as dag:", *(f"    {line}" for line in lines)])
        )[name]

    return build


@pytest.mark.parametrize("name", ["usarrests/USArrests.csv", "iris/iris.csv", "penguins/penguins.csv"])
def test_public_data_matches_r(dag_of, connection, public_data, local, sqlite, name):
    frame = pd.read_csv(public_data / name)
    answers = json.loads((public_data / name).with_name("expected.json").read_text())["computed"]
    sqlite.write("features", frame)
    sources = {
        "parquet": local.write("in", frame),
        "sqlite": {"conn_id": connection("sqlite", host=sqlite.engine.url.database), "table": "features"},
    }
    jobs = {
        f"{kind}_{scaling}": {
            "source": source,
            "target": local.location(f"{kind}_{scaling}.parquet"),
            "model": local.location(f"{kind}_{scaling}"),
            "features": answers[scaling]["features"],
            "scale": scaling == "scaled",
        }
        for kind, source in sources.items()
        for scaling in ("scaled", "unscaled")
        if scaling in answers
    }
    run = dag_of(
        *(f"PCAOperator(task_id={key!r}, n_components=4, missing='drop', **{job})" for key, job in jobs.items())
    ).test()
    for key, job in jobs.items():
        answer, result = answers[key.partition("_")[2]], xcom(run, key)
        assert result["rows_written"] == answer["n"]
        np.testing.assert_allclose(np.sqrt(result["explained_variance"]), answer["sdev"], rtol=1e-9)
        assert_same_up_to_sign(
            pca_ops.load_model(job["model"]).components.T, answer["rotation_rows_are_features"], 1e-10
        )
        assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"]))[:1], [answer["scores_first_row"]], 1e-9)


def test_templates_params_and_a_sql_file(dag_of, dags_folder, connection, job, sqlite):
    sqlite.write("features", features().assign(ds=["2026-01-30", "2026-01-31"] * 100))
    (dags_folder / "day.sql").write_text("select * from {{ params.table }} where ds = :ds;\n")
    conn_id = connection("sqlite", host=sqlite.engine.url.database)
    options = {
        **job,
        "source": {"conn_id": conn_id, "sql": "day.sql", "parameters": {"ds": "{{ ds }}"}},
        "target": {"conn_id": conn_id, "table": "scores"},
        "partition": {"ds": "{{ ds }}"},
        **{name: f"{{{{ params.{name} }}}}" for name in ("features", "n_components", "scale", "weight")},
    }
    params = {"table": "features", "features": ["f_1", "f_2"], "n_components": 0.999, "scale": False, "weight": None}
    dag = dag_of(
        f"reduce = PCAOperator(task_id='reduce', **{options})",
        "task(task_id='next')(lambda target, ratios: [target, sum(ratios)])(",
        "    reduce.output['target'], reduce.output['explained_variance_ratio'])",
        settings=f"params={params}",
    )
    assert xcom(dag.test(logical_date=DAY), "next") == [options["target"], pytest.approx(1)]
    assert sqlite.read("scores").groupby("ds").size().to_dict() == {"2026-01-31": 100}
    model = pca_ops.load_model(job["model"])
    assert (model.as_of, model.features, model.scale.tolist()) == (DAY, ["f_1", "f_2"], [1, 1])


def test_a_run_with_no_logical_date(dag_of, job):
    run = dag_of(f"PCAOperator(task_id='reduce', **{job})").test(logical_date=None, run_after=DAY)
    assert (run.logical_date, run.state) == (None, "success")
    assert pca_ops.load_model(job["model"]).as_of == DAY


def test_skips_failures_and_retries(dag_of, job, tmp_path):
    features(0).to_parquet(tmp_path / "empty.parquet")
    changes = {
        "empty": {"source": str(tmp_path / "empty.parquet")},
        "mistake": {"features": ["typo"]},
        "unknown_connection": {"source": {"conn_id": "typo", "table": "t"}},
        "outage": {"source": {"url": f"postgresql://me@127.0.0.1:{free_port()}/shop", "table": "t"}},
    }
    lines = (
        f"PCAOperator(task_id={key!r}, retries=1, retry_delay=0, **{job | change})" for key, change in changes.items()
    )
    run = dag_of(*lines).test()
    assert states(run) == {"empty": "skipped", "mistake": "failed", "unknown_connection": "failed", "outage": "failed"}
    assert {task.task_id for task in run.get_task_instances() if task.try_number > 1} == {"outage"}


def test_a_timeout_stops_the_run_with_nothing_published(dag_of, job, sqlite):
    endless = "with recursive n(id) as (select 1 union all select id + 1 from n) select id, 1 f_0, 2 f_1 from n"
    endless += " where id < 0"
    options = {**job, "source": sqlite.query(endless)}
    run = dag_of(f"PCAOperator(task_id='reduce', execution_timeout=timedelta(seconds=2), **{options})").test()
    assert states(run) == {"reduce": "failed"}
    assert not os.path.exists(job["target"])


def test_every_interface_has_the_same_options_and_defaults(job, tmp_path):
    parameters = inspect.signature(pca_ops.PCAOperator.__init__).parameters
    assert set(parameters) - {"self", "kwargs", "assets"} == set(Job.model_fields)
    # Every Airflow task has an `output` of its own.
    assert set(pca_ops.PCAOperator.template_fields) == set(Job.model_fields) - {"output"} | {"output_option"}
    assert set(Job.model_fields) < {flag.name for flag in run_command.params}

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.items()]
    command = [sys.executable, "-m", "pca_ops", "run", *flags, "--json", f"--model={tmp_path}/cli"]
    results = [
        json.loads(subprocess.run(command, capture_output=True, check=True).stdout),
        pca_ops.run(**job | {"model": tmp_path / "api"}).to_dict(),
        execute(**job),
    ]
    for result in results:
        result.update(options=pca_ops.load_model(result["model"]).options, model=0, variance=0, loadings=0, seconds=0)
    assert results[0] == results[1] == results[2]


def test_a_mistyped_option_fails_when_the_dag_is_parsed():
    with pytest.raises(pca_ops.OptionError, match="Did you mean 'n_components'"):
        pca_ops.PCAOperator(task_id="reduce", model="m", n_component=2)


def test_the_provider_is_registered():
    from airflow.providers_manager import ProvidersManager

    assert ProvidersManager().providers["airflow-provider-pca"].version == pca_ops.__version__
