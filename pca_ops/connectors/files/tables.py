"""Recognises the folders of Delta and Iceberg tables, whose files mean something only through their logs."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pca_ops.connectors.files.failures import is_lasting
from pca_ops.connectors.files.path import StoragePath

DELTA_LOG = "_delta_log"
# Each format's folder at a table's root, and how the name of a file in it ends.
_LOGS = {"Delta": (DELTA_LOG, ""), "Iceberg": ("metadata", ".metadata.json")}
_REQUESTS_AT_ONCE = 16


def is_delta_table(path: StoragePath) -> bool:
    """Whether a path is the root of a Delta table."""
    return _table_at((path, "Delta")) is not None


def enclosing_table(paths: Iterable[StoragePath]) -> str | None:
    """Describe a table that is one of these paths, or lies above one."""
    folders: dict[str, StoragePath] = {}
    for path in paths:
        spellings = [path]
        if path.is_local:
            spellings.append(replace(path, path=path.canonical))
        for folder in spellings:
            while folder.path not in folders and (folder.path != "/" or folder.is_local):
                folders[folder.path] = folder
                folder = folder.parent
    questions = [(folder, table_format) for folder in folders.values() for table_format in _LOGS]
    if all(folder.is_local for folder in folders.values()):
        return next(filter(None, map(_table_at, questions)), None)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return next(filter(None, pool.map(_table_at, questions)), None)


def table_among(root: StoragePath, names: Iterable[str]) -> str | None:
    """Describe a table whose log is among these files, which are given by their paths below `root`."""
    for name in names:
        for table_format, (log, ending) in _LOGS.items():
            above, found, below = f"/{name}".partition(f"/{log}/")
            if found and ending in below:
                return f"the {table_format} table {root}{above}"
    return None


def _table_at(question: tuple[StoragePath, str]) -> str | None:
    folder, table_format = question
    log, ending = _LOGS[table_format]
    try:
        details = (folder / log).details()
        if not details or details["type"] != "directory":
            return None
        names = (folder / log).names()
    except Exception as error:
        if not is_lasting(error):
            raise
        return None  # A role may be confined to its own folder.
    return f"the {table_format} table {folder}" if any(ending in name for name in names) else None
