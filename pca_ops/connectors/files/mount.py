"""A FUSE mount, which may be a real file system or a bucket in disguise, and so must prove itself."""

from __future__ import annotations

import errno
import os
import uuid
from pathlib import Path

from pca_ops.connectors.files.disk import Disk, nearest_folder
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.files.storage import Promise

_MOUNTS = Path("/proc/self/mountinfo")
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EIO, errno.EXDEV, errno.EMLINK)


class Mount(Disk):
    """Hard links mark a real file system. A bucket's mount has none, and decides on each machine what exists."""

    uses_flock = False

    def promises(self) -> set[Promise]:
        super().promises()
        first, second = (nearest_folder(self.dataset) / f".pca-probe-{uuid.uuid4().hex}" for _ in range(2))
        kept: set[Promise] = set()
        try:
            for path in (first, second):
                path.write_bytes(b"probe")  # rclone may store an empty file late, even after its removal.
            try:
                os.replace(first, second)
                kept.add(Promise.ATOMIC_PUBLISH)
                os.link(second, first)
                kept |= {Promise.CREATE_IF_ABSENT, Promise.LOCK}
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
        finally:
            first.unlink(missing_ok=True)
            second.unlink(missing_ok=True)
        return kept


def is_fuse(path: StoragePath) -> bool:
    """Whether Linux lists the path's device as a FUSE mount."""
    if not _MOUNTS.exists():
        return False
    device = nearest_folder(path).stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    mounts = _MOUNTS.read_bytes().splitlines()
    return any(line.split()[2] == number and b" - fuse" in line for line in mounts)
