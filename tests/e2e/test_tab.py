"""The tab's pages, drawn from the database of an Airflow in the test's own process."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.oracles import features
from tests.support.pages import Page

DAG = """
from airflow.sdk import DAG, task
from pca_ops import PCAOperator

with DAG({name!r}, schedule=None) as dag:
    @task
    def sources(dag_run=None):
        return dag_run.conf["sources"]

    PCAOperator.partial(
        task_id="reduce", mode="fit", model={folder!r} + "/models/{{{{ task.source[-9] }}}}", features=["f_*"],
        n_components=2, map_index_template={label!r},
    ).expand(source=sources())
"""


@pytest.fixture
def run_days(load_dags, tmp_path, request):
    """Run a mapped task on each day given, over files that are named by one letter and hold that many rows."""

    def run(days, label="{{ task.source[-9] }}"):
        name = request.node.originalname
        dag = load_dags(DAG.format(name=name, folder=str(tmp_path), label=label))[name]
        runs = {}
        for day, rows_by_file in days.items():
            for file, rows in rows_by_file.items():
                features(rows).to_parquet(tmp_path / f"{file}.parquet")
            conf = {"sources": [f"{tmp_path}/{file}.parquet" for file in rows_by_file]}
            runs[day] = dag.test(logical_date=datetime(2026, 1, day, tzinfo=UTC), run_conf=conf)
        return runs

    return run


def tab(run, map_index=0):
    from pca_ops.airflow.tab import show_report

    return Page(show_report(run.dag_id, "reduce", str(map_index), run.run_id).body.decode())


def rows_by_day(shown):
    return {int(row[0][8:10]): row[2] for row in shown.rows("runs")[1:]}


def change_task(run, **values):
    from airflow.utils.session import create_session

    with create_session() as session:
        task = run.get_task_instance("reduce", map_index=0, session=session)
        for name, value in values.items():
            setattr(task, name, value)


def test_the_history_goes_by_date_and_by_label_and_holds_the_run_that_is_shown(run_days, monkeypatch):
    monkeypatch.setattr("pca_ops.airflow.task_reports.MAX_RUNS", 2)
    runs = run_days({4: {"a": 14}, 1: {"a": 11}, 3: {"b": 99, "a": 13}, 2: {"a": 12}})
    assert rows_by_day(tab(runs[4])) == rows_by_day(tab(runs[3], 1)) == {3: "13", 4: "14"}
    assert rows_by_day(tab(runs[2])) == {1: "11", 2: "12"}
    alone = tab(runs[3], 0)
    assert "Task reduce [b]" in alone.text
    assert "history" not in alone.ids


def test_tasks_with_one_label_go_by_index_and_a_run_without_a_report_is_a_gap(run_days):
    runs = run_days({1: {"a": 11, "b": 21}, 2: {"a": 12, "b": 0}}, label="same")
    assert rows_by_day(tab(runs[1], 0)) == {1: "11", 2: "12"}
    skipped = tab(runs[2], 1)
    assert "This try has no PCA report" in skipped.text
    assert rows_by_day(skipped) == {1: "21", 2: "skipped"}


def test_a_report_is_never_shown_as_that_of_a_later_try(run_days):
    run = run_days({1: {"a": 11}})[1]
    assert "Try 1, success" in tab(run).text
    assert "scree" in tab(run).ids
    change_task(run, state="queued", try_number=2, queued_dttm=datetime.now(UTC) + timedelta(seconds=1))
    assert "Try 2, queued The task has not ended" in tab(run).text
    change_task(run, state="failed")
    assert "Try 2, failed This try has no PCA report" in tab(run).text
