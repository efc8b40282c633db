"""Where a job's work runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self
from urllib.parse import unquote

from pydantic import Field, field_validator, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.secrets import secret_values


class EngineOptions(Options):
    """Where a job's work runs."""

    type: Literal["local", "spark"] = Field("local", description="local uses this machine's threads.")
    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection of type spark_connect.")
    remote: str | None = Field(None, repr=False, description="A Spark Connect URL, such as sc://host:15002.")
    master: str | None = Field(None, min_length=1, description="A Spark master, such as spark://host:7077 or local[4].")
    config: dict[str, str] = Field({}, repr=False, description="Spark settings for the session that the run opens.")
    splits: int | None = Field(None, ge=1, description="The most tasks that read Parquet; by default, set by its size.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("config", mode="before")
    @classmethod
    def _settings_are_text(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return {name: str(entry).lower() if isinstance(entry, bool) else str(entry) for name, entry in value.items()}

    @model_validator(mode="after")
    def _one_way_to_spark(self) -> Self:
        if self.type == "local" and (given := sorted(self.model_fields_set - {"type"})):
            raise ValueError(f"{given[0]!r} is a setting of Spark: add 'type': 'spark'")
        if sum(way is not None for way in (self.conn_id, self.remote, self.master)) > 1:
            raise ValueError("give only one of 'conn_id', 'remote' and 'master'")
        if self.remote is not None and not self.remote.startswith("sc://"):
            raise ValueError("'remote' is a Spark Connect URL, sc://host:port; any other address is a 'master'")
        if self.master and self.master.startswith("sc://"):
            raise ValueError("a Spark Connect URL goes in 'remote', not in 'master'")
        return self

    def secrets(self) -> Iterator[str]:
        parameters = {name: unquote(value) for name, value in re.findall(r";([^=;]+)=([^;]+)", self.remote or "")}
        yield from secret_values(parameters | self.config)
