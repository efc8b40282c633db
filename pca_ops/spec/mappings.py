"""Types of the plain mappings that users write. Free of heavy imports, for DAG files."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict


class PathMapping(TypedDict, total=False):
    path: str
    conn_id: str
    storage_options: dict[str, Any]
    filters: Sequence[Sequence[Any]] | str


class PathListMapping(TypedDict, total=False):
    path: Sequence[str]
    conn_id: str
    storage_options: dict[str, Any]
    filters: Sequence[Sequence[Any]] | str


class DeltaMapping(PathMapping, total=False):
    format: Literal["delta"]
    version: int | str


class IcebergMapping(TypedDict, total=False):
    catalog: dict[str, Any] | str
    conn_id: str
    table: str
    version: int | str
    filters: Sequence[Sequence[Any]] | str


class TableMapping(TypedDict, total=False):
    conn_id: str
    url: str
    table: str
    filters: Sequence[Sequence[Any]] | str


class QueryMapping(TypedDict, total=False):
    conn_id: str
    url: str
    sql: str
    parameters: dict[str, Any]


class StoreMapping(TypedDict, total=False):
    conn_id: str
    url: str
    name: str


class KernelMapping(TypedDict, total=False):
    type: Literal["rbf", "poly", "cosine"]
    gamma: float
    degree: int
    coef0: float
    landmarks: int


class GroupByMapping(TypedDict, total=False):
    columns: list[str] | str
    min_rows: int
    otherwise: Literal["pooled", "drop", "error"]


class PivotMapping(TypedDict, total=False):
    columns: str
    values: str
    max_columns: int


class MonitorMapping(TypedDict, total=False):
    alpha: float
    max_fraction: float
    on_drift: Literal["warn", "fail"]


SourceLike = (
    str | Sequence[str] | PathMapping | PathListMapping | DeltaMapping | IcebergMapping | TableMapping | QueryMapping
)
TargetLike = str | PathMapping | DeltaMapping | IcebergMapping | TableMapping
ModelLike = str | PathMapping | StoreMapping
