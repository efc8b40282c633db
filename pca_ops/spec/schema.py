"""What a job file may hold: a job's options, and under `dag`, how Airflow schedules it."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from pca_ops.spec.base import Options
from pca_ops.spec.job import Job
from pca_ops.spec.values import Moment

DAG_KEY = "dag"
TEMPLATE_PATTERN = r"\{[{%]"


class DagSettings(Options):
    """The DAG that Airflow makes of this file. `pca-ops run` ignores it."""

    id: str | None = Field(None, description="The DAG's id; by default, the file's name.")
    description: str | None = Field(None, description="Shown in Airflow's UI.")
    schedule: str | None = Field(None, description="A cron expression or a preset such as @daily.")
    assets: list[str] = Field([], description="In place of a schedule: run once all these asset URIs have an event.")
    start_date: Moment | None = Field(None, description="The first date to schedule.")
    catchup: bool = Field(False, description="Run every date since start_date.")
    max_active_runs: int | None = Field(None, ge=1, description="How many runs may be active at once.")
    tags: list[str] = Field(["pca"], description="The DAG's tags.")
    owner: str | None = Field(None, description="The task's owner.")
    retries: int = Field(2, ge=0, description="Retries after an error that another try could mend.")
    retry_delay: int | None = Field(None, ge=0, description="Seconds before a retry.")
    execution_timeout: int | None = Field(None, ge=1, description="Seconds that one try may take.")
    pool: str | None = Field(None, description="The task's pool.")
    queue: str | None = Field(None, description="The task's queue.")


class JobFile(Job):
    """A job for `pca-ops run`, or for the DAG factory."""

    dag: DagSettings | None = Field(None, description=DagSettings.__doc__)


def job_file_schema() -> dict[str, Any]:
    """Pydantic's schema, with the short forms and templates that are resolved before its checks."""
    schema = JobFile.model_json_schema()
    groups = schema["$defs"]
    for name, group in [(JobFile.__name__, schema), *groups.items()]:
        for option, rule in group["properties"].items():
            rule.pop("title", None)
            if name != DagSettings.__name__ and option != DAG_KEY:
                group["properties"][option] = _or_template(rule)
    short_forms = {
        "Monitor": {"const": True},
        **{name: groups[name]["properties"]["type"]["anyOf"][0] for name in ("Kernel", "EngineOptions")},
    }
    for name, form in short_forms.items():
        groups[name] = {"anyOf": [form, groups[name]]}
    groups["Template"] = {"type": "string", "pattern": TEMPLATE_PATTERN, "description": "Rendered by Airflow."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _or_template(rule: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {key: rule.pop(key) for key in ("description", "default") if key in rule}
    return {**notes, "anyOf": [*rule.get("anyOf", [rule]), {"$ref": "#/$defs/Template"}]}
