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
from pca_ops.spec.locations import PathLocation


def refuse_table_overlaps(job: Job, tables: dict[str, Table], connections: Connections) -> None:
    """A table counts by its name, and by its folder where that can be compared with the job's paths."""
    details = {role: table.details() for role, table in tables.items() if table.exists()}
    names = [[found.get(key) for key in ("Catalog", "Database", "Table", "Name")] for found in details.values()]
    if len(names) == 2 and names[0] == names[1] and any(names[0]):
        raise TargetError(f"The source is the target, {tables['target']}, whose rows a run replaces. Use another.")
    paths = {role: _path(found["Location"]) for role, found in details.items() if "Location" in found}
    on_s3 = any(isinstance(location, PathLocation) and location.path.startswith("s3") for location in job.locations)
    folders = {
        role: PathLocation.model_construct(path=path)
        for role, path in paths.items()
        if path.startswith("/") or (on_s3 and path.startswith("s3:"))
    }
    refuse_overlaps(job.model_copy(update=folders), connections)

    if "source" in details and "source" not in paths and job.transforms and job.target:
        written = (
            connections.place(job.target).canonical if isinstance(job.target, PathLocation) else paths.get("target")
        )
        if written and _reads(tables["source"], written):
            raise TargetError(
                f"The source, {tables['source']}, reads the files of the target {job.target}, so a run would "
                "overwrite its input or read its own output. Keep them apart."
            )


def _reads(view: Table, path: str) -> bool:
    with view.cluster.running():
        files = view.read().inputFiles()
    return any(f"{_path(unquote(file))}/".startswith(f"{path.rstrip('/')}/") for file in files)


def _path(uri: str) -> str:
    """Hadoop's URI, as `Place.canonical` spells it."""
    path = re.sub(r"^file:/+", "/", re.sub(r"^s3[an]:", "s3:", uri))
    return os.path.realpath(path) if path.startswith("/") else path
