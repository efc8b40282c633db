"""A real scheduler, API server and browser, set up as docker-compose.yaml says."""

import json
import socket
from urllib.parse import quote

import httpx
import pytest

from tests.support import servers
from tests.support.backends import Database
from tests.support.browser import chromium
from tests.support.deployment import deployment
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores

pytestmark = pytest.mark.xdist_group("live")

DAYS = ["2026-02-01", "2026-02-02"]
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
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    """With every run asked for at once, so that the executor is never idle."""
    folder = tmp_path_factory.mktemp("live")
    frame = features().rename(columns={"f_0": MARKUP})
    frame.to_parquet(folder / "in.parquet")
    with servers.postgres_server() as postgres, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        database = Database.on(postgres)
        database.write("features", frame)
        port = f"{{{{ {refusing.getsockname()[1]} if ti.try_number == 1 else {postgres.port} }}}}"
        job = {"source": f"{folder}/in.parquet", "model": f"{folder}/shared", "features": ["f_*"], "n_components": 2}
        text = TEST_DAGS.format(
            source={"url": database.url.replace(f":{postgres.port}/", f":{port}/"), "table": "features"},
            target={"path": f"{folder}/flaky.parquet", "storage_options": {"key": STORAGE_SECRET}},
            model=f"{folder}/flaky",
            markup=MARKUP,
            partitioned={**job, "target": f"{folder}/parts"},
        )
        with deployment(folder, postgres, {"more_dags.py": text, "jobs/bad.yaml": "dag: {schedule: often}"}) as live:
            for consumer in ("pca_consumer", "on_model", "on_partition"):
                live.unpause(consumer)
            live.unpause("pca_warehouse")  # Its schedule starts today's run.
            for dag_id in ("flaky", "pca_regions", "pca_spending", "pca_visits"):
                live.trigger(dag_id)
            live.trigger("by_partition", partition_key="eu")
            live.finished_runs("pca_warehouse")
            dates = {"from_date": f"{DAYS[0]}T00:00:00Z", "to_date": f"{DAYS[-1]}T00:00:00Z"}
            live.api("POST", "backfills", dag_id="pca_warehouse", **dates)
            live.warehouse = Database(live.warehouse_url)
            yield live


@pytest.fixture(scope="module")
def page(airflow):
    with chromium() as browser:
        # In a narrower window, the last tabs fold into a menu.
        page = browser.new_page(viewport={"width": 2000, "height": 1200}, base_url=airflow.url)
        page.set_default_timeout(45_000)
        page.goto("/")
        page.fill("input[name=username]", "admin")
        page.fill("input[name=password]", airflow.password("admin"))
        page.click("button[type=submit]")
        page.wait_for_url(lambda url: "/auth/" not in url)
        yield page


def standardised_scores(values, n_components):
    return sklearn_scores(((values - values.mean()) / values.std()).to_numpy(), n_components)


def run_of(airflow, dag_id):
    return airflow.finished_runs(dag_id)[-1]["dag_run_id"]


def report_path(airflow, dag_id, map_index=-1):
    return f"/pca-ops/report/{dag_id}/reduce/{map_index}/{quote(run_of(airflow, dag_id))}"


def open_tab(page, airflow, dag_id, task="reduce"):
    page.goto(f"/dags/{dag_id}/runs/{quote(run_of(airflow, dag_id))}/tasks/{task}")
    page.locator("a[href*='plugin/pca-report']").click()
    frame = page.frame_locator("iframe")
    frame.locator("#scree").wait_for()
    return frame


def test_a_backfill_writes_each_day_with_the_scheduled_runs_model(airflow):
    runs = airflow.finished_runs("pca_warehouse", 1 + len(DAYS))
    assert sorted(run["logical_date"][:10] for run in runs if run["run_type"] == "backfill") == DAYS
    fitted_on = min(run["logical_date"][:10] for run in runs if run["run_type"] == "scheduled")
    customers = airflow.warehouse.read("customer_features").sort_values("customer_id")
    training = customers[customers.signed_up.astype(str) <= fitted_on]
    expected = standardised_scores(training.filter(regex="^(spend|visits|support)_"), 6)
    for day in DAYS:
        query = airflow.warehouse.query("select * from ml.customer_pcs where ds = :ds order by customer_id", ds=day)
        scores = airflow.warehouse.read_location(query)
        assert set(scores.model_version) == {1}
        assert_same_up_to_sign(scores_of(scores), expected[training.signed_up.astype(str) <= day])


def test_the_target_triggers_the_consumer_with_its_version(airflow):
    def noted():
        found = {}
        for run in airflow.finished_runs("pca_consumer"):
            assert run["run_type"] == "asset_triggered"
            task = f"dags/pca_consumer/dagRuns/{run['dag_run_id']}/taskInstances/note_versions"
            found |= airflow.api("GET", f"{task}/xcomEntries/return_value")["value"]
        return {day: found[day] for day in DAYS}

    assert servers.wait_until(noted, 120) == dict.fromkeys(DAYS, 1)


def test_a_refused_connection_is_retried_and_the_model_triggers_its_consumer(airflow):
    assert [task["try_number"] for task in airflow.tasks("flaky", run_of(airflow, "flaky"))] == [2]
    assert "refused" in airflow.task_logs("flaky")
    assert [run["run_type"] for run in airflow.finished_runs("on_model")] == ["asset_triggered"]


def test_a_partitioned_run_triggers_the_same_partition_downstream(airflow):
    assert [run["partition_key"] for run in airflow.finished_runs("on_partition")] == ["eu"]
    assert (airflow.folder / "parts" / "part=eu").is_dir()


def test_no_secret_is_in_logs_rendered_fields_xcoms_or_assets(airflow):
    task = f"dags/flaky/dagRuns/{run_of(airflow, 'flaky')}/taskInstances/reduce"
    rendered = airflow.api("GET", f"{task}/0")["rendered_fields"]
    assert rendered["source"]["table"] == "features"
    keys = ("return_value", "pca_report")
    xcoms = [airflow.api("GET", f"{task}/xcomEntries/{key}?map_index=0") for key in keys]
    shown = json.dumps([rendered, xcoms, airflow.api("GET", "assets/events")]) + airflow.task_logs("flaky")
    assert "s3cr3t" in servers.PASSWORD
    assert [secret for secret in ("s3cr3t", STORAGE_SECRET) if secret in shown] == []


def test_each_region_gets_its_own_model(airflow):
    tasks = airflow.tasks("pca_regions", run_of(airflow, "pca_regions"))
    assert sorted(task["rendered_map_index"] for task in tasks) == ["north", "south"]
    customers = airflow.warehouse.read("customer_features").sort_values("customer_id")
    for region, rows in customers.groupby("region"):
        scores = airflow.warehouse.read_location({"sql": f"select * from ml.customer_pcs_{region} order by 1"})
        assert_same_up_to_sign(scores_of(scores), standardised_scores(rows.filter(regex="^(spend|visits)_"), 3))


@pytest.mark.parametrize(("dag_id", "table"), [("pca_spending", "spending_pcs"), ("pca_visits", "visit_pcs")])
def test_a_job_file_and_a_yaml_dag_run(airflow, dag_id, table):
    airflow.finished_runs(dag_id)
    assert airflow.warehouse.sql(f"select count(pc_1) from ml.{table}") == [(5000,)]


def test_a_bad_job_file_is_a_broken_dag_and_no_import_error(airflow):
    assert "broken" in [tag["name"] for tag in airflow.api("GET", "dags/bad")["tags"]]
    assert airflow.api("GET", "importErrors")["import_errors"] == []


def test_the_plugin_is_registered_once(airflow):
    assert [plugin["name"] for plugin in airflow.api("GET", "plugins")["plugins"]].count("pca_ops") == 1
    assert airflow.api("GET", "plugins/importErrors")["import_errors"] == []


def test_the_report_needs_a_login_with_access_to_the_dag(airflow):
    path = report_path(airflow, "pca_spending")
    assert httpx.get(airflow.url + path, timeout=60).status_code == 401
    with airflow.client("roleless") as roleless:
        assert roleless.get(path).status_code == 403
    answer = airflow.admin.get(path)
    assert 'id="scree"' in answer.text  # A route that is not mounted answers 200 too.
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]


def test_the_tab_reads_nothing_but_a_valid_summary(airflow):
    assert airflow.admin.get(report_path(airflow, "pca_visits", map_index=7)).status_code == 404
    entry = f"dags/pca_visits/dagRuns/{run_of(airflow, 'pca_visits')}/taskInstances/reduce/xcomEntries/pca_report"
    summary = airflow.api("GET", entry)["value"]
    (elsewhere := airflow.folder / "summary.json").write_text(json.dumps(summary))
    for value, status in [(str(elsewhere), 422), ({**summary, "version": MARKUP}, 422), (summary, 200)]:
        airflow.api("PATCH", entry, value=value)
        answer = airflow.admin.get(report_path(airflow, "pca_visits"))
        assert (answer.status_code, MARKUP in answer.text) == (status, False)


def test_the_tab_shows_the_charts(airflow, page):
    frame = open_tab(page, airflow, "pca_warehouse")
    assert frame.locator("#scree rect").count() == 6
    assert frame.locator("#scores circle").count() == 500
    assert frame.locator("#outliers").is_visible()
    assert frame.locator("main").evaluate("main => getComputedStyle(main).display") == "grid"  # The policy allows it.
    page.screenshot(path=airflow.folder / "report.png")


def test_each_mapped_task_has_its_own_report(airflow, page):
    for index, region in enumerate(["north", "south"]):
        frame = open_tab(page, airflow, "pca_regions", f"reduce/mapped/{index}")
        assert f"customers_{region}" in frame.locator("header").inner_text()


def test_a_column_named_like_markup_shows_as_text(airflow, page):
    frame = open_tab(page, airflow, "flaky", "reduce/mapped/0")
    assert MARKUP in frame.locator("#loadings th").all_inner_texts()
    assert frame.locator("script").count() == 0


def test_other_operators_have_no_tab(airflow, page):
    page.goto(f"/dags/on_model/runs/{quote(run_of(airflow, 'on_model'))}/tasks/note")
    page.locator("a[href$='/xcom']").wait_for()
    page.wait_for_load_state("networkidle")
    assert page.locator("a[href*='plugin/pca-report']").count() == 0


@pytest.mark.parametrize("service", ["scheduler", "dag-processor"])
def test_the_health_checks_pass(airflow, service):
    airflow.check_health(service)


def test_a_second_start_keeps_the_keys_and_the_data(airflow):
    settings = (airflow.folder / "airflow" / "airflow.cfg").read_text()
    airflow.warehouse.sql("alter table customer_features add column note text")
    airflow.run("secrets")
    airflow.run("init")
    assert (airflow.folder / "airflow" / "airflow.cfg").read_text() == settings
    assert airflow.warehouse.sql("select count(*), count(note) from customer_features") == [(5000, 0)]
