"""A path on a local disk or an object store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

_TIME_FIELDS = ("mtime", "LastModified", "last_modified", "created")
_VERSION_FIELDS = ("ETag", "etag", "generation", *_TIME_FIELDS)


@dataclass(frozen=True)
class StoragePath:
    """A file, folder or glob, with the file system that opens it. Its methods raise that client's errors."""

    fs: AbstractFileSystem
    path: str

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0] or "/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def canonical(self) -> str:
        """Equal for two spellings of one path."""
        return os.path.realpath(self.path) if self.is_local else str(self)

    def resolved(self) -> Self:
        """The same path, with any links followed."""
        return replace(self, path=self.canonical) if self.is_local else self

    def holds(self, other: StoragePath) -> bool:
        """Whether `other` is this path or lies inside it."""
        return f"{other.canonical}/".startswith(f"{self.canonical.rstrip('/')}/")

    def details(self) -> dict[str, Any] | None:
        """What fsspec's `info` tells, or None if nothing is there. Its `exists` and `isfile` would hide any error."""
        try:
            return dict(self.fs.info(self.path))
        except FileNotFoundError:
            return None

    def names(self) -> list[str]:
        """The names of what lies directly in this folder; none if it does not exist."""
        try:
            if self.is_local:
                return os.listdir(self.path)
            paths = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self.path]

    def files(self) -> dict[str, dict[str, Any]]:
        """The details of every file below this folder, by relative path. A folder that cannot be listed is an error."""
        if self.is_local:
            return dict(_local_files(self))
        # fsspec's own walk skips the folders that it cannot list. Object stores have a `find` that does not walk.
        strict = {"on_error": "raise"} if type(self.fs).find is AbstractFileSystem.find else {}
        prefix = f"{self.path.rstrip('/')}/"
        try:
            found = self.fs.find(self.path, detail=True, **strict)
        except FileNotFoundError:
            if self.details():
                raise
            return {}
        return {
            path.removeprefix(prefix): found[path]
            for path in found
            if path.startswith(prefix) and not path.endswith("/") and found[path]["type"] != "directory"
        }

    def remove(self) -> None:
        """Remove this file, if it is there."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path)


def stamp(details: dict[str, Any]) -> tuple[object, ...]:
    """Changes whenever the file does."""
    return details["size"], details.get("ino"), next(filter(None, map(details.get, _VERSION_FIELDS)), 0)


def written_at(details: dict[str, Any]) -> float:
    """When a file was last written, in seconds; 0 where its store does not tell."""
    when = next(filter(None, map(details.get, _TIME_FIELDS)), 0)
    return when.timestamp() if isinstance(when, datetime) else float(when)


def _local_files(folder: StoragePath) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        entries = list(os.scandir(folder.path))
    except FileNotFoundError:
        return
    for entry in entries:
        if not entry.is_dir():
            with suppress(FileNotFoundError):  # A link that leads nowhere is listed, so that reading it fails.
                found = entry.stat(follow_symlinks=entry.is_file())
                yield entry.name, {"type": "file", "size": found.st_size, "ino": found.st_ino, "mtime": found.st_mtime}
        elif not (entry.is_symlink() and (folder / entry.name).holds(folder)):  # A link upwards would never end.
            for name, details in _local_files(folder / entry.name):
                yield f"{entry.name}/{name}", details
