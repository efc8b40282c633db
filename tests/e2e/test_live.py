"""A real scheduler, API server and browser, set up as docker-compose.yaml says."""

import json
import socket
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from tests.support import servers
from tests.support.backends import Database
from tests.support.browser import chromium, expect
from tests.support.deployment import deployment
from tests.support.live_dags import (
    BAD_JOB_FILES,
    FIRST,
    GATED_ROWS,
    MARKUP,
    REFIT,
    SECOND,
    STOPPED,
    STORAGE_SECRET,
    TEST_DAGS,
)
from tests.support.oracles import assert_same_up_to_sign, features, one_hot, scores_of, sklearn_scores
from tests.support.pages import Page, format_1

pytestmark = pytest.mark.xdist_group("live")

DAYS = ["2026-02-01", "2026-02-02"]


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    """With every run asked for at once, so that the executor is never idle."""
    folder = tmp_path_factory.mktemp("live")
    frame = features().rename(columns={"f_0": MARKUP})
    frame.to_parquet(folder / "in.parquet")
    (folder / "days").mkdir()
    for day, rows in GATED_ROWS.items():
        shift = 100 if day == STOPPED else 0
        features(rows, seed=rows).eval(f"f_3 = f_3 + {shift}").to_parquet(folder / "days" / f"{day}.parquet")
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
            folder=str(folder),
            partitioned={**job, "target": f"{folder}/parts"},
        )
        with deployment(folder, postgres, {"more_dags.py": text, **BAD_JOB_FILES}) as live:
            for consumer in ("pca_consumer", "on_model", "on_partition"):
                live.unpause(consumer)
            live.unpause("pca_warehouse")  # Its schedule starts today's run.
            for dag_id in ("flaky", "handoff", "mapped", "pca_regions", "pca_spending", "pca_visits"):
                live.trigger(dag_id)
            live.unpause("own")
            live.trigger("by_partition", partition_key="eu")
            for day in GATED_ROWS:
                conf = {"mode": "fit_transform"} if day == REFIT else {}
                live.trigger("gated", dag_run_id=day, logical_date=f"{day}T00:00:00Z", conf=conf)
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


def open_gated_tab(page, airflow, day):
    airflow.finished_runs("gated", len(GATED_ROWS), failures=1)
    return open_tab(page, airflow, "gated", run_id=day)


def open_tab(page, airflow, dag_id, task="reduce", run_id=None):
    page.goto(f"/dags/{dag_id}/runs/{quote(run_id or run_of(airflow, dag_id))}/tasks/{task}")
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
    numbers = training.filter(regex="^(spend|visits|support)_").assign(balance=np.log(training["balance"]))
    numbers = numbers.fillna(numbers.mean())
    levels = one_hot(training[["plan", "region"]], ["plan", "region"])
    scaled = [numbers / numbers.std(), levels / np.sqrt(levels.sum() / (len(levels) - 1))]
    expected = sklearn_scores(np.hstack(scaled), 6)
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


def test_each_region_gets_its_own_model_from_one_task(airflow):
    assert len(airflow.tasks("pca_regions", run_of(airflow, "pca_regions"))) == 1
    customers = airflow.warehouse.read("customer_features").sort_values("customer_id")
    scores = airflow.warehouse.read_location({"sql": "select * from ml.regional_pcs order by 1"})
    for region, rows in customers.groupby("region"):
        expected = standardised_scores(rows.filter(regex="^(spend|visits)_"), 3)
        assert_same_up_to_sign(scores_of(scores[scores["region"] == region]), expected)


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


def test_under_fab_the_right_to_one_dag_opens_its_reports_and_history_alone(airflow):
    airflow.finished_runs("gated", len(GATED_ROWS), failures=1)
    own, other = f"/pca-ops/report/gated/reduce/-1/{SECOND}", report_path(airflow, "pca_spending")
    readable = {"gated_reader": ["DAG:gated", "XComs"], "no_xcoms": ["DAG:gated"], "no_dag": ["XComs"]}
    with airflow.with_fab(readable) as users:
        reader = users["gated_reader"]
        shown = Page(reader.get(own).text)
        # Other DAGs have a task of the same name, and their runs must not be in the history.
        assert [row[-1] for row in shown.rows("runs")[1:]] == list(reversed(GATED_ROWS))
        assert reader.head(own).headers["X-Task-Stamp"] == "1 success"
        for method in ("GET", "HEAD"):
            refused = [
                reader.request(method, other),
                reader.request(method, f"{other}?dag_id=gated"),
                users["no_xcoms"].request(method, own),
                users["no_dag"].request(method, own),
            ]
            assert [answer.status_code for answer in refused] == [403] * 4
            assert httpx.request(method, reader.base_url.join(own), timeout=60).status_code == 401
        any_dag = reader.get(other.replace("pca_spending", "~"))  # In Airflow's own API, ~ stands for every DAG.
        assert (any_dag.status_code, Page(any_dag.text).ids) == (404, {"notice"})


def test_the_tab_reads_nothing_but_a_valid_report(airflow):
    assert airflow.admin.get(report_path(airflow, "pca_visits", map_index=7)).status_code == 404
    entry = f"dags/pca_visits/dagRuns/{run_of(airflow, 'pca_visits')}/taskInstances/reduce/xcomEntries/pca_report"
    report = airflow.api("GET", entry)["value"]
    (elsewhere := airflow.folder / "report.json").write_text(json.dumps(report))
    values = [(str(elsewhere), 422), ({**report, "version": MARKUP}, 422), (format_1("refit"), 200), (report, 200)]
    for value, status in values:
        airflow.api("PATCH", entry, value=value)
        answer = airflow.admin.get(report_path(airflow, "pca_visits"))
        assert (answer.status_code, MARKUP in answer.text) == (status, False)


def test_the_next_task_loads_the_model_and_reads_the_scores_through_a_stored_connection(airflow, page):
    assert airflow.api("GET", "connections/warehouse")["conn_type"] == "postgres"
    page.goto(f"/dags/handoff/runs/{quote(run_of(airflow, 'handoff'))}/tasks/use/xcom")
    rows = airflow.warehouse.sql("select count(*) from customer_features where customer_id < 100")[0][0]
    assert 0 < rows < 5000
    expect(page.locator("body")).to_contain_text(f"3 components, {rows} rows of ['customer_id', 'pc_1']")


@pytest.mark.parametrize(
    ("dag_id", "causes"),
    [("nightly", ["copy.yaml", "original.yaml"]), ("own", ["Did you mean"]), ("huge", ["max_active_runs"])],
)
def test_a_broken_job_files_dag_shows_the_cause_on_its_page(airflow, page, dag_id, causes):
    servers.wait_until(lambda: airflow.api("GET", f"dags/{dag_id}"), 120)
    page.goto(f"/dags/{dag_id}/details")
    for text in ["broken", *causes]:
        expect(page.locator("body")).to_contain_text(text, use_inner_text=True)


def test_a_job_file_with_a_typo_keeps_its_schedule_and_fails_once_in_plain_sight(airflow, page):
    (run,) = airflow.finished_runs("own", failures=1)
    assert run["run_type"] == "scheduled"
    assert [task["try_number"] for task in airflow.tasks("own", run["dag_run_id"])] == [1]
    page.goto(f"/dags/own/runs/{quote(run['dag_run_id'])}/tasks/reduce")
    expect(page.locator("body")).to_contain_text("Did you mean 'retries'", use_inner_text=True)


def test_the_tab_shows_the_charts(airflow, page):
    frame = open_tab(page, airflow, "pca_warehouse")
    assert frame.locator("#scree rect.main").count() == 6
    assert frame.locator("#scree rect.left-out").count() == 8
    assert frame.locator("#scores circle").count() == 500
    assert frame.locator("#outliers").is_visible()
    assert frame.locator("main").evaluate("main => getComputedStyle(main).display") == "grid"  # The policy allows it.


def test_the_tab_plots_the_tasks_runs_and_gives_the_gates_verdict(airflow, page):
    frame = open_gated_tab(page, airflow, STOPPED)
    expect(frame.locator("#task")).to_have_text(f"DAG gated Run {STOPPED} Task reduce Try 1, failed")
    expect(frame.locator("#drift")).to_contain_text("The gate stopped this run")
    expect(frame.locator("#causes tr").first).to_have_text("f_3 100")

    def boxes(selector):
        return [mark.bounding_box() for mark in frame.locator(selector).all()]

    bars = boxes("#rows-by-run rect:not(.this-run)")
    assert [round(400 * bar["height"] / bars[0]["height"]) for bar in bars] == list(GATED_ROWS.values())
    refits = [mark["x"] + mark["width"] / 2 for mark in boxes("#rows-by-run circle")]
    assert refits == pytest.approx([bar["x"] + bar["width"] / 2 for bar in (bars[0], bars[2])], abs=1)
    outliers = boxes("#outliers-by-run circle.main")
    assert len(outliers) == 3
    assert boxes("#outliers-by-run circle.alarm")[0]["y"] < min(dot["y"] for dot in outliers) - 80
    assert len(boxes("#explained-by-run circle:not(.second)")) == 4
    page.screenshot(path=airflow.folder / "report.png")


def test_after_the_browsers_back_the_tab_shows_the_run_that_airflow_shows(airflow, page):
    frame = open_gated_tab(page, airflow, FIRST)
    page.locator(f"a[href*='/runs/{REFIT}/tasks/reduce']").first.click()  # its square in the grid
    expect(frame.locator("#task")).to_contain_text(REFIT)
    # Back moves the frame alone, to the first run. The page must return from there.
    with page.expect_event("framenavigated", lambda moved: "/pca-ops/" in moved.url and moved.url.endswith(REFIT)):
        page.evaluate("history.back()")
    assert f"/runs/{REFIT}/" in page.url
    expect(frame.locator("#task")).to_contain_text(REFIT)


def test_an_open_tab_follows_a_cleared_task_to_its_next_try(airflow, page):
    frame = open_gated_tab(page, airflow, SECOND)
    expect(frame.locator("#task")).to_contain_text("Try 1, success")
    airflow.api("PATCH", "dags/gated", is_paused=True)  # So that the task waits until the page has been seen.
    airflow.api("POST", "dags/gated/clearTaskInstances", dag_run_id=SECOND, dry_run=False, only_failed=False)
    expect(frame.locator("#notice")).to_contain_text("The task has not ended")
    airflow.unpause("gated")
    expect(frame.locator("#task")).to_contain_text("Try 2, success")
    expect(frame.locator("#scree")).to_be_visible()


def test_each_mapped_task_has_its_own_report(airflow, page):
    for index, region in enumerate(["north", "south"]):
        frame = open_tab(page, airflow, "mapped", f"reduce/mapped/{index}")
        assert f"customers_{region}" in frame.locator("header").inner_text()
        assert f"reduce [{region}]" in frame.locator("#task").inner_text()


def test_a_column_named_like_markup_shows_as_text(airflow, page):
    frame = open_tab(page, airflow, "flaky", "reduce/mapped/0")
    assert MARKUP in frame.locator("#loadings th").all_inner_texts()
    assert frame.locator("main script").count() == 0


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
