"""Refuse a job on Spark whose writes would land in what it reads."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.overlap import refuse_overlaps
from pca_ops.engines.spark.catalog import Table
from pca_ops.errors import TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import PathLocation, paths_of

_SPELLINGS = {
    r"^file:/+": "/",
    r"^s3[an]:": "s3:",
    r"^gcs:": "gs:",
    r"^(?:abfss?|wasbs?|az)://([^@/]+)(?:@[^/]+)?": r"abfs://\1",
}


def refuse_table_overlaps(job: Job, tables: dict[str, Table], connections: Connections) -> None:
    """A table counts by its name, and by its folder where that can be compared with the job's paths."""
    details = {role: table.details() for role, table in tables.items() if table.exists()}
    names = [[found.get(key) for key in ("Catalog", "Database", "Table", "Name")] for found in details.values()]
    if len(names) == 2 and names[0] == names[1] and any(names[0]):
        raise TargetError(f"The source is the target, {tables['target']}, whose rows a run replaces. Use another.")
    paths = {role: _path(found["Location"]) for role, found in details.items() if "Location" in found}
    folders = {role: folder for role, path in paths.items() if (folder := _comparable(path, job))}
    refuse_overlaps(job.model_copy(update=folders), connections)

    if "source" in details and "source" not in paths and job.transforms and job.target:
        written = paths.get("target")
        if isinstance(job.target, PathLocation):
            written = connections.path(job.target).canonical
        if written and _reads(tables["source"], written):
            raise TargetError(
                f"The source, {tables['source']}, reads the files of the target {job.target}, so a run would "
                "overwrite its input or read its own output. Keep them apart."
            )


def _reads(view: Table, path: str) -> bool:
    with view.cluster.running():
        files = view.read().inputFiles()
    return any(f"{_path(unquote(file))}/".startswith(f"{path.rstrip('/')}/") for file in files)


def _comparable(path: str, job: Job) -> PathLocation | None:
    """A table's folder as a location, if it is on the local disk or on the store of one of the job's paths."""
    if path.startswith("/"):
        return PathLocation.model_construct(path=path)
    scheme = path.partition("://")[0]
    for location in (path for place in job.locations for path in paths_of(place)):
        if _path(location.path).startswith(f"{scheme}://"):
            return location.model_copy(update={"path": path})
    return None


def _path(uri: str) -> str:
    """Hadoop's URI, as `StoragePath.canonical` spells it."""
    for hadoops, ours in _SPELLINGS.items():
        uri = re.sub(hadoops, ours, uri)
    return os.path.realpath(uri) if uri.startswith("/") else uri
