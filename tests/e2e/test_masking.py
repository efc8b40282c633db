"""Secrets given in the operator's options. tests/e2e/test_live.py reads real workers' logs for them too."""

import json
import uuid

import pytest

from tests.support.airflow import states
from tests.support.dag_runs import rendered_fields, run_dag

TASKS = {
    "plain": "PCAOperator(task_id='reduce', source=source, **job)",
    "mapped": "PCAOperator.partial(task_id='reduce', **job).expand(source=[source])",
    "rendered": "PCAOperator(task_id='reduce', source='{{ params.source }}', params=dict(source=source), **job)",
}


@pytest.fixture
def secret():
    """New each time, as a process never forgets what to mask."""
    return uuid.uuid4().hex


def run_with(load_dags, task, job, source):
    del job["source"]
    return run_dag(load_dags, f"job, source = {job!r}, {source!r}\n{task}")


@pytest.mark.parametrize("kind", TASKS)
def test_secrets_are_masked_in_rendered_fields_and_logs(load_dags, job, secret, kind, tmp_path, capfd, caplog):
    job["target"] = {"path": job["target"], "storage_options": {"key": f"key-{secret[::-1]}"}}
    source = {"url": f"nosuchdatabase://me:{secret}%40'@/shop", "table": "customers"}
    run = run_with(load_dags, TASKS[kind], job, source)
    assert states(run) == {"reduce": "failed"}
    fields = json.dumps(rendered_fields(run))
    assert "customers" in fields
    shown = fields + "".join(capfd.readouterr()) + caplog.text
    assert [part for part in (secret, secret[::-1]) if part in shown] == []


def test_a_password_too_short_for_airflow_is_masked_too(load_dags, job):
    run = run_with(load_dags, TASKS["plain"], job, {"url": "nosuchdatabase://me:qz7@/shop", "table": "t"})
    assert rendered_fields(run)[0]["source"]["url"] == "nosuchdatabase://***@/shop"


def test_a_template_that_fails_is_logged_without_its_password(load_dags, job, secret, capfd, caplog):
    run_with(load_dags, TASKS["plain"], job, {"url": f"nosuchdatabase://me:{secret}@/{{{{ typo }}}}", "table": "t"})
    logged = "".join(capfd.readouterr()) + caplog.text
    assert "nosuchdatabase://" in logged
    assert secret not in logged
