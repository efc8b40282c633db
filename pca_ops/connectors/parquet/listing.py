"""Which files a Parquet path stands for, and what their folders' names say."""

from __future__ import annotations

import errno
import glob
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.path import StoragePath, stamp
from pca_ops.connectors.files.tables import enclosing_table, table_among
from pca_ops.errors import DataError, listed
from pca_ops.spec.values import natural_order

MAX_FILES = 100_000
_PARQUET_NAME = re.compile(r"[^.]*|.*\.(parquet|parq|pq|pqt)(\.[a-z0-9]+)?", re.IGNORECASE)
_SPARE_NAME = re.compile(r".*(\.(tmp|temp|crc|bak|part|inprogress|_copying_)|~)", re.IGNORECASE)
_TEXT_NAME = re.compile(r".*\.(csv|tsv|txt)(\.\w+)?", re.IGNORECASE)
_GLOB = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    """The files of a source at one moment."""

    root: StoragePath  # the file's folder, the folder, or the part of the glob before its first wildcard
    stamps: dict[str, tuple[object, ...]]  # by relative path, in reading order
    skipped: list[str] = field(default_factory=list)  # the files that were not to be kept


def list_parquet(paths: Sequence[StoragePath], keep: Callable[[list[str]], list[str]] = list) -> Listing:
    """The Parquet files that some files' paths, folders or globs stand for. `keep` chooses among their names."""
    listings = []
    for path in paths:
        with reading(path):
            listings.append(_list(path))
    whole = listings[0] if len(listings) == 1 else _joined(listings)
    root, stamps = whole.root, {name: whole.stamps[name] for name in keep(list(whole.stamps))}
    if len(stamps) > MAX_FILES:
        raise DataError(
            f"{named(paths)} holds {len(stamps):,} files, and the limit is {MAX_FILES:,}. Compact them first."
        )
    if root.is_local:
        with reading(root):
            _refuse_second_links(root, set(stamps))
    return Listing(root, stamps, [name for name in whole.stamps if name not in stamps])


def named(paths: Sequence[StoragePath]) -> str:
    """One source's paths, for messages."""
    return str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more"


def _joined(listings: list[Listing]) -> Listing:
    """One after the other, below the folder that holds them all."""
    first = listings[0].root
    if other := next((found.root for found in listings if type(found.root.fs) is not type(first.fs)), None):
        raise DataError(f"The paths of one source must be on one kind of storage, and {first} and {other} are not.")
    folders = [_without_dots(found.root) for found in listings]
    root = replace(first, path=posixpath.commonpath([folder.path for folder in folders]))
    stamps: dict[str, tuple[object, ...]] = {}
    held: set[str] = set()  # with every link followed
    for folder, found in zip(folders, listings, strict=True):
        files = {(folder / name).canonical for name in found.stamps}
        if twice := files & held:
            raise DataError(f"Two of the source's paths hold {min(twice)}, whose rows would be read twice.")
        held |= files
        for name, mark in found.stamps.items():
            stamps[(folder / name).path.removeprefix(root.path).lstrip("/")] = mark
    return Listing(root, stamps)


def _without_dots(folder: StoragePath) -> StoragePath:
    if folder.is_local and folder.path != posixpath.normpath(folder.path):
        return replace(folder, path=folder.canonical)
    return folder


def _list(source: StoragePath) -> Listing:
    root, is_file, found = _find(source)
    folders = [root]
    if not is_file and root != source:  # A glob can pick a table's data and leave out its log.
        folders += {(root / name).parent for name in found}
    if table := table_among(root, found) or enclosing_table(folders):
        raise DataError(
            f"{source} reads from {table}. The files of a Delta or Iceberg table also hold deleted rows. Name a Delta "
            "table by its root and an Iceberg table by its catalog, and choose rows with 'filters'."
        )
    if is_file:
        names = list(found)
    else:
        visible = [name for name in found if not is_hidden(name)]
        names = [name for name in visible if _is_parquet(root / name, found[name]["size"])]
        if visible and not names and any(found[name]["size"] for name in visible):
            names = [name for name in visible if _TEXT_NAME.fullmatch(name)]
            if not names:
                raise DataError(f"{source} holds no Parquet file, only {listed(visible)}.")
    if names and _TEXT_NAME.fullmatch(names[0]) and not _PARQUET_NAME.fullmatch(names[0]):
        raise DataError(
            f"{root / names[0]} is CSV, which has no column types and is not read. Convert it first: "
            "pandas.read_csv('in.csv').to_parquet('in.parquet')."
        )
    return Listing(root, {name: stamp(found[name]) for name in sorted(names, key=natural_order)})


def is_hidden(relative_path: str) -> bool:
    """Whether Parquet's readers skip the file, for its own name or that of a folder above it."""
    *folders, name = relative_path.split("/")
    is_in_hidden = any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in folders)
    return is_in_hidden or name.startswith((".", "_"))


def split_glob(path: StoragePath) -> tuple[StoragePath, str]:
    """The folder before the first wildcard, and the rest. A name that exists, such as `run [a]`, has no wildcard."""
    parts = path.path.split("/")
    for count, part in enumerate(parts):
        if _GLOB.search(part) and ("*" in part or not replace(path, path="/".join(parts[: count + 1])).details()):
            return replace(path, path="/".join(parts[:count])), "/".join(parts[count:])
    return path, ""


def hive_values(relative_path: str) -> dict[str, str | None]:
    """The columns that a file's folders give, such as ds=2026-01-31."""
    pairs = (part.split("=", 1) for part in relative_path.split("/")[:-1] if "=" in part)
    return {unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def _refuse_second_links(root: StoragePath, names: set[str]) -> None:
    prefix = f"{root.canonical}/"
    reached = set(names)
    for name in sorted(names):
        real = os.path.realpath(prefix + name).removeprefix(prefix)
        if real != name and real in reached:
            raise DataError(
                f"In {root}, {name!r} is a link to {real!r}, whose rows would be read twice. Use a glob that leaves "
                "one of them out."
            )
        reached.add(real)


def _is_parquet(file: StoragePath, size: int) -> bool:
    if _SPARE_NAME.fullmatch(file.name) or file.name in ("README", "LICENSE"):
        return False
    if _PARQUET_NAME.fullmatch(file.name):
        # Hive and Athena write files with no extension; an empty one of those only marks a folder.
        return bool("." in file.name or size)
    return bool(
        size > 4 and not _TEXT_NAME.fullmatch(file.name) and file.fs.cat_file(file.path, start=0, end=4) == b"PAR1"
    )


def _matches(root: StoragePath, pattern: str) -> dict[str, dict[str, Any]]:
    whole = f"{glob.escape(root.path)}/{pattern}"
    if not root.is_local:
        return dict(root.fs.glob(whole, detail=True))
    _refuse_unreadable_folders(root, pattern)
    paths = glob.glob(whole, recursive=True, include_hidden=True)  # fsspec's stops at a link to a folder.
    return {path.rstrip("/"): root.fs.info(path) for path in paths if os.path.exists(path)}


def _refuse_unreadable_folders(root: StoragePath, pattern: str) -> None:
    """Python's glob would skip them in silence, and their rows with them."""
    parts = pattern.split("/")
    if parts[-1] == "**":
        parts.append("*")
    for depth in range(len(parts)):
        above = "/".join([glob.escape(root.path), *parts[:depth], ""])
        for folder in glob.glob(above, recursive=True):
            if not os.access(folder, os.R_OK | os.X_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)


def _find(source: StoragePath) -> tuple[StoragePath, bool, dict[str, dict[str, Any]]]:
    """The root, whether the path is one file, and the details of each file by relative path."""
    if details := source.details():
        if details["type"] == "directory":
            return source, False, source.files()
        return source.parent, True, {source.name: details}

    root, pattern = split_glob(source)
    if not pattern:
        raise DataError(f"The source {source} does not exist. Check the path.")
    found: dict[str, dict[str, Any]] = {}
    for path, details in _matches(root, pattern).items():
        name = path.removeprefix(f"{root.path}/")
        if details["type"] == "directory":
            found |= {f"{name}/{inner}": file for inner, file in (root / name).files().items()}
        else:
            found[name] = details
    if not found:
        raise DataError(f"The source {source} matches no file. Check the path. In a glob, write [[] for a [.")
    return root, False, found
