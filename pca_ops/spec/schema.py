"""What a job file may hold: a job's options, and under `dag`, how Airflow schedules it."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.job import Job
from pca_ops.spec.values import Moment

DAG_KEY = "dag"
TEMPLATE_PATTERN = r"\{[{%]"

# Airflow's database holds no more than this, and a value that it refuses stops the DAG processor for every DAG.
_MOST = 1_000_000
_YEAR = 366 * 24 * 3600
Name = Annotated[str, Field(max_length=250)]
Tag = Annotated[str, Field(max_length=100)]
Uri = Annotated[str, Field(max_length=1500)]


class DagSettings(Options):
    """The DAG that Airflow makes of this file. `pca-ops run` ignores it."""

    id: Name | None = Field(None, description="The DAG's id; by default, the file's name.")
    description: str | None = Field(None, max_length=16_000, description="Shown in Airflow's UI.")
    schedule: str | None = Field(None, max_length=150, description="A cron expression or a preset such as @daily.")
    assets: list[Uri] = Field(
        [], max_length=1000, description="In place of a schedule: run once all these asset URIs have an event."
    )
    start_date: Moment | None = Field(None, description="The first date to schedule.")
    catchup: bool = Field(False, description="Run every date since start_date.")
    max_active_runs: int | None = Field(None, ge=1, le=_MOST, description="How many runs may be active at once.")
    tags: list[Tag] = Field(["pca"], max_length=100, description="The DAG's tags.")
    owner: Name | None = Field(None, description="The task's owner.")
    retries: int = Field(2, ge=0, le=_MOST, description="Retries after an error that another try could mend.")
    retry_delay: int | None = Field(None, ge=0, le=_YEAR, description="Seconds before a retry.")
    execution_timeout: int | None = Field(None, ge=1, le=_YEAR, description="Seconds that one try may take.")
    pool: Name | None = Field(None, description="The task's pool.")
    queue: Name | None = Field(None, description="The task's queue.")

    @field_validator("tags")
    @classmethod
    def _one_tag_for_each_spelling(cls, tags: list[str]) -> list[str]:
        """To MySQL, two tags that differ only in case are one duplicate key."""
        return list({tag.strip().casefold(): tag for tag in tags}.values())

    @field_validator("start_date")
    @classmethod
    def _date_can_be_scheduled(cls, start: datetime) -> datetime:
        if not 1900 <= start.year <= 2200:
            raise ValueError(f"should lie within the years 1900 to 2200, not in {start.year}")
        return start

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if self.schedule and self.assets:
            raise ValueError("give 'schedule' or 'assets', not both")
        return self


class JobFile(Job):
    """A job for `pca-ops run`, or for the DAG factory."""

    dag: DagSettings | None = Field(None, description=DagSettings.__doc__)


def job_file_schema() -> dict[str, Any]:
    """Pydantic's schema, with the short forms and templates that are resolved before its checks."""
    EngineOptions.model_rebuild()  # Pydantic 2.13 cannot write out a default whose class is not built yet.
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
