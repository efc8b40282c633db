"""A model's numbered, immutable versions, and which of them is in force on a date."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Literal, Self

from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.data.output import SIDE_TABLES
from pca_ops.errors import ModelError, listed
from pca_ops.linalg.rows import T
from pca_ops.model.projection import Projection
from pca_ops.spec.locations import Location
from pca_ops.store.format import decode_model, encode_model
from pca_ops.store.shelf import FolderShelf, Shelf

STAMP = "%Y%m%dT%H%M%S.%fZ"
STAMP_PATTERN = r"\d{8}T\d{6}\.\d{6}Z"


@dataclass(frozen=True, order=True)
class Entry:
    """Ordered by precedence: a later date wins, and on one date the later version."""

    as_of: datetime
    version: int
    retired: bool


class ModelStore:
    """Creating `versions/N.npz` is the one commit point. The empty files under `dates/` only save opening each."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf

    @classmethod
    def open(cls, location: Location, connections: Connections, must_exist: bool = False) -> Self:
        if location.path:
            return cls(FolderShelf(connections.place(location), location))
        from pca_ops.store.database import DatabaseShelf

        return cls(DatabaseShelf(partial(connections.session, location, must_exist), location))

    def entries(self) -> list[Entry]:
        numbers = [int(name[:-4]) for name in self.shelf.names("versions") if re.fullmatch(r"\d+\.npz", name)]
        if not numbers:
            return []
        marks = (re.fullmatch(rf"(\d+)_({STAMP_PATTERN})", name) for name in self.shelf.names("dates"))
        dates = {int(mark[1]): datetime.fromisoformat(mark[2]) for mark in marks if mark}
        retired = {int(name) for name in self.shelf.names("retired") if name.isdigit()}
        return sorted(Entry(dates.get(n) or _date(self.load(n)), n, n in retired) for n in numbers)

    def load(self, version: int) -> Projection:
        try:
            content = self.shelf.get(f"versions/{version:06}.npz")
        except FileNotFoundError:
            known = sorted((entry.version for entry in self.entries()), reverse=True)
            raise ModelError(f"{self.shelf} has no version {version}. Its versions: {listed(known)}.") from None
        model = decode_model(content, f"Version {version} of {self.shelf}")
        if model.version != version:
            raise ModelError(f"The file of version {version} in {self.shelf} holds version {model.version}.")
        return model

    def find(self, version: int | Literal["latest"] | None, as_of: datetime | None) -> Projection | None:
        """A pinned version, else the one in force."""
        if isinstance(version, int):
            return self.load(version)
        entry = in_force(self.entries(), datetime.max.replace(tzinfo=UTC) if version else as_of)
        return self.load(entry.version) if entry else None

    def require(self, version: int | Literal["latest"] | None, as_of: datetime | None = None) -> Projection:
        if model := self.find(version, as_of):
            return model
        state = "Every version is retired" if self.entries() else "No model is stored"
        raise ModelError(f"{state} in {self.shelf}. Check the location, or fit one first with mode='fit' or 'auto'.")

    def commit(
        self, finish: Callable[[Projection | None], Projection], as_of: datetime | None
    ) -> tuple[Projection, bool]:
        """Store what `finish` makes of the version in force, unless it returns that version. True if it is new.

        A run that loses the race for a number starts over, and so sees the winner's version.
        """
        while True:
            entries = self.entries()
            entry = in_force(entries, as_of)
            current = self.load(entry.version) if entry else None
            model = finish(current)
            if model is current:
                return model, False
            version = max((entry.version for entry in entries), default=0) + 1
            model = replace(model, version=version, as_of=as_of or datetime.now(UTC))
            if self.shelf.put(f"versions/{version:06}.npz", encode_model(model), overwrite=False):
                return model, True

    def complete(self, model: Projection) -> None:
        """Write what follows from a version, unless it is there: the run that stored it may have died just after."""
        version = model.version or 0
        if not self.shelf.has_table("variance", version):
            self.shelf.put(f"dates/{version:06}_{_date(model):{STAMP}}", b"", overwrite=True)
            for kind in ("loadings", "variance"):
                self.shelf.put_table(kind, version, SIDE_TABLES[kind](model))

    def retire(self, version: int, retired: bool = True) -> None:
        """Take a version out of force, or put it back. It stays readable, and a run can still pin it."""
        if version not in [entry.version for entry in self.entries()]:
            self.load(version)
        if retired:
            self.shelf.put(f"retired/{version:06}", b"", overwrite=True)
        else:
            self.shelf.delete(f"retired/{version:06}")


def read_store(location: Location, use: Callable[[ModelStore], T]) -> T:
    """Use a store outside a run, with a run's care for errors and secrets."""
    control = Control()
    control.hide(*location.secrets())
    return control.supervise(lambda: use(ModelStore.open(location, Connections(control), must_exist=True)))


def in_force(entries: list[Entry], as_of: datetime | None) -> Entry | None:
    """The newest version that is not after the date; before the first version, the first."""
    live = [entry for entry in entries if not entry.retired]
    if not live:
        return None
    limit = max(as_of or datetime.now(UTC), live[0].as_of)
    return max(entry for entry in live if entry.as_of <= limit)


def _date(model: Projection) -> datetime:
    assert model.as_of, "a stored model has a date"
    return model.as_of
