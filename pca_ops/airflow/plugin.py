"""Registers the report's tab. Every Airflow process imports this, so it leaves the web app to the first request."""

from __future__ import annotations

from typing import Any

from airflow.plugins_manager import AirflowPlugin

URL_PREFIX = "pca-ops"


class LazyApp:
    """Imports the tab's web app when it is first asked for a page."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from pca_ops.airflow.tab import app

        await app(scope, receive, send)


class PCAPlugin(AirflowPlugin):
    """Adds the tab "PCA report" to the page of each PCAOperator task."""

    name = "pca_ops"

    def __init__(self) -> None:
        self.fastapi_apps = [{"name": "PCA report", "app": LazyApp(), "url_prefix": f"/{URL_PREFIX}"}]
        self.external_views = [
            {
                "name": "PCA report",
                "destination": "task_instance",
                "url_route": "pca-report",
                # Relative, so that it holds where Airflow is served under a path.
                "href": URL_PREFIX + "/report/{DAG_ID}/{TASK_ID}/{MAP_INDEX}/{RUN_ID}",
                # By a field, as the class's name would miss subclasses. Airflow 3.3 shows the tab on every task.
                "applies_to": {"task.template_fields": ["center_output"]},
            }
        ]
