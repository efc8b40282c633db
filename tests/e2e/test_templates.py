"""What reaches the job from templates, other tasks and `default_args`, in real DAG runs."""

from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from tests.support.airflow import states, xcom
from tests.support.dag_runs import rendered_fields
from tests.support.oracles import features

DAY = datetime(2026, 1, 31, tzinfo=UTC)


@pytest.fixture
def run_dag(load_dags, request):
    def run(*lines, settings=""):
        name = "".join(filter(str.isalnum, request.node.name))
        header = ["from airflow.sdk import DAG, TaskGroup, task", "from pca_ops import PCAOperator"]
        text = "\n".join([*header, f"with DAG({name!r}, {settings}) as dag:", *(f"    {line}" for line in lines)])
        return load_dags(text)[name].test(logical_date=DAY)

    return run


@pytest.fixture
def fit_on(postgres, tmp_path):
    """The line of a task that fits on the rows which a condition selects. The value of `:v` is Python's source."""
    postgres.write("t", features(60).assign(code=["1.10"] * 10 + ["1.1"] * 20 + ["20260131"] * 30))

    def line(task_id, condition, value):
        source = f"dict(url={postgres.url!r}, sql='select * from t where {condition}', parameters=dict(v={value}))"
        options = f"mode='fit', model='{tmp_path / task_id}', features='f_*', n_components=1"
        return f"PCAOperator(task_id={task_id!r}, source={source}, {options})"

    return line


def rows_read(run, *task_ids):
    return [xcom(run, task_id, "rows_read") for task_id in task_ids]


@pytest.mark.parametrize("native", [False, True])
def test_a_mapped_tasks_output_is_a_list(run_dag, fit_on, job, native):
    del job["features"]
    run = run_dag(
        "ids = task(task_id='ids')(lambda n: n * 10).expand(n=[1, 2, 3])",
        "names = task(task_id='names')(lambda n: f'f_{n}').expand(n=[1, 2])",
        fit_on("whole", "id in :v", "ids"),
        fit_on("mapped", "id in :v", "ids.map(lambda n: n + 1).concat(ids)"),
        "ids >> " + fit_on("pulled", "id in :v", repr("{{ ti.xcom_pull(task_ids='ids') }}")),
        f"PCAOperator(task_id='columns', features=names, **{job})",
        settings=f"render_template_as_native_obj={native}",
    )
    assert rows_read(run, "whole", "mapped", "pulled") == [3, 6, 3]
    assert xcom(run, "columns", "n_features") == 2


def test_a_mapped_task_waits_for_the_tasks_that_give_its_options(run_dag, job, tmp_path):
    def mapped(name, argument):
        options = job | {"target": str(tmp_path / f"{name}.parquet"), "model": str(tmp_path / name)}
        return f"PCAOperator.partial(task_id={name!r}, **{options}, {argument}).expand(scale=[True])"

    run = run_dag(
        "settings = task(task_id='settings', multiple_outputs=True)(lambda: {'prefix': 'z_'})()",
        mapped("whole", "output=settings"),
        mapped("part", "output={'prefix': settings['prefix']}"),
        mapped("own_default", "default_args={'output': settings, 'scale': False, 'mode': 'reschedule'}"),
        "assert dag.get_task('settings').downstream_task_ids == {'whole', 'part', 'own_default'}",
    )
    assert set(states(run).values()) == {"success"}
    for name in ("whole", "part", "own_default"):
        assert "z_1" in pq.read_schema(tmp_path / f"{name}.parquet").names


@pytest.mark.parametrize("task", ["PCAOperator({})", "PCAOperator.partial({}).expand(scale=[True])"])
def test_a_tasks_output_in_a_groups_default_args_is_refused(run_dag, task):
    with pytest.raises(RuntimeError, match="more than one Dag"):  # A group copies its defaults, with their DAG.
        run_dag(
            "with TaskGroup('group', default_args={'keys': task(task_id='keys')(lambda: ['id'])()}):",
            "    " + task.format("task_id='reduce', model='model'"),
        )


def test_native_rendering_keeps_text_as_text_and_values_as_values(run_dag, fit_on):
    run = run_dag(
        fit_on("literal", "code = :v", "'1.10'"),
        fit_on("listed", "code in :v", "['1.10', '{{ ds_nodash }}']"),
        fit_on("text", "code = :v", "'{{ ds_nodash }}'"),
        fit_on("joined", "code = :v", "'1.{{ params.n }}'"),
        fit_on("number", "id < :v", "'{{ params.n }}'"),
        fit_on("list", "id in :v", "'{{ [1, 2, params.n] }}'"),
        settings="render_template_as_native_obj=True, params={'n': 10}",
    )
    assert rows_read(run, "literal", "listed", "text", "joined", "number", "list") == [10, 40, 30, 10, 10, 3]
    values = {repr(fields["source"]["parameters"]["v"]) for fields in rendered_fields(run)}
    assert values == {"'1.10'", "['1.10', '20260131']", "'20260131'", "10", "[1, 2, 10]"}


def test_default_args_of_other_operators_are_left_to_them(run_dag, job, tmp_path):
    def options(name):
        return job | {"target": str(tmp_path / f"{name}.parquet"), "model": str(tmp_path / name)}

    del job["n_components"]
    foreign = {"mode": "reschedule", "engine": "postgres", "partition": "ds=1", "target": "prod", "poke_interval": 5}
    run = run_dag(
        f"PCAOperator(task_id='plain', **{options('plain')})",
        f"PCAOperator.partial(task_id='mapped', **{options('mapped')}).expand(whiten=[True])",
        f"PCAOperator(task_id='own_mistake', mode='refit', **{options('own')})",
        f"PCAOperator(task_id='shared_mistake', default_args={{'scale': 'ture'}}, **{options('shared')})",
        "with TaskGroup('group', default_args={'mode': 'fit'}):",
        f"    PCAOperator(task_id='ours', **{options('ours')})",
        settings=f"default_args={foreign | {'n_components': 3}}",
    )
    assert {name for name, state in states(run).items() if state != "success"} == {"own_mistake", "shared_mistake"}
    assert (xcom(run, "plain", "n_components"), xcom(run, "plain", "rows_written")) == (3, 200)
    assert (xcom(run, "group.ours", "fitted"), xcom(run, "group.ours", "rows_written")) == (True, 0)


def test_only_a_query_is_loaded_from_a_file(run_dag, dags_folder, job, sqlite, tmp_path):
    sqlite.write("t", features().assign(origin=["rows.sql", "other"] * 100).rename(columns={"id": "id.sql"}))
    (dags_folder / "rows.sql").write_text("\ufeffselect * from t where origin = :sql")
    job |= {
        "source": {"url": sqlite.url, "sql": "rows.sql", "parameters": {"sql": "rows.sql"}},
        "target": {"url": sqlite.url, "table": "scores"},
        "model": str(tmp_path / "model.sql"),
        "keys": ["id.sql"],
        "partition": {"origin": "rows.sql"},
    }
    result = xcom(run_dag(f"PCAOperator(task_id='reduce', **{job})"), "reduce")
    assert (result["rows_written"], result["partition"]) == (100, {"origin": "rows.sql"})


def test_a_mistake_in_a_template_is_not_retried(run_dag, job):
    mistakes = {
        "syntax": {"as_of": "{{ ds }"},
        "undefined": {"as_of": "{{ dss }}"},
        "no_file": {"source": {"conn_id": "db", "sql": "typo.sql"}},
    }
    run = run_dag(
        *(f"PCAOperator(task_id={name!r}, **{job | change})" for name, change in mistakes.items()),
        f"PCAOperator(task_id='native', render_template_as_native_obj=True, as_of='{{{{ dss }}}}', **{job})",
        settings="default_args={'retries': 2, 'retry_delay': 0}",
    )
    assert [(task.state, task.try_number) for task in run.get_task_instances()] == [("failed", 1)] * 4
