"""Serves the report's tab from the summary in XCom alone. The API server has no worker's files or credentials."""

from __future__ import annotations

import json
import re
from typing import Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from pca_ops.airflow import REPORT_KEY
from pca_ops.report.page import CONTENT_SECURITY_POLICY, render, render_notice
from pca_ops.report.summary import Summary

_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_ABSENT = (
    "A PCAOperator task leaves one when it ends, unless its source was empty, it only stored a summary, "
    "it failed for another reason than drift, or do_xcom_push is off."
)
_UNREADABLE = (
    f"The XCom {REPORT_KEY!r} is not a summary that this version of airflow-provider-pca reads. If an XCom backend "
    "keeps values outside Airflow's database, raise its threshold to 64 kB, or use the command pca-ops report."
)

app = FastAPI(openapi_url=None)


# Airflow puts no login in front of a plugin's routes.
@app.get(
    "/report/{dag_id}/{task_id}/{map_index}/{run_id:path}",
    dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))],
)
def report(dag_id: str, task_id: str, map_index: str, run_id: str) -> HTMLResponse:
    # For a task that is not mapped, the UI leaves the placeholder as it is.
    index = int(map_index) if re.fullmatch(r"[0-9]{1,9}", map_index) else -1
    value = _stored_value(dag_id, task_id, index, run_id) if run_id else None
    if value is None:
        return HTMLResponse(render_notice("This task has no PCA report", _ABSENT), 404, _HEADERS)
    try:
        summary = Summary.model_validate(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        return HTMLResponse(render_notice("The report cannot be shown", _UNREADABLE), 422, _HEADERS)
    return HTMLResponse(render(summary), headers=_HEADERS)


def _stored_value(dag_id: str, task_id: str, map_index: int, run_id: str) -> Any:
    """The JSON in the database. Deserializing it as an XCom could import classes, or open a path that it names."""
    query = XComModel.get_many(
        run_id=run_id, key=REPORT_KEY, dag_ids=dag_id, task_ids=task_id, map_indexes=map_index, limit=1
    )
    with create_session() as session:
        entry = session.scalars(query).first()
        return entry.value if entry else None
