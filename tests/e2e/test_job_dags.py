"""The factory that makes a DAG of each job file."""

import json
import shutil
from datetime import timedelta

import pandas as pd
import pytest
from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowFailException
from click.testing import CliRunner

from pca_ops import OptionError
from pca_ops.airflow.factory import dags_from
from pca_ops.cli import commands
from pca_ops.datasets import DIGITS
from tests.support.airflow import DAGS, states, xcom

JOB = "source: in.parquet\ntarget: out.parquet\nmodel: model\n"
FACTORY = "from pca_ops.airflow.factory import dags_from\nglobals().update(dags_from('{}'))"


def test_one_file_gives_the_same_rows_in_airflow_and_on_the_command_line(load_dags, dags_folder, tmp_path, monkeypatch):
    shutil.copytree(DAGS / "jobs", dags_folder / "jobs", dirs_exist_ok=True)
    (tmp_path / "pca_ops" / "datasets").mkdir(parents=True)
    shutil.copy(DIGITS, tmp_path / "pca_ops" / "datasets")
    monkeypatch.chdir(tmp_path)
    dags = load_dags("pca_jobs.py")
    assert {dag_id: set(dag.tags) for dag_id, dag in dags.items()} == {"pca_pixels": {"pca"}, "pca_spending": {"pca"}}
    assert states(dags["pca_pixels"].test()) == {"reduce": "success"}
    from_airflow = pd.read_parquet("pca-demo/pixel_scores.parquet")
    shutil.rmtree("pca-demo")
    assert CliRunner().invoke(commands, ["run", str(DAGS / "jobs" / "pca_pixels.yaml")]).exit_code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("pca-demo/pixel_scores.parquet"), from_airflow)


def test_templates_render_and_a_query_file_lies_beside_the_job(load_dags, dags_folder, job, sqlite, tmp_path):
    sqlite.write("features", pd.read_parquet(job["source"]))
    (tmp_path / "rows.sql").write_text("select * from features where id < {{ 25 * 2 }}")
    (dags_folder / "rows.sql").write_text("select * from features")
    job |= {"source": sqlite.query("rows.sql"), "target": f"{tmp_path}/out", "partition": {"dag": "{{ dag.dag_id }}"}}
    (tmp_path / "templated.yaml").write_text(json.dumps(job))
    result = xcom(load_dags(FACTORY.format(tmp_path))["templated"].test(), "reduce")
    assert (result["rows_written"], result["partition"]) == (50, {"dag": "templated"})


def test_settings_reach_the_dag_and_its_task(tmp_path):
    settings = "id: named, schedule: '0 6 * * *', start_date: 2026-01-31, catchup: true, retries: 5, retry_delay: 30"
    (tmp_path / "a.yaml").write_text(f"{JOB}dag: {{{settings}}}")
    (tmp_path / "b c.yml").write_text(f"{JOB}window: '{{{{ params.days }}}}'\ndag: {{assets: ['s3://bucket/in']}}")
    dags = dags_from(tmp_path)
    named, task = dags["named"], dags["named"].get_task("reduce")
    assert (named.schedule, named.start_date.day, named.catchup) == ("0 6 * * *", 31, True)
    assert (task.retries, task.retry_delay) == (5, timedelta(seconds=30))
    assert (dags["b_c"].schedule, set(dags["b_c"].tags)) == ([Asset("s3://bucket/in")], {"pca"})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("source: [unclosed", "line 1"),
        (JOB + "n_component: 2\nas_of: '{{ ds }}'", "Did you mean 'n_components'"),
        (JOB + "mode: refit\npartition: {ds: '{{ ds }}'}", "Option 'mode'"),
        (JOB + "on_success_callback: print", "Unknown option"),
        (JOB + "dag: daily", "should be a mapping"),
        (JOB + "dag: {shedule: '@daily'}", "Did you mean 'schedule'"),
        (JOB + "dag: {schedule: often}", "'often'"),
        (JOB + "dag: {schedule: '@daily', catchup: true}", "start_date"),
        (JOB + "dag: {id: 'no spaces'}", "no spaces"),
        (JOB + "dag: {schedule: '0 0 30 2 *'}", "'0 0 30 2 *'"),
        (JOB + "dag: {max_active_runs: 99999999999}", "'max_active_runs': should be less than"),
        (JOB + "schedule: '@daily'", "'schedule' is a setting of the DAG. Indent it under 'dag:'"),
        (JOB + "dag:\n  scale: true", "'scale' is an option of the job"),
        (
            JOB + "partition: {ds: '{{ ds }'}",
            "a template with a mistake in its line 1: unexpected '}'",
        ),
        (JOB + "as_of: '{{ ts | dss }}'", "unknown filter 'dss'. Did you mean 'ds'"),
        (JOB + "window: '{{ params.days }}'\nmode: refit", "Option 'mode'"),
        (JOB + "keys:\xa0[id]\nscale: true", "line 4 holds a no-break space"),
        (JOB + "scale\xa0: true", "line 4 holds a no-break space"),
        (JOB + "keys: [id,\xa0ds]", "line 4 holds a no-break space"),
        (JOB + "dag:\n\xa0\xa0retries: 1", "line 5 holds a no-break space"),
        (JOB + "dag:\n  retries:\u202f1", "line 5 holds a narrow no-break space"),
        (JOB + "weight: \u201cw\u201d", "line 4 holds a left double quotation mark"),
        ("source: {conn_id: db, sql: typo.sql}\nmodel: m\nmode: fit", "there is no file 'typo.sql'"),
        ("source: {url: 'postgresql://me:hunter22@db/shop'}\nmodel: m", "Option 'source'"),
    ],
)
def test_a_bad_file_says_why_and_hides_no_other(tmp_path, text, problem):
    (tmp_path / "good.yaml").write_text(JOB)
    (tmp_path / "wrong.yaml").write_text(text)
    dags = dags_from(tmp_path)
    assert {dag_id: "broken" in dag.tags for dag_id, dag in dags.items()} == {"good": False, "wrong": True}
    with pytest.raises(AirflowFailException, match=r"wrong\.yaml") as error:
        dags["wrong"].get_task("reduce").execute({})
    assert problem in str(error.value)
    assert "hunter22" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "schedule"),
    [
        ("dag: {id: nightly, schedule: '0 6 * * *', retrys: 3}", "0 6 * * *"),
        ("dag: {id: nightly, shedule: '0 6 * * *'}", "0 6 * * *"),
        ("dag: {dag_id: nightly, schedule: '0 6 * * *', catchup: true, max_active_runs: 0}", "0 6 * * *"),
        ("dag: {id: nightly, schedule: '0 6 * * *'", "0 6 * * *"),
        ("dags:\n  id: nightly\n  schedule: 0 6 * * *", "0 6 * * *"),
        ("dag:\n  id: nightly  # not id: other\n\n  schedule: @weekly\nkeys: [id", "@weekly"),
        ("dag:\r\n\tid: nightly\r\n\tschedule:\xa0'@weekly'\r\n", "@weekly"),
        ("dag:\n  id: nightly\n  assets: [s3://bucket/in]\nfeatures: [*_x]", [Asset("s3://bucket/in")]),
        ("dag: {id: nightly, schedule: '61 6 * * *'}", "@daily"),
    ],
)
def test_a_mistake_in_the_settings_or_the_syntax_keeps_the_id_and_a_schedule(tmp_path, settings, schedule):
    (tmp_path / "job.yaml").write_text(JOB + settings)
    assert {name: (dag.schedule, "broken" in dag.tags) for name, dag in dags_from(tmp_path).items()} == {
        "nightly": (schedule, True)
    }


@pytest.mark.parametrize("copy", ["a copy.yaml", "z.yaml", "nightly.yaml"])
@pytest.mark.parametrize(
    "text",
    [
        JOB + "dag: {id: nightly, schedule: '@daily'}",
        JOB + "dag: {id: nightly}",
        JOB + "dag: {id: nightly, schedule: '@yearly', retrys: 1}",
        JOB + "keys: [id\ndag: {id: nightly, schedule: '@daily'}",
    ],
)
def test_two_files_with_one_id_fail_on_schedule_and_are_both_named(tmp_path, copy, text):
    (tmp_path / "original.yaml").write_text(JOB + "dag: {id: nightly, schedule: '@daily'}")
    (tmp_path / copy).write_text(text)
    (dag,) = dags_from(tmp_path).values()
    assert (dag.dag_id, dag.schedule, "broken" in dag.tags) == ("nightly", "@daily", True)
    assert copy in dag.description
    with pytest.raises(AirflowFailException, match=r"original\.yaml.* the same DAG"):
        dag.get_task("reduce").execute({})


def test_a_broken_job_fails_once_with_its_cause(load_dags, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB + "dag: {id: own, schedule: '@daily', retries: 3, retry_dely: 1}")
    dag = load_dags(FACTORY.format(tmp_path))["own"]
    assert "Did you mean 'retry_delay'" in dag.description
    assert [(task.state, task.try_number) for task in dag.test().get_task_instances()] == [("failed", 1)]


def test_a_query_file_may_lie_in_the_dags_folder(load_dags, dags_folder, tmp_path):
    (dags_folder / "shared.sql").write_text("\ufeffselect 1")
    (tmp_path / "job.yaml").write_text("source: {conn_id: db, sql: shared.sql}\nmodel: m\nmode: fit")
    assert load_dags(FACTORY.format(tmp_path))["job"].get_task("reduce").source["sql"] == "select 1"


def test_a_prefix_keeps_every_file_off_the_ids_of_other_dags(tmp_path):
    (tmp_path / "a.yaml").write_text(JOB + "dag: {id: billing}")
    (tmp_path / "b.yaml").write_text("[")
    assert [dag.dag_id for dag in dags_from(tmp_path, prefix="pca.").values()] == ["pca.billing", "pca.b"]


@pytest.mark.parametrize("mistake", ["mode: refit", "partition: {ds: {{ ds }}}", "model: again"])
def test_a_broken_job_keeps_its_schedule_so_that_it_fails_in_sight(tmp_path, mistake):
    (tmp_path / "job.yaml").write_text(JOB + mistake + "\ndag: {id: nightly, schedule: '@daily'}")
    assert dags_from(tmp_path)["nightly"].schedule == "@daily"


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(OptionError, match="no folder of job files"):
        dags_from(tmp_path / "typo")
