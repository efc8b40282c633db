"""A file system of the kernel's, on this machine or over a network: a rename publishes, and a hard link creates."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import io
import os
import shutil
import socket
import stat
import time
import uuid
from collections.abc import Buffer, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Check, Promise, StagedFile, Storage
from pca_ops.connectors.lease import Claims

STAGED_FOR_SECONDS = 7 * 24 * 3600  # Only its age tells that another machine's run is dead.
_UNSENT_BYTES = 8_000_000
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Disk(Storage):
    """Workers need not see each other's `flock`: it serves only to notice at once that a run on this machine died."""

    uses_flock = True

    def promises(self) -> set[Promise]:
        folder = nearest_folder(self.dataset)
        if os.statvfs(folder).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(folder))
        return set(Promise)

    def stage(self, destination: StoragePath) -> StagedFile:
        """Beside the target where possible, since some readers take any file inside it, however it is named."""
        root = Path(self.dataset.canonical)
        if root.is_dir() and not can_stage_beside(root):
            return self._stage(destination, root)
        return self._stage(destination, root.parent)

    def put(self, file: StoragePath, content: bytes, overwrite: bool) -> bool:
        with closing(self._stage(file, Path(self.dataset.canonical))) as staged:
            staged.file.write(content)
            staged.prepare(lambda: None)
            if not overwrite:
                return staged.create()
            staged.publish(lambda: None)
        return True

    def claims(self) -> Claims:
        return _Claims(Path(self.lock_folder.canonical), self.uses_flock)

    def copy(self, source: StoragePath, destination: StoragePath) -> None:
        try:
            os.link(source.path, destination.path)
        except OSError:  # Some file systems have no hard links, and Linux refuses one to another user's file.
            shutil.copy(source.path, destination.path)

    def move(self, source: StoragePath, destination: StoragePath) -> None:
        os.makedirs(destination.parent.path, exist_ok=True)
        os.replace(source.path, destination.path)

    def _stage(self, destination: StoragePath, folder: Path) -> _StagedFile:
        folder.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(Path(self.dataset.canonical).name.encode()).hexdigest()[:12]
        return _StagedFile(Path(destination.canonical), folder, f".pca-{digest}-", self.uses_flock)


def nearest_folder(path: StoragePath) -> Path:
    """The path itself, or the nearest above it, that is a folder."""
    real = Path(path.canonical)
    return next(folder for folder in [real, *real.parents] if folder.is_dir())


def can_stage_beside(folder: Path) -> bool:
    """Whether a file can be made in the folder's parent, and then be renamed into the folder."""
    return os.access(folder.parent, os.W_OK) and not os.path.ismount(folder)


class _StagedFile:
    def __init__(self, destination: Path, folder: Path, prefix: str, uses_flock: bool) -> None:
        self._destination = destination
        # The folder's flock covers the moment in which the new file has none of its own.
        with _flock_scope(folder, uses_flock) as scope:
            for path in folder.glob(f"{prefix}*.staged"):
                with suppress(OSError):
                    if _is_dead(path, scope) or time.time() - path.stat().st_mtime > STAGED_FOR_SECONDS:
                        path.unlink()
            self._scope, self._path = scope, folder / f"{prefix}{_name_in(scope)}.staged"
            self.file = _new_file(self._path, scope)

    def prepare(self, check: Check) -> None:
        self.file.flush()
        with suppress(OSError):
            os.fchmod(self.file.fileno(), stat.S_IMODE(self._destination.stat().st_mode))
        os.fsync(self.file.fileno())
        if not self._scope:
            self.file.close()  # A mount may store a file, and report a failure, only now.

    def publish(self, check: Check) -> None:
        check()
        self._destination.parent.mkdir(parents=True, exist_ok=True)
        os.replace(self._path, self._destination)
        self._sync_folder()

    def create(self) -> bool:
        self._destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(self._path, self._destination)
        except FileExistsError:
            return False
        self._sync_folder()
        return True

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self.file.close()

    def _sync_folder(self) -> None:
        with _descriptor(self._destination.parent) as folder:
            os.fsync(folder)


class _Claims:
    """A claim arrives with its folder, by a rename, which fails if a folder of that name holds another."""

    def __init__(self, folder: Path, uses_flock: bool) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _flock_scope(folder.parent, uses_flock) as scope:
            self._scope, self.name = scope, _name_in(scope)

    def add(self) -> bool:
        own = self._folder.with_name(f"{self._folder.name}-{self.name}")
        own.mkdir(exist_ok=True)
        try:
            with suppress(OSError):  # So that whoever may write to the target may remove a dead run's claim.
                shutil.copymode(own.parent, own)
            self._file = _new_file(own / self.name, self._scope)
            if not self._scope:
                self._file.close()
            own.rename(self._folder)
        except OSError as error:
            shutil.rmtree(own, ignore_errors=True)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            return False
        for name in os.listdir(own.parent):  # What other runs prepared: they died, or will try again.
            if name.startswith(f"{self._folder.name}-"):
                shutil.rmtree(own.with_name(name), ignore_errors=True)
        return True

    def renew(self) -> None:
        os.utime(self._folder / self.name)

    def heartbeats(self) -> dict[str, object]:
        found: dict[str, object] = {}
        with suppress(FileNotFoundError):
            for path in self._folder.iterdir():
                if path.name != self.name and _is_dead(path, self._scope):
                    self.remove(path.name)
                    continue
                with suppress(FileNotFoundError), _descriptor(path) as claim:  # Opening refreshes NFS's cache.
                    found[path.name] = os.fstat(claim).st_mtime_ns
        return found

    def remove(self, name: str) -> None:
        # First, since NFS keeps an open file under another name. Closed, it may be taken for a dead run's.
        if name == self.name and self._file:
            self._file.close()
        (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            self._folder.rmdir()


@contextmanager
def _flock_scope(folder: Path, uses_flock: bool) -> Iterator[str | None]:
    """Hold a folder's flock, and name the processes that see it: those of this kernel and device. None if none do."""
    with _descriptor(folder) as first, _descriptor(folder) as second:
        works = False
        if uses_flock:
            with suppress(OSError):
                fcntl.flock(first, fcntl.LOCK_EX)
                try:
                    fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    works = True
        if not works:
            yield None
            return
        machine = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
        yield hashlib.sha256(f"{machine}{os.fstat(first).st_dev}".encode()).hexdigest()[:12]


def _name_in(scope: str | None) -> str:
    return f"{scope or 'unlocked'}-{uuid.uuid4().hex}"


class _EagerFile(io.FileIO):
    """Sends its bytes to the disk as they come, so that the fsync at the end has little left to wait for."""

    _sent = 0

    def write(self, data: Buffer, /) -> int:
        written = super().write(data)
        if (unsent := self.tell() - self._sent) > _UNSENT_BYTES and hasattr(os, "posix_fadvise"):
            # For pages that are not yet written, this advice only starts their writing.
            os.posix_fadvise(self.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent += unsent
        return written


def _new_file(path: Path, scope: str | None) -> IO[bytes]:
    file = io.BufferedWriter(_EagerFile(path, "xb"))
    if scope:
        with suppress(OSError):  # Then it fails for the others too, who take that for a sign of life.
            fcntl.flock(file, fcntl.LOCK_EX)
    return file


def _is_dead(path: Path, scope: str | None) -> bool:
    """Whether the file's maker is known to be dead: we would see its flock, and the system has released that."""
    if not scope or f"{scope}-" not in path.name:
        return False
    with suppress(OSError), _descriptor(path) as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
