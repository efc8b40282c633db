"""A model's numbered, immutable versions, and which of them is in force on a date."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Self

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.lease import Lease
from pca_ops.control import Control
from pca_ops.data.side_tables import SIDE_TABLES
from pca_ops.errors import ModelError, listed
from pca_ops.model.version import FORMAT_1_PREFIX, Fit, ModelStamp, Version
from pca_ops.spec.locations import ModelLocation, PathLocation
from pca_ops.store import format_1
from pca_ops.store.blobs import BlobStore, FolderBlobStore
from pca_ops.store.format import decode_version, encode_version
from pca_ops.store.lock import locked
from pca_ops.store.summaries import STAMP, STAMP_PATTERN, SummaryStore
from pca_ops.store.tags import TagStore

_MARKER = re.compile(rf"(?P<number>\d+)_(?P<date>{STAMP_PATTERN})(_(?P<identity>[0-9a-f]+)(_(?P<window>[0-9a-f]+))?)?")
_FORMAT_1_FAMILY, _FORMAT_1_STAMP = "format-1/family", "format-1/stamp"


@dataclass(frozen=True, order=True)
class Entry:
    """What a listing tells of a version. Ordered by precedence: a later date wins, and on one date the later number."""

    as_of: datetime
    number: int
    retired: bool
    window: str | None  # the digest of the partitions that it was fitted on
    identity: str | None  # None in format 1
    pruned: bool = False

    @classmethod
    def of(cls, marker_name: str, retired: set[int], pruned: bool = False) -> Self:
        """From the name of its marker."""
        marker = _MARKER.fullmatch(marker_name)
        assert marker
        number, as_of = int(marker["number"]), datetime.fromisoformat(marker["date"])
        return cls(as_of, number, number in retired, marker["window"], marker["identity"], pruned)


class ModelStore:
    """Creating `versions/N.npz` is the one commit point. The empty markers under `dates/` save opening each."""

    def __init__(self, blobs: BlobStore, control: Control) -> None:
        self.blobs, self.summaries, self.tags = blobs, SummaryStore(blobs), TagStore(blobs)
        self._control = control

    @classmethod
    def open(cls, location: ModelLocation, connections: Connections, must_exist: bool = False) -> Self:
        """`must_exist` stops SQLite from creating a database."""
        if isinstance(location, PathLocation):
            return cls(FolderBlobStore(connections.path(location), location), connections.control)
        from pca_ops.store.database import DatabaseBlobStore

        return cls(DatabaseBlobStore(partial(connections.session, location, must_exist), location), connections.control)

    def entries(self) -> list[Entry]:
        """One for each version, in the order in which they take effect."""
        return [entry for entry in self.history() if not entry.pruned]

    def history(self) -> list[Entry]:
        """As `entries`, with those that were pruned."""
        if not (numbers := self._numbers()):
            return []
        # A prune marks a version before it removes any of it, so its markers are listed last.
        markers, retired, pruned = self._markers(), self._retired(), self._markers("pruned")
        entries = [Entry.of(names[0], retired, pruned=True) for names in pruned.values()]
        for number in set(numbers) - set(pruned):
            found = markers.get(number, [])
            name = found[0] if len(found) == 1 else _marker_name(self.load(number))
            entries.append(Entry.of(name, retired))
        return sorted(entries)

    def load(self, number: int) -> Version:
        try:
            content = self.blobs.get(_version_key(number))
        except FileNotFoundError:
            raise self._absent(number) from None
        version = decode_version(content, f"Version {number} of {self.blobs}", self._format_1_family)
        if version.number != number:
            raise ModelError(f"The file of version {number} in {self.blobs} holds version {version.number}.")
        return version

    def find(self, pinned: int | str | None, as_of: datetime | None) -> Version | None:
        """The version that is pinned by a number, a tag or "latest", else the one in force."""
        if isinstance(pinned, str) and pinned != "latest":
            pinned = self.tags.number(pinned)
        if isinstance(pinned, int):
            version = self.load(pinned)
            self._require_stored(pinned)
            return version
        entry = in_force(self.history(), datetime.max.replace(tzinfo=UTC) if pinned else as_of)
        if entry and entry.pruned:
            raise ModelError(
                f"Version {entry.number} of {self.blobs} would be in force, but it was pruned. Choose another with "
                "'model_version', or fit one for this date with mode='fit'."
            )
        return self.load(entry.number) if entry else None

    def nearest(self, as_of: datetime | None) -> Version | None:
        """The version that a refit of this date follows: the one in force among those that were not pruned."""
        entry = in_force(self.entries(), as_of)
        return self.load(entry.number) if entry else None

    def require(self, pinned: int | str | None, as_of: datetime | None = None) -> Version:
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
                found = self.load(version.alignment["previous_version"])
                return found if found.family == version.family else None  # A copy's lies in another store.
        return None

    def family(self) -> str | None:
        """The family that a new version would join."""
        return next((version.family for version in self._newest_first(self.entries())), None)

    def format_1_stamp(self) -> ModelStamp | None:
        """The family and the features of the last version that is of format 1 and not retired."""
        with suppress(FileNotFoundError):
            family, features = self.blobs.get(_FORMAT_1_STAMP).decode().split()
            return ModelStamp(family, features)
        versions = self._newest_first([entry for entry in self.entries() if not entry.retired])
        return next((version.stamp for version in versions if version.identity.startswith(FORMAT_1_PREFIX)), None)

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
            used = self._marked_numbers()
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
            if self._create(version):
                return version, True

    def add_copy(self, version: Version) -> tuple[Version, bool]:
        """Store another store's version, unless this one has it. True if it is new.

        Targets know a version by its number too, so it keeps that unless this store has used it.
        """
        with self.locked() as lease:
            while True:
                used, entries = self._marked_numbers(), self.entries()
                for alike in self._newest_first([e for e in entries if e.identity in (None, version.identity)]):
                    if alike.identity == version.identity:
                        return alike, False
                used |= {entry.number for entry in entries}
                copy = replace(version, number=max(used) + 1) if version.number in used else version
                self.remember_format_1()
                lease.check()
                if self._create(copy):
                    return copy, True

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
        self._require_stored(number)
        if retired:
            self.blobs.put(f"retired/{number:06}", b"", overwrite=True)
        else:
            self.blobs.delete(f"retired/{number:06}")

    def tag(self, name: str, number: int) -> None:
        """Point a tag at a version, in one step."""
        self._require_stored(number)
        with self.locked() as lease:
            self._require_stored(number)
            lease.check()
            self.tags.put(name, number)

    def locked(self) -> AbstractContextManager[Lease]:
        """Keeps a version from being pruned while it is tagged, and from being copied here twice."""
        return locked(self.blobs, self._control)

    def remember_format_1(self) -> None:
        """Write down what only the files of format 1 tell, before a prune takes any or a copy joins them."""
        if any(not entry.identity for entry in self.entries()):
            self.blobs.put(_FORMAT_1_FAMILY, self._format_1_family().encode(), overwrite=False)
            if stamp := self.format_1_stamp():
                self.blobs.put(_FORMAT_1_STAMP, f"{stamp.family} {stamp.features}".encode(), overwrite=False)

    def mark_pruned(self, entry: Entry) -> None:
        """The commit point of a version's removal. The marker stays, with the version's number and date."""
        self.blobs.put(f"pruned/{entry.number:06}_{entry.as_of:{STAMP}}", b"", overwrite=True)

    def remove_pruned(self) -> None:
        """Remove what is left of the versions that are marked as pruned."""
        markers = self._markers()
        for number in sorted({*self._numbers(), *markers} & set(self._markers("pruned"))):
            version = None
            with suppress(ModelError):
                version = self.load(number)
            for kind in SIDE_TABLES:
                self.blobs.delete_table(kind, number, version)
            for name in markers.get(number, []):
                self.blobs.delete(f"dates/{name}")
            self.blobs.delete(_version_key(number))

    def _create(self, version: Version) -> bool:
        """False if its number is taken."""
        key = _version_key(version.number)
        if not self.blobs.put(key, encode_version(version), overwrite=False):
            return False
        if version.number in self._markers("pruned"):  # It was used and pruned since this writer chose it.
            self.blobs.delete(key)
            return False
        return True

    def _require_stored(self, number: int) -> None:
        if number not in self._numbers() or number in self._markers("pruned"):
            raise self._absent(number)

    def _absent(self, number: int) -> ModelError:
        pruned = self._markers("pruned")
        known = sorted(set(self._numbers()) - set(pruned), reverse=True)
        reason = ", since it was pruned" if number in pruned else ""
        return ModelError(f"{self.blobs} has no version {number}{reason}. Its versions: {listed(known)}.")

    def _newest_first(self, entries: list[Entry]) -> Iterator[Version]:
        """Those of these versions that can be read."""
        for entry in reversed(entries):
            with suppress(ModelError):
                yield self.load(entry.number)

    def _numbers(self) -> list[int]:
        return [int(name[:-4]) for name in self.blobs.names("versions") if re.fullmatch(r"\d+\.npz", name)]

    def _markers(self, folder: str = "dates") -> dict[int, list[str]]:
        markers: dict[int, list[str]] = {}
        for marker in filter(None, map(_MARKER.fullmatch, self.blobs.names(folder))):
            markers.setdefault(int(marker["number"]), []).append(marker[0])
        return markers

    def _retired(self) -> set[int]:
        return {int(name) for name in self.blobs.names("retired") if name.isdigit()}

    def _marked_numbers(self) -> set[int]:
        """The markers of a version that was removed keep its number from standing for a second one."""
        return {*self._markers(), *self._retired(), *self._markers("pruned")}

    def _format_1_family(self) -> str:
        """The identity of the store's first version."""
        with suppress(FileNotFoundError):
            return self.blobs.get(_FORMAT_1_FAMILY).decode()
        return format_1.identity_of(self.blobs.get(_version_key(min(self._numbers()))))


def read_store[T](
    location: ModelLocation, connections: Connections, use: Callable[[ModelStore], T], must_exist: bool = True
) -> T:
    """Use a store outside a run, with a run's care for errors and secrets."""
    control = connections.control
    control.hide(*location.secrets())
    return control.supervise(lambda: use(ModelStore.open(location, connections, must_exist)))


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
