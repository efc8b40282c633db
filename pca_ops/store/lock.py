"""The lock under which a store is tagged, pruned or copied to. A run never takes it."""

from __future__ import annotations

import uuid
from contextlib import AbstractContextManager, suppress

from pca_ops.connectors.lease import Lease, leased
from pca_ops.control import Control
from pca_ops.store.blobs import BlobStore

_BEAT = ".beat"


def locked(blobs: BlobStore, control: Control) -> AbstractContextManager[Lease]:
    """Wait for the store's lock, and hold it during the block."""
    return leased(_Claims(blobs), blobs, control)


class _Claims:
    """A claim's heartbeat has a key of its own, so that a late one cannot bring back a claim that was removed."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs, self.name = blobs, uuid.uuid4().hex

    def add(self) -> bool:
        return self._blobs.put(f"lock/{self.name}", b"", overwrite=False)

    def renew(self) -> None:
        self._blobs.put(f"lock/{self.name}{_BEAT}", uuid.uuid4().bytes, overwrite=True)

    def heartbeats(self) -> dict[str, object]:
        names = self._blobs.names("lock")
        beats: dict[str, object] = {name: None for name in names if "." not in name}
        for name in beats:
            if name + _BEAT in names:
                with suppress(FileNotFoundError):
                    beats[name] = self._blobs.get(f"lock/{name}{_BEAT}")
        return beats

    def remove(self, name: str) -> None:
        self._blobs.delete(f"lock/{name}")
        self._blobs.delete(f"lock/{name}{_BEAT}")
