"""The options of `read`."""

from __future__ import annotations

from pydantic import Field

from pca_ops.spec.base import Options
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.filters import Filters
from pca_ops.spec.locations import SourceOption
from pca_ops.spec.values import Names


class ReadOptions(Options):
    """Which rows and columns to read, and from where."""

    source: SourceOption
    columns: Names | None = Field(None, min_length=1)
    filters: Filters = Field([])
    engine: EngineOptions = Field(EngineOptions.model_construct(type="spark"))
