"""What a task leaves in Airflow: asset events, and the report's summary."""

import pandas as pd
import pytest
from airflow.sdk import DAG

import pca_ops
from pca_ops import PCAOperator
from pca_ops.airflow.assets import asset_of, model_alias, target_alias
from pca_ops.report.content import Report
from tests.support.airflow import states, xcom
from tests.support.dag_runs import asset_events, run_dag


def test_a_fit_announces_both_and_a_reuse_only_the_target(load_dags, job, tmp_path):
    run = run_dag(
        load_dags,
        f"""
        job = {job!r}
        PCAOperator(task_id="fit", **job) >> PCAOperator(task_id="reuse", **job | dict(target="{tmp_path}/again"))
        """,
    )
    events = asset_events(run)
    assert [(uri, aliases) for uri, aliases, _ in events] == [
        (f"file://{tmp_path}/again", [target_alias(run.dag_id, "reuse").name]),
        (asset_of(job["model"]).uri, [model_alias(run.dag_id, "fit").name]),
        (asset_of(job["target"]).uri, [target_alias(run.dag_id, "fit").name]),
    ]
    ratios = pca_ops.load_model(job["model"]).explained_variance_ratio.tolist()
    assert [(extra["model_version"], extra["explained_variance_ratio"]) for *_, extra in events] == [(1, ratios)] * 3
    assert [Report(**xcom(run, task, "pca_report")).run.fitted for task in ("fit", "reuse")] == [True, False]


def test_mapped_and_templated_locations_are_announced_as_rendered(load_dags, job, tmp_path):
    shop = "{{ task.partition.shop }}"
    job |= {"model": f"{tmp_path}/model_{shop}", "target": f"{tmp_path}/out_{shop}"}
    run = run_dag(
        load_dags,
        f"""
        with TaskGroup("shops"):
            PCAOperator.partial(task_id="reduce", **{job!r}).expand(partition=[dict(shop="a"), dict(shop="b")])
        """,
    )
    found = sorted((uri.rpartition("/")[2], extra["partition"]["shop"]) for uri, _, extra in asset_events(run))
    assert found == [("model_a", "a"), ("model_b", "b"), ("out_a", "a"), ("out_b", "b")]
    assert asset_events(run)[0][1] == [model_alias(run.dag_id, "shops.reduce").name]


def test_skipped_failed_and_silenced_tasks_announce_nothing(load_dags, job, tmp_path):
    pca_ops.run(**job, monitor={})
    frame = pd.read_parquet(job["source"])
    frame[:0].to_parquet(tmp_path / "empty.parquet")
    frame.eval("f_3 = f_3 + 100").to_parquet(tmp_path / "drifted.parquet")
    run = run_dag(
        load_dags,
        f"""
        job = {job!r}
        PCAOperator(task_id="empty", **job | dict(source="{tmp_path}/empty.parquet"))
        PCAOperator(task_id="drift", monitor=dict(on_drift="fail"), **job | dict(source="{tmp_path}/drifted.parquet"))
        PCAOperator(task_id="silent", assets=False, **job)
        """,
    )
    assert states(run) == {"empty": "skipped", "drift": "failed", "silent": "success"}
    assert asset_events(run) == []
    assert Report(**xcom(run, "drift", "pca_report")).drift.drifted


def test_a_retry_announces_the_version_that_the_failed_try_stored(load_dags, job):
    run = run_dag(
        load_dags,
        f"""
        def fail_once(context, result):
            assert context["ti"].try_number > 1
        PCAOperator(task_id="reduce", retries=1, retry_delay=timedelta(0), post_execute=fail_once, **{job!r})
        """,
    )
    assert xcom(run, "reduce", "fitted") is False
    assert [uri for uri, *_ in asset_events(run)] == [asset_of(job[role]).uri for role in ("model", "target")]


def test_a_retried_transform_does_not_announce_another_tasks_fit(load_dags, job):
    run = run_dag(
        load_dags,
        f"""
        def fail_once(context, result):
            assert context["ti"].try_number > 1
        retry = dict(retries=1, retry_delay=timedelta(0), post_execute=fail_once)
        fit = PCAOperator(task_id="fit", mode="fit", assets=False, **{job!r})
        fit >> PCAOperator(task_id="apply", mode="transform", **retry, **{job!r})
        """,
    )
    assert [uri for uri, *_ in asset_events(run)] == [asset_of(job["target"]).uri]


def test_default_args_silence_a_mapped_task(load_dags, job):
    run = run_dag(
        load_dags,
        f"""
        dag.default_args["assets"] = False
        PCAOperator.partial(task_id="reduce", **{job!r}).expand(scale=[True])
        """,
    )
    assert (run.state, asset_events(run)) == ("success", [])


def test_a_declared_outlet_gets_the_figures_and_one_event(load_dags, job):
    uri = asset_of(job["target"]).uri
    run = run_dag(load_dags, f"PCAOperator(task_id='reduce', outlets=[Asset(name='mine', uri={uri!r})], **{job!r})")
    assert [extra["rows_written"] for found, _, extra in asset_events(run) if found == uri] == [200]


def test_a_task_that_joins_its_dag_later_has_that_dags_aliases(job):
    task = PCAOperator(task_id="reduce", **job)
    DAG("later").add_task(task)
    assert task.outlets == [target_alias("later", "reduce"), model_alias("later", "reduce")]


@pytest.mark.parametrize(
    ("location", "uri"),
    [
        ("/data/a b#1.parquet", "file:///data/a%20b%231.parquet"),
        ({"path": "s3://bucket/scores/", "storage_options": {"secret": "hunter22"}}, "s3://bucket/scores"),
        ("sftp://me:hunter22@host/scores?sig=hunter22", "sftp://me@host/scores"),
        ({"conn_id": "warehouse", "table": "ml.scores"}, "table://warehouse/ml.scores"),
        ({"conn_id": "warehouse", "name": "customers"}, "model://warehouse/customers"),
        ({"url": "postgresql://me:hun/te@r#22@db:5432/shop?password=hunter22", "table": "t"}, "table://db:5432/shop/t"),
        ({"url": "sqlite:////data/shop.db", "table": "t"}, "table://sqlite/data/shop.db/t"),
    ],
)
def test_uris_are_stable_and_hold_no_password(location, uri):
    assert asset_of(location).name == asset_of(location).uri == uri
