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
    text = f"from pca_ops.airflow.factory import dags_from\nglobals().update(dags_from('{tmp_path}'))"
    result = xcom(load_dags(text)["templated"].test(), "reduce")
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
        (JOB + "dag: {id: good}", "already makes the DAG 'good'"),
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


@pytest.mark.parametrize("mistake", ["mode: refit", "partition: {ds: {{ ds }}}", "model: again"])
def test_a_broken_job_keeps_its_schedule_so_that_it_fails_in_sight(tmp_path, mistake):
    (tmp_path / "job.yaml").write_text(JOB + mistake + "\ndag: {id: nightly, schedule: '@daily'}")
    assert dags_from(tmp_path)["nightly"].schedule == "@daily"


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(OptionError, match="no folder of job files"):
        dags_from(tmp_path / "typo")
