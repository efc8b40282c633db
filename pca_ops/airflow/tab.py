"""Serves the report's tab from Airflow's database alone. The API server has no worker's files or credentials."""

from __future__ import annotations

import re

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, Response
from fastapi.responses import HTMLResponse

from pca_ops.airflow import REPORT_KEY
from pca_ops.airflow.task_reports import TaskReports, UnreadableReportError
from pca_ops.report.page import TAB_POLICY, render_notice, render_tab

_PATH = "/report/{dag_id}/{task_id}/{map_index}/{run_id:path}"
_HEADERS = {
    "Content-Security-Policy": f"{TAB_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_UNKNOWN = "This run has no such task. A mapped task has one report for each of its indexes."
_WAITING = "A PCAOperator task leaves its report when it ends. This page will then show it."
_ABSENT = (
    "A PCAOperator task leaves one when it ends, unless its source was empty, it only stored a summary, "
    "it failed for another reason than drift, the gate stopped it before there was any version, or do_xcom_push is off."
)
_UNREADABLE = (
    f"The XCom {REPORT_KEY!r} is not a report that this version of airflow-provider-pca reads. If an XCom backend "
    "keeps values outside Airflow's database, raise its threshold to 64 kB, or use the command pca-ops report."
)

# Airflow puts no login in front of a plugin's routes.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])


@app.get(_PATH)
def show_report(dag_id: str, task_id: str, map_index: str, run_id: str) -> Response:
    """Answer with the report of the task's latest try, or with a page that says why there is none."""
    with create_session() as session:
        reports = TaskReports(session, dag_id, task_id)
        task = reports.current_try(run_id, _index(map_index))
        if task is None:
            return _page(render_notice("This task has no PCA report", _UNKNOWN, None), 404)
        history = reports.history(task)
        try:
            report = reports.report(task)
        except UnreadableReportError:
            return _page(render_notice("The report cannot be shown", _UNREADABLE, task, history), 422)
    if report:
        return _page(render_tab(report, task, history), 200)
    if task.finished:
        return _page(render_notice("This try has no PCA report", _ABSENT, task, history), 404)
    return _page(render_notice("The task has not ended", _WAITING, task, history), 404)


@app.head(_PATH)
def show_stamp(dag_id: str, task_id: str, map_index: str, run_id: str) -> Response:
    """Tell an open page the task's try and state, so that it can reload when they change."""
    with create_session() as session:
        task = TaskReports(session, dag_id, task_id).current_try(run_id, _index(map_index))
    return Response(headers={**_HEADERS, "X-Task-Stamp": task.stamp if task else ""})


def _index(text: str) -> int:
    """For a task that is not mapped, the UI leaves the placeholder as it is."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else -1


def _page(html: str, status: int) -> Response:
    return HTMLResponse(html, status, _HEADERS)
