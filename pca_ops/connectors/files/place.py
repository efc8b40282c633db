"""A path on a local disk or an object store."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified")


@dataclass(frozen=True)
class Place:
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
        """Equal for two spellings of one place."""
        return os.path.realpath(self.path) if self.is_local else str(self)

    def holds(self, other: Place) -> bool:
        """Whether `other` is this place or lies inside it."""
        return f"{other.canonical}/".startswith(f"{self.canonical.rstrip('/')}/")

    def files(self) -> dict[str, dict[str, Any]]:
        """The details of every file below this folder, by relative path."""
        prefix = f"{self.path.rstrip('/')}/"
        files: dict[str, dict[str, Any]] = {}
        for path, details in self.fs.find(self.path, detail=True).items():
            name = path.removeprefix(prefix)
            if details.get("islink") and os.path.isdir(path):
                if not (self / name).holds((self / name).parent):  # A link to a folder above would never end.
                    files |= {f"{name}/{inner}": found for inner, found in (self / name).files().items()}
            elif path.startswith(prefix) and not path.endswith("/") and details["type"] != "directory":
                files[name] = details
        return files


def stamp(details: dict[str, Any]) -> tuple[object, ...]:
    """Changes whenever the file does."""
    return details["size"], details.get("ino"), next((details[name] for name in _VERSION_FIELDS if name in details), 0)
