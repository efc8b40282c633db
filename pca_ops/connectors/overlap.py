"""Refuse a job whose writes would land in what it reads."""

from __future__ import annotations

from fnmatch import fnmatchcase

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.listing import split_glob
from pca_ops.errors import TargetError
from pca_ops.spec.job import Job
from pca_ops.spec.locations import PathLocation


def refuse_overlaps(job: Job, connections: Connections) -> None:
    roles = {"source": job.source, "target": job.target if job.transforms else None, "model": job.model}
    paths = {role: connections.path(location) for role, location in roles.items() if isinstance(location, PathLocation)}
    for first, second in (("source", "target"), ("source", "model"), ("target", "model")):
        if first not in paths or second not in paths:
            continue
        # A model's folder can hold other things: it reads only its own subfolders.
        if _reaches(paths[first], paths[second]) or (second == "target" and paths[second].holds(paths[first])):
            raise TargetError(
                f"The {second} {paths[second]} overlaps the {first} {paths[first]}, so a run would overwrite its "
                "input or read its own output. Keep them apart."
            )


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
