"""The DAGs and job files that the live tests add to those in dags/."""

MARKUP = "<script>alert(1)</script>"
STORAGE_SECRET = "hush-4f9a1c"
TEST_DAGS = """
from datetime import timedelta
from airflow.sdk import DAG, PartitionedAssetTimetable, PartitionedAtRuntime, task
from pca_ops import PCAOperator
from pca_ops.airflow.assets import asset_of, model_alias

class Subclass(PCAOperator):
    pass

with DAG("flaky", schedule=None):
    Subclass.partial(
        task_id="reduce", model={model!r}, n_components=2, features=["f_*", {markup!r}], retries=1,
        retry_delay=timedelta(0), target={target!r},
    ).expand(source=[{source!r}])

with DAG("on_model", schedule=[model_alias("flaky", "reduce")]):
    task(task_id="note")(lambda: None)()

with DAG("by_partition", schedule=PartitionedAtRuntime()):
    PCAOperator(task_id="reduce", partition={{"part": "{{{{ partition_key }}}}"}}, **{partitioned!r})

with DAG("on_partition", schedule=PartitionedAssetTimetable(assets=asset_of({partitioned!r}["target"]))):
    task(task_id="note")(lambda: None)()

with DAG("mapped", schedule=None):
    REGION = "{{{{ task.partition.region }}}}"
    PCAOperator.partial(
        task_id="reduce", mode="fit", model={{"conn_id": "warehouse", "name": "customers_" + REGION}},
        source={{
            "conn_id": "warehouse", "sql": "select * from customer_features where region = :region",
            "parameters": {{"region": REGION}},
        }},
        features=["spend_*"], n_components=3, map_index_template=REGION,
    ).expand(partition=[{{"region": "north"}}, {{"region": "south"}}])

with DAG("handoff", schedule=None):
    @task
    def use(model, target):
        import pca_ops

        scores = pca_ops.read(target, columns=["customer_id", "pc_1"], filters=[("customer_id", "<", 100)])
        return f"{{pca_ops.load_model(model).n_components}} components, {{len(scores)}} rows of {{scores.column_names}}"

    reduce = PCAOperator(
        task_id="reduce", source={{"conn_id": "warehouse", "table": "customer_features"}}, features=["spend_*"],
        target={{"conn_id": "warehouse", "table": "ml.handoff"}}, model={{"conn_id": "warehouse", "name": "handoff"}},
        keys=["customer_id"], n_components=3,
    )
    use(reduce.output["model"], reduce.output["target"])

with DAG("gated", schedule=None, max_active_runs=1):
    PCAOperator(
        task_id="reduce", mode="{{{{ dag_run.conf.get('mode', 'auto') }}}}", partition={{"ds": "{{{{ ds }}}}"}},
        source={folder!r} + "/days/{{{{ ds }}}}.parquet", target={folder!r} + "/gated", model={folder!r} + "/gate",
        features=["f_*"], n_components=2, monitor={{"on_drift": "fail"}},
    )
"""
JOB = "source: in.parquet\ntarget: out.parquet\nmodel: model\nfeatures: [f_*]\n"
BAD_JOB_FILES = {
    "jobs/bad.yaml": "dag: {schedule: often}",
    "jobs/original.yaml": JOB + "dag: {id: nightly, schedule: '@daily'}",
    "jobs/copy.yaml": JOB + "dag: {id: nightly, schedule: '@daily'}",
    "jobs/typo.yaml": JOB + "dag: {id: own, schedule: '@daily', start_date: 2026-01-01, retrys: 3}",
    "jobs/huge.yaml": JOB + "dag: {max_active_runs: 99999999999}",
}
# The rows of each run of the DAG "gated". The third refits, and the gate stops the last.
GATED_ROWS = {"2026-03-01": 400, "2026-03-02": 200, "2026-03-03": 300, "2026-03-04": 100}
FIRST, SECOND, REFIT, STOPPED = GATED_ROWS
