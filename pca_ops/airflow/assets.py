"""A task's target and model as Airflow assets.

Both go out through aliases. A declared outlet would have to be known when the DAG is parsed, would fire on every
success, and would fail the task wherever another DAG gives the same URI another name.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from airflow.sdk import Asset, AssetAlias

from pca_ops.control import log

if TYPE_CHECKING:
    from airflow.sdk import Context

    from pca_ops.airflow.operator import PCAOperator
    from pca_ops.pipeline.outcome import Outcome
    from pca_ops.spec.locations import Location
    from pca_ops.spec.mappings import ModelLike, TargetLike

_EVENT_FIELDS = ("model_version", "fitted", "rows_written", "n_components", "partition", "partitions")
_MOST_RATIOS = 100


def target_alias(dag_id: str, task_id: str) -> AssetAlias:
    """Whatever target that task writes, also a templated or mapped one."""
    return AssetAlias(f"{dag_id}.{task_id}.target")


def model_alias(dag_id: str, task_id: str) -> AssetAlias:
    """Whatever model that task fits, also a templated or mapped one."""
    return AssetAlias(f"{dag_id}.{task_id}.model")


def asset_of(location: TargetLike | ModelLike) -> Asset:
    """The asset of a target or a model, whichever task writes it."""
    from pca_ops.spec.locations import parse_location

    return Asset(_uri(parse_location(location)))


def missing_aliases(outlets: Iterable[Any], dag_id: str, task_id: str) -> list[AssetAlias]:
    return [alias for alias in (target_alias(dag_id, task_id), model_alias(dag_id, task_id)) if alias not in outlets]


def announce(task: PCAOperator, run: Outcome, context: Context) -> None:
    """Record the events. Airflow sends them only if the task then succeeds."""
    if (events := context.get("outlet_events")) is None:
        return
    result = run.result.to_dict()
    extra = {name: result[name] for name in _EVENT_FIELDS if name in result}
    extra["explained_variance_ratio"] = result["explained_variance_ratio"][:_MOST_RATIOS]
    declared = [outlet for outlet in task.outlets if isinstance(outlet, Asset)]
    for asset in declared:
        events[asset].extra = {**extra, **events[asset].extra}
    for alias, location in (
        (target_alias(task.dag_id, task.task_id), run.job.transforms and run.job.target),
        (model_alias(task.dag_id, task.task_id), _fitted(run, context) and run.job.model),
    ):
        if not location or not task.assets or alias not in task.outlets:
            continue
        try:
            asset = Asset(_uri(location))
        except ValueError as error:  # The rows are published by now, so this must not fail the task.
            log.warning("Airflow takes no asset for %s (%s). Name one in the task's outlets.", location, error)
            continue
        if all(asset.uri != outlet.uri for outlet in declared):
            events[alias].add(asset, extra)


def _fitted(run: Outcome, context: Context) -> bool:
    """A retry reuses the version that a failed try stored, and that nobody has yet heard of."""
    if context["ti"].try_number == 1 or run.job.mode != "auto" or not run.version:
        return run.result.fitted
    return run.result.fitted or (run.version.as_of == run.job.as_of and not run.version.alignment)


def path_uri(path: str) -> str:
    """Absolute, and without a password or a query."""
    from pca_ops.spec.secrets import without_secrets

    scheme, separator, rest = path.partition("://")
    if separator and scheme != "file":
        return quote(without_secrets(path).partition("?")[0].rstrip("/"), safe=":/@=*")
    return f"file://{quote(os.path.abspath(os.path.expanduser(rest if separator else path)), safe='/=*')}"


def _uri(location: Location) -> str:
    from pca_ops.spec.locations import DatabaseLocation, IcebergLocation, PathLocation, StoreLocation
    from pca_ops.spec.secrets import without_secrets

    if isinstance(location, PathLocation):
        return path_uri(location.path)
    database = quote(getattr(location, "conn_id", None) or "spark", safe="")
    if isinstance(location, DatabaseLocation) and location.url:
        database = _address(without_secrets(location.url))
    if isinstance(location, IcebergLocation) and location.catalog:
        database = _address(location.catalog_name)
    if isinstance(location, StoreLocation):
        return f"model://{database}/{quote(location.name)}"
    return f"table://{database}/{quote(getattr(location, 'table', ''))}"


def _address(url: str) -> str:
    """The host and the path of a database's or a catalog's URL."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2] or parts.scheme.partition("+")[0] or "iceberg"
    return f"{host}/{quote(parts.path.strip('/'))}"
