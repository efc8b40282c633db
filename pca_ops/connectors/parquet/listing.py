"""Which files a Parquet path stands for, and what their folders' names say."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from pca_ops.connectors.files.place import Place, stamp
from pca_ops.errors import DataError, listed
from pca_ops.spec.values import natural_order

MAX_FILES = 100_000
_PARQUET_NAME = re.compile(r"[^.]*|.*\.(parquet|parq|pq|pqt)(\.[a-z0-9]+)?", re.IGNORECASE)
_SPARE_NAME = re.compile(r".*(\.(tmp|temp|crc|bak|part|inprogress|_copying_)|~)", re.IGNORECASE)
_TEXT_NAME = re.compile(r".*\.(csv|tsv|txt)(\.\w+)?", re.IGNORECASE)
_GLOB = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    root: Place  # the file's folder, the folder, or the part of the glob before its first wildcard
    stamps: dict[str, tuple[object, ...]]  # by relative path, in reading order


def list_parquet(place: Place) -> Listing:
    root, is_file, found = _find(place)
    if any("_delta_log" in name.split("/") or name.endswith(".metadata.json") for name in found):
        raise DataError(
            f"{place} is a Delta or Iceberg table, whose folder also holds deleted rows. Export it to plain Parquet."
        )
    if is_file:
        names = list(found)
    else:
        visible = [name for name in found if not is_hidden(name)]
        names = [name for name in visible if _is_parquet(root / name, found[name]["size"])]
        if visible and not names and any(found[name]["size"] for name in visible):
            names = [name for name in visible if _TEXT_NAME.fullmatch(name)]
            if not names:
                raise DataError(f"{place} holds no Parquet file, only {listed(visible)}.")
    if names and _TEXT_NAME.fullmatch(names[0]) and not _PARQUET_NAME.fullmatch(names[0]):
        raise DataError(
            f"{root / names[0]} is CSV, which has no column types and is not read. Convert it first: "
            "pandas.read_csv('in.csv').to_parquet('in.parquet')."
        )
    if len(names) > MAX_FILES:
        raise DataError(f"{place} holds {len(names):,} files, and the limit is {MAX_FILES:,}. Compact them first.")
    if root.is_local:
        _refuse_links_within(root, set(names))
    return Listing(root, {name: stamp(found[name]) for name in sorted(names, key=natural_order)})


def is_hidden(relative_path: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in relative_path.split("/"))


def split_glob(place: Place) -> tuple[Place, str]:
    """The folder before the first wildcard, and the rest. A path with no wildcard has no rest."""
    if not (wildcard := _GLOB.search(place.path)):
        return place, ""
    root = place.path[: wildcard.start()].rpartition("/")[0]
    return replace(place, path=root), place.path[len(root) + 1 :]


def hive_values(relative_path: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative_path.split("/")[:-1] if "=" in part)
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def _refuse_links_within(root: Place, names: set[str]) -> None:
    prefix = f"{root.canonical}/"
    for name in sorted(names):
        real = os.path.realpath(prefix + name).removeprefix(prefix)
        if real != name and real in names:
            raise DataError(
                f"In {root}, {name!r} is a link to {real!r}, whose rows would be read twice. Use a glob that leaves "
                "one of them out."
            )


def _is_parquet(file: Place, size: int) -> bool:
    if _SPARE_NAME.fullmatch(file.name) or file.name in ("README", "LICENSE"):
        return False
    if _PARQUET_NAME.fullmatch(file.name):
        # Hive and Athena write files with no extension; an empty one of those only marks a folder.
        return bool("." in file.name or size)
    return bool(
        size > 4 and not _TEXT_NAME.fullmatch(file.name) and file.fs.cat_file(file.path, start=0, end=4) == b"PAR1"
    )


def _matches(pattern: Place) -> dict[str, dict[str, Any]]:
    if not pattern.is_local:
        return dict(pattern.fs.glob(pattern.path, detail=True))
    paths = glob.glob(pattern.path, recursive=True, include_hidden=True)  # fsspec's stops at a link to a folder.
    return {path.rstrip("/"): pattern.fs.info(path) for path in paths if os.path.exists(path)}


def _find(place: Place) -> tuple[Place, bool, dict[str, dict[str, Any]]]:
    """The root, whether the path is one file, and the details of each file by relative path."""
    try:
        details = place.fs.info(place.path)
    except FileNotFoundError:
        pass
    else:
        if details["type"] == "directory":
            return place, False, place.files()
        return place.parent, True, {place.name: details}

    found: dict[str, dict[str, Any]] = {}
    root, pattern = split_glob(place)
    for path, details in (_matches(place) if pattern else {}).items():
        name = path.removeprefix(f"{root.path}/")
        inside = (root / name).files() if details["type"] == "directory" else None
        found |= {name: details} if inside is None else {f"{name}/{key}": value for key, value in inside.items()}
    if not found:
        raise DataError(f"The source {place} {'matches no file' if pattern else 'does not exist'}. Check the path.")
    return root, False, found
