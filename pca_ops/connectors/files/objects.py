"""What object stores share. Each adds a conditional write, and an upload in parts that shows only when committed."""

from __future__ import annotations

import os
import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import IO, Protocol

from pca_ops.connectors.files.failures import response_of
from pca_ops.connectors.files.path import StoragePath, written_at
from pca_ops.connectors.files.storage import Check, Promise, StagedFile, Storage
from pca_ops.connectors.lease import Claims
from pca_ops.errors import StorageError

# A write's condition is the version that the object must still have, or one of these two.
ABSENT, ANY = "absent", "any"
PART_BYTES = 16 * 2**20
_MOST_PARTS = 9000  # S3 takes 10,000.
_ATTEMPTS = 10
_CONFLICT_CODES = {"BlobAlreadyExists", "BlobNotFound", "InvalidBlockList", "NoSuchKey", "NoSuchUpload"}


class ConflictError(StorageError):
    """Another writer came first, so this write changed nothing."""


class Upload(Protocol):
    """One object, sent in parts."""

    def send(self, part: bytes) -> None: ...

    def commit(self, last_part: bytes) -> None: ...

    def abort(self) -> None: ...


class ObjectStore(Storage):
    """Many servers speak a store's protocol, and some ignore conditions. So those are proved, not assumed."""

    version_field: str  # in what fsspec's `info` returns

    @abstractmethod
    def write(self, file: StoragePath, content: bytes, condition: str) -> None:
        """Write an object in one request."""

    @abstractmethod
    def upload(self, file: StoragePath, condition: str) -> Upload:
        """Begin an upload whose commit is subject to the condition."""

    def unfinished(self, file: StoragePath) -> list[Upload]:
        """The uploads to this object that the store would keep for ever."""
        return []

    def version(self, file: StoragePath) -> str:
        """The condition that holds until the object is written again."""
        details = file.details()
        return str(details[self.version_field]) if details and details["type"] == "file" else ABSENT

    def promises(self) -> set[Promise]:
        kept = {Promise.ATOMIC_PUBLISH}
        if self.needs <= kept:
            return kept
        # A probe that a killed run leaves must go with the next: as a silent claim, or by having the same name.
        probe = self.lock_folder / uuid.uuid4().hex if Promise.LOCK in self.needs else self.dataset / ".pca-probe"
        try:
            # More than twice, since another run may remove it in between.
            if not all(self.wrote(probe, b"", ABSENT) for _ in range(_ATTEMPTS)):
                kept.add(Promise.CREATE_IF_ABSENT)
            if Promise.LOCK in self.needs and Promise.CREATE_IF_ABSENT in kept:
                version = self.version(probe)
                probe.remove()
                if not self.wrote(probe, b"", version):
                    kept.add(Promise.LOCK)
        except Exception as error:
            if response_of(error)[0] != HTTPStatus.NOT_IMPLEMENTED:
                raise
        finally:
            with suppress(Exception):
                probe.remove()
        return kept

    def wrote(self, file: StoragePath, content: bytes, condition: str) -> bool:
        """Write an object, or return False if the condition does not hold."""
        with suppress(ConflictError), _conflicts(file):
            self.write(file, content, condition)
            return True
        return False

    def stage(self, destination: StoragePath) -> StagedFile:
        return _StagedObject(self, destination)

    def put(self, file: StoragePath, content: bytes, overwrite: bool) -> bool:
        if not overwrite:
            return self.wrote(file, content, ABSENT)
        self.write(file, content, ANY)
        return True

    def claims(self) -> Claims:
        return _Claims(self)

    def copy(self, source: StoragePath, destination: StoragePath) -> None:
        source.fs.cp_file(source.path, destination.path)


@contextmanager
def _conflicts(file: StoragePath) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        status, code = response_of(error)
        if isinstance(error, FileExistsError) or status == HTTPStatus.PRECONDITION_FAILED or code in _CONFLICT_CODES:
            raise ConflictError(f"Other runs kept replacing {file}, so this one published nothing.") from None
        raise


class _StagedObject:
    """Staged on the local disk, then uploaded.

    Under a lock, the commit's condition is a version that was read before the lock was last checked. So a run that
    loses its lock at any later moment cannot overwrite what the next holder published.
    """

    def __init__(self, store: ObjectStore, destination: StoragePath) -> None:
        self._store, self._destination = store, destination
        self._earlier = store.unfinished(destination)
        self._upload: Upload | None = None
        self._last_part: bytes | None = None  # None until every other part has been sent
        self._condition = ANY
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def prepare(self, check: Check) -> None:
        self._abort()
        if Promise.LOCK in self._store.needs:
            self._condition = self._store.version(self._destination)
        size = self.file.seek(0, os.SEEK_END)
        part_bytes = PART_BYTES * (1 + size // (PART_BYTES * _MOST_PARTS))
        self.file.seek(0)
        if size > part_bytes:
            self._upload = self._store.upload(self._destination, self._condition)
            with suppress(ConflictError), _conflicts(self._destination):  # `publish` then starts over.
                while size - self.file.tell() > part_bytes:
                    check()
                    self._upload.send(self.file.read(part_bytes))
                self._last_part = self.file.read()
        else:
            self._last_part = self.file.read()

    def publish(self, check: Check) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            check()
            try:
                self._commit()
                break
            except ConflictError:
                if not attempts_left:
                    raise
                self.prepare(check)
        self._upload = None
        for upload in self._earlier:  # A live run among them sends its file again.
            with suppress(OSError):
                upload.abort()

    def close(self) -> None:
        self._abort()
        with suppress(OSError):
            self.file.close()

    def _commit(self) -> None:
        with _conflicts(self._destination):
            if self._last_part is None:
                raise FileExistsError(self._destination.path)
            if self._upload:
                self._upload.commit(self._last_part)
            else:
                self._store.write(self._destination, self._last_part, self._condition)

    def _abort(self) -> None:
        if self._upload:
            with suppress(Exception):
                self._upload.abort()
        self._upload = self._last_part = None


class _Claims:
    """Each claim is an empty object, since Polars fails on a folder in which any other file has content."""

    def __init__(self, store: ObjectStore) -> None:
        self._store, self._folder, self.name = store, store.lock_folder, uuid.uuid4().hex

    def add(self) -> bool:
        return self._store.wrote(self._folder / self.name, b"", ABSENT)

    def renew(self) -> None:
        claim = self._folder / self.name
        if (version := self._store.version(claim)) != ABSENT:
            self._store.write(claim, b"", version)

    def heartbeats(self) -> dict[str, object]:
        return {name: written_at(found) for name, found in self._folder.files().items()}

    def remove(self, name: str) -> None:
        (self._folder / name).remove()
