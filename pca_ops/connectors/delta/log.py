"""A Delta table's log, and a local copy of the part of it that one version needs.

deltalake reads the copy, so every request goes through the client that the rest of the job uses, with its credentials.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq

from pca_ops.connectors.files.path import StoragePath, stamp
from pca_ops.connectors.files.tables import DELTA_LOG
from pca_ops.errors import DataError

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.([\w-]{36}))?\.(?:parquet|json)")
_REQUESTS_AT_ONCE = 16


class DeltaLog:
    """Its methods raise the errors of the table's file system."""

    def __init__(self, root: StoragePath, scratch: Path) -> None:
        self.root, self.folder = root, root / DELTA_LOG
        self.local_root, self.local_folder = scratch, scratch / DELTA_LOG
        self._copied: dict[str, object] = {}  # each file's stamp

    def fetch(self, wanted: int | None) -> int | None:
        """Make the copy end at a version, by default the newest, and return its number. None if there is no table."""
        stamps = {name: stamp(details) for name, details in self.folder.files().items()}
        commits = {int(found[1]) for name in stamps if (found := _COMMIT.fullmatch(name))}
        checkpoints = _whole_checkpoints(stamps)
        if not commits and not checkpoints:
            return None
        newest = max([*commits, *checkpoints])
        version = newest if wanted is None else wanted
        if version > newest:
            raise DataError(f"The Delta table {self.root} has no version {version}. Its newest is {newest}.")
        start = max((number for number in checkpoints if number <= version), default=-1)
        if wanted is not None and not commits.issuperset(range(start + 1, version + 1)):
            raise DataError(f"The log of the Delta table {self.root} no longer reaches back to version {version}.")

        # Not only those that were listed: a listing may miss a commit and show the next.
        checkpoint = checkpoints.get(start, [])
        names = [*checkpoint, *map(commit_name, range(start + 1, version + 1))]
        self._copy({name: stamps.get(name) for name in names})
        sidecars = [sidecar for name in checkpoint for sidecar in _sidecars(self.local_folder / name)]
        self._copy({name: stamps.get(name) for name in sidecars})
        self._drop_all_but({*names, *sidecars})
        return version

    def _copy(self, stamps: dict[str, object]) -> None:
        def copy(name: str) -> None:
            file, local = self.folder / name, self.local_folder / name
            local.parent.mkdir(parents=True, exist_ok=True)
            file.fs.get_file(file.path, str(local))
            self._copied[name] = stamps[name]

        outdated = [name for name, found in stamps.items() if not found or self._copied.get(name) != found]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(copy, outdated))

    def _drop_all_but(self, names: set[str]) -> None:
        self._copied = {name: self._copied[name] for name in names}
        for file in self.local_folder.iterdir():
            if file.is_file() and file.name not in names:
                file.unlink()


def commit_name(version: int) -> str:
    """The name of a version's file in the log."""
    return f"{version:020}.json"


def _whole_checkpoints(names: Iterable[str]) -> dict[int, list[str]]:
    """The files of one checkpoint for each version that has any. One in many parts may still be unfinished."""
    parts: dict[tuple[int, int, str | None], list[str]] = {}
    for name in sorted(names):
        if found := _CHECKPOINT.fullmatch(name):
            version, count, identity = found.groups()
            parts.setdefault((int(version), int(count or 1), identity), []).append(name)
    return {version: files for (version, count, _), files in parts.items() if len(files) == count}


def _sidecars(checkpoint: Path) -> list[str]:
    """The files to which a checkpoint of the second kind leaves its actions."""
    if checkpoint.suffix == ".json":
        actions = [json.loads(line) for line in checkpoint.read_bytes().splitlines() if line]
    else:
        with pq.ParquetFile(checkpoint) as file:
            actions = file.read(["sidecar"]).to_pylist() if "sidecar" in file.schema_arrow.names else []
    paths = (action["sidecar"]["path"] for action in actions if action.get("sidecar"))
    return [f"_sidecars/{unquote(path).rpartition('/')[2]}" for path in paths]
