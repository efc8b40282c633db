"""Files that appear whole or not at all."""

from __future__ import annotations

import fcntl
import hashlib
import os
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from pca_ops.connectors.files.place import Place

_PART_BYTES = 16 * 2**20
_UPLOAD_ATTEMPTS = 10


class Staged(Protocol):
    """A file being written where no reader looks. Closing it without publishing leaves nothing."""

    file: IO[bytes]

    def publish(self) -> None: ...

    def close(self) -> None: ...


def stage(destination: Place, dataset: Place, check: Callable[[], None]) -> Staged:
    """Start a file for `destination`, a part or the whole of `dataset`. `check` raises to call off a publish."""
    return _LocalFile(destination, dataset, check) if destination.is_local else _Upload(destination, check)


def put(destination: Place, dataset: Place, content: bytes, overwrite: bool) -> bool:
    """Write a small file in one step. Without `overwrite`, exactly one of any racing writers gets True."""
    try:
        if not destination.is_local:
            destination.fs.pipe_file(destination.path, content, mode="overwrite" if overwrite else "create")
            return True
        staged = _LocalFile(destination, dataset, lambda: None)
        try:
            staged.file.write(content)
            staged.publish(os.replace if overwrite else os.link)
        finally:
            staged.close()
    except FileExistsError:
        return False
    except OSError as error:
        if "conflicting" not in str(error).lower():  # S3's 409: another conditional write is under way.
            raise
        return put(destination, dataset, content, overwrite)
    return True


@contextmanager
def locked(folder: Place) -> Iterator[None]:
    """Exclude other runs from a local folder. Object stores have no locks."""
    if not folder.is_local:
        yield
        return
    os.makedirs(folder.path, exist_ok=True)
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class _LocalFile:
    """Staged beside the dataset where possible, since some readers take any file inside it, however it is named."""

    def __init__(self, destination: Place, dataset: Place, check: Callable[[], None]) -> None:
        self._destination, self._check = Path(destination.canonical), check
        root = Path(dataset.canonical)
        root.parent.mkdir(parents=True, exist_ok=True)
        outside = os.access(root.parent, os.W_OK) and not os.path.ismount(root)
        folder = root.parent if outside or not root.is_dir() else root
        prefix = f".pca-{hashlib.sha256(root.name.encode()).hexdigest()[:12]}-"
        self._path = folder / f"{prefix}{uuid.uuid4().hex}.staged"
        with locked(Place(destination.fs, str(folder))):
            for path in folder.glob(f"{prefix}*.staged"):
                # A live run holds the lock on its file; the system released a dead run's.
                with suppress(OSError), open(path, "r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
            self.file: IO[bytes] = open(self._path, "xb")  # noqa: SIM115
            with suppress(OSError):
                fcntl.flock(self.file, fcntl.LOCK_EX)

    def publish(self, move: Callable[[Path, Path], None] = os.replace) -> None:
        self.file.flush()
        with suppress(FileNotFoundError):
            os.fchmod(self.file.fileno(), stat.S_IMODE(self._destination.stat().st_mode))
        os.fsync(self.file.fileno())
        self._check()
        self._destination.parent.mkdir(parents=True, exist_ok=True)
        move(self._path, self._destination)
        folder = os.open(self._destination.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self.file.close()


class _Upload:
    """Staged on the local disk, then sent as one upload that the store shows only when it is complete."""

    def __init__(self, destination: Place, check: Callable[[], None]) -> None:
        self._destination, self._check = destination, check
        self._earlier = self._unfinished()
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def publish(self) -> None:
        for attempts_left in reversed(range(_UPLOAD_ATTEMPTS)):
            try:
                self._send()
                break
            except FileNotFoundError:  # A run that overlapped this one took the upload for a dead run's.
                if not attempts_left:
                    raise
        for upload in self._earlier:
            with suppress(OSError):
                self._destination.fs.call_s3("abort_multipart_upload", **upload)

    def close(self) -> None:
        with suppress(OSError):
            self.file.close()

    def _send(self) -> None:
        part_bytes = max(_PART_BYTES, self.file.seek(0, os.SEEK_END) // 9000)  # S3 takes 10,000 parts.
        self.file.seek(0)
        remote = self._destination.fs.open(self._destination.path, "wb", block_size=part_bytes, autocommit=False)
        try:
            with remote:
                while part := self.file.read(part_bytes):
                    self._check()
                    remote.write(part)
            self._check()
            remote.commit()
        except BaseException:
            with suppress(Exception):
                remote.discard()
            raise

    def _unfinished(self) -> list[dict[str, Any]]:
        """S3 keeps, and charges for, the parts of an upload whose process died."""
        fs = self._destination.fs
        if not hasattr(fs, "call_s3"):
            return []
        bucket, _, key = self._destination.path.partition("/")
        try:
            uploads = fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", [])
        except PermissionError:
            return []
        return [{"Bucket": bucket, "Key": key, "UploadId": item["UploadId"]} for item in uploads if item["Key"] == key]
