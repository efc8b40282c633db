"""Refuse a job whose writes would land in what it reads."""

from __future__ import annotations

from fnmatch import fnmatchcase
from itertools import product

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.listing import split_glob
from pca_ops.errors import TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import IcebergLocation, paths_of


def refuse_overlaps(job: Job, connections: Connections) -> None:
    roles = {"source": job.source, "target": job.target if job.transforms else None, "model": job.model}
    paths = {role: _paths(role, location, connections) for role, location in roles.items()}
    for first, second in (("source", "target"), ("source", "model"), ("target", "model")):
        for one, other in product(paths[first], paths[second]):
            # A model's folder can hold other things: it reads only its own subfolders.
            if _reaches(one, other) or (second == "target" and other.holds(one)):
                raise TargetError(
                    f"The {second} {other} overlaps the {first} {one}, so a run would overwrite its "
                    "input or read its own output. Keep them apart."
                )


def _paths(role: str, location: object, connections: Connections) -> list[StoragePath]:
    if not isinstance(location, IcebergLocation):
        return list(map(connections.path, paths_of(location)))
    from pca_ops.connectors.iceberg.connector import open_table

    with open_table(location, connections, must_exist=role == "source") as table:
        folder = table.folder()
    return [folder] if folder else []


def _reaches(read: StoragePath, written: StoragePath) -> bool:
    """Whether reading a file, folder or glob would take in what is written to a place."""
    with reading(read):
        root, pattern = split_glob(read)
    if not pattern or read.holds(written) or not root.holds(written):
        return read.holds(written)
    parts = [part for part in written.canonical.removeprefix(root.canonical).split("/") if part]
    wildcards = pattern.split("/")
    for wildcard, part in zip(wildcards, parts, strict=False):
        if wildcard == "**":
            return True
        if not fnmatchcase(part, wildcard):
            return False
    return len(parts) >= len(wildcards) or not written.path.endswith(".parquet")
