"""Where a job's work runs."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, model_validator

from pca_ops.spec.base import Options


class Engine(Options):
    """Where a job's work runs."""

    type: Literal["local"] = Field("local", description="local uses this machine's threads.")
    conn_id: str | None = Field(None, description="An Airflow connection of type spark_connect.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value
