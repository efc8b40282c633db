"""A model's numbered, immutable versions, and which of them is in force on a date."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal, Self

from pca_ops.connectors.connections import Connections
from pca_ops.data.side_tables import SIDE_TABLES
from pca_ops.errors import ModelError, listed
from pca_ops.linalg.rows import T
from pca_ops.model.version import FORMAT_1_PREFIX, Fit, Version
from pca_ops.spec.locations import ModelLocation, PathLocation
from pca_ops.store.blobs import BlobStore, FolderBlobStore
from pca_ops.store.format import decode_version, encode_version
from pca_ops.store.summaries import STAMP, STAMP_PATTERN, SummaryStore

_MARKER = re.compile(rf"(?P<number>\d+)_(?P<date>{STAMP_PATTERN})(_[0-9a-f]+(_(?P<window>[0-9a-f]+))?)?")


@dataclass(frozen=True, order=True)
class Entry:
    """What a listing tells of a version. Ordered by precedence: a later date wins, and on one date the later number."""

    as_of: datetime
    number: int
    retired: bool
    window: str | None  # the digest of the partitions that it was fitted on


class ModelStore:
    """Creating `versions/N.npz` is the one commit point. The empty markers under `dates/` save opening each."""

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs, self.summaries = blobs, SummaryStore(blobs)

    @classmethod
    def open(cls, location: ModelLocation, connections: Connections, must_exist: bool = False) -> Self:
        """`must_exist` stops SQLite from creating a database."""
        if isinstance(location, PathLocation):
            return cls(FolderBlobStore(connections.path(location), location))
        from pca_ops.store.database import DatabaseBlobStore

        return cls(DatabaseBlobStore(partial(connections.session, location, must_exist), location))

    def entries(self) -> list[Entry]:
        """One for each version, in the order in which they take effect."""
        if not (numbers := self._numbers()):
            return []
        markers, retired = self._markers(), self._retired()
        entries = []
        for number in numbers:
            found = markers.get(number, [])
            name = found[0] if len(found) == 1 else _marker_name(self.load(number))
            marker = _MARKER.fullmatch(name)
            assert marker
            entries.append(Entry(datetime.fromisoformat(marker["date"]), number, number in retired, marker["window"]))
        return sorted(entries)

    def load(self, number: int) -> Version:
        try:
            content = self.blobs.get(_version_key(number))
        except FileNotFoundError:
            known = sorted(self._numbers(), reverse=True)
            raise ModelError(f"{self.blobs} has no version {number}. Its versions: {listed(known)}.") from None
        version = decode_version(content, f"Version {number} of {self.blobs}", self._first_content)
        if version.number != number:
            raise ModelError(f"The file of version {number} in {self.blobs} holds version {version.number}.")
        return version

    def find(self, pinned: int | Literal["latest"] | None, as_of: datetime | None) -> Version | None:
        """A pinned version, else the one in force."""
        if isinstance(pinned, int):
            return self.load(pinned)
        entry = in_force(self.entries(), datetime.max.replace(tzinfo=UTC) if pinned else as_of)
        return self.load(entry.number) if entry else None

    def require(self, pinned: int | Literal["latest"] | None, as_of: datetime | None = None) -> Version:
        """As `find`, where having none is an error."""
        if version := self.find(pinned, as_of):
            return version
        state = "Every version is retired" if self.entries() else "No model is stored"
        raise ModelError(f"{state} in {self.blobs}. Check the location, or fit one first with mode='fit' or 'auto'.")

    def live(self, most: int) -> Iterator[Version]:
        """The newest versions that are not retired, each read when it is asked for."""
        yield from self._newest_first([entry for entry in self.entries() if not entry.retired][-most:])

    def predecessor(self, version: Version) -> Version | None:
        """The version that this one was aligned with, if it is still stored."""
        if version.alignment:
            with suppress(ModelError):
                return self.load(version.alignment["previous_version"])
        return None

    def family(self) -> str | None:
        """The family that a new version would join."""
        return next((version.family for version in self._newest_first(self.entries())), None)

    def format_1_features(self) -> str | None:
        """The digest of the features of the last version that is of format 1 and not retired."""
        versions = self._newest_first([entry for entry in self.entries() if not entry.retired])
        old = (version for version in versions if version.identity.startswith(FORMAT_1_PREFIX))
        return next((version.projection.schema.digest for version in old), None)

    def last_on_window(self, fit: Fit, as_of: datetime | None) -> Version | None:
        """The newest version, of this date if one is given, that was fitted on the same partitions."""
        if not (window := _window_digest(fit)):
            return None
        alike = [entry for entry in self.entries() if entry.window == window and not entry.retired]
        return next(self._newest_first([entry for entry in alike if as_of in (None, entry.as_of)]), None)

    def commit(self, choose: Callable[[Version | None], Fit], as_of: datetime | None) -> tuple[Version, bool]:
        """Store the fit that `choose` makes of the version in force, unless it returns a version. True if it is new.

        A run that loses the race for a number starts over, and so sees the winner's version.
        """
        while True:
            # The markers of a version that was removed keep its number from standing for a second one.
            used = {*self._markers(), *self._retired()}
            entries = self.entries()
            entry = in_force(entries, as_of)
            current = self.load(entry.number) if entry else None
            fit = choose(current)
            if isinstance(fit, Version):
                return fit, False
            identity = uuid.uuid4().hex
            relative = current or next(self._newest_first(entries), None)
            version = Version(
                **vars(fit),
                number=max(used | {entry.number for entry in entries}, default=0) + 1,
                as_of=as_of or datetime.now(UTC),
                identity=identity,
                family=relative.family if relative else identity,
            )
            if self.blobs.put(_version_key(version.number), encode_version(version), overwrite=False):
                return version, True

    def complete(self, version: Version) -> None:
        """Write the version's own tables and marker, unless they are there: its run may have died just after."""
        own, found = _marker_name(version), self._markers().get(version.number, [])
        if found == [own] and self.blobs.has_table("variance", version):
            return
        for kind in ("loadings", "variance"):
            self.blobs.put_table(kind, version, SIDE_TABLES[kind](version))
        self.blobs.put(f"dates/{own}", b"", overwrite=True)
        for stale in set(found) - {own}:
            self.blobs.delete(f"dates/{stale}")

    def retire(self, number: int, retired: bool = True) -> None:
        """Take a version out of force, or put it back. It stays readable, and a run can still pin it."""
        if number not in self._numbers():
            self.load(number)
        if retired:
            self.blobs.put(f"retired/{number:06}", b"", overwrite=True)
        else:
            self.blobs.delete(f"retired/{number:06}")

    def _newest_first(self, entries: list[Entry]) -> Iterator[Version]:
        """Those of these versions that can be read."""
        for entry in reversed(entries):
            with suppress(ModelError):
                yield self.load(entry.number)

    def _numbers(self) -> list[int]:
        return [int(name[:-4]) for name in self.blobs.names("versions") if re.fullmatch(r"\d+\.npz", name)]

    def _markers(self) -> dict[int, list[str]]:
        markers: dict[int, list[str]] = {}
        for marker in filter(None, map(_MARKER.fullmatch, self.blobs.names("dates"))):
            markers.setdefault(int(marker["number"]), []).append(marker[0])
        return markers

    def _retired(self) -> set[int]:
        return {int(name) for name in self.blobs.names("retired") if name.isdigit()}

    def _first_content(self) -> bytes:
        return self.blobs.get(_version_key(min(self._numbers())))


def read_store(location: ModelLocation, connections: Connections, use: Callable[[ModelStore], T]) -> T:
    """Use a store outside a run, with a run's care for errors and secrets."""
    control = connections.control
    control.hide(*location.secrets())
    return control.supervise(lambda: use(ModelStore.open(location, connections, must_exist=True)))


def in_force(entries: list[Entry], as_of: datetime | None) -> Entry | None:
    """The newest version that is not after the date; before the first version, the first."""
    live = [entry for entry in entries if not entry.retired]
    if not live:
        return None
    limit = max(as_of or datetime.now(UTC), live[0].as_of)
    return max(entry for entry in live if entry.as_of <= limit)


def _version_key(number: int) -> str:
    return f"versions/{number:06}.npz"


def _marker_name(version: Version) -> str:
    parts = [f"{version.number:06}", f"{version.as_of:{STAMP}}"]
    if not version.identity.startswith(FORMAT_1_PREFIX):
        parts += filter(None, [version.identity, _window_digest(version)])
    return "_".join(parts)


def _window_digest(fit: Fit) -> str | None:
    if not fit.window:
        return None
    return hashlib.sha256(repr(fit.window["partitions"]).encode()).hexdigest()[:16]
