"""What a kind of storage can promise, and what it does for a run that writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from typing import IO, Protocol

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lease import Claims

LOCK_FOLDER = ".pca-lock"

Check = Callable[[], None]  # Raises to call off a write.


class Promise(Enum):
    """Each value completes the sentence "This storage cannot ..."."""

    ATOMIC_PUBLISH = "replace a file in one step"
    CREATE_IF_ABSENT = "let only one of two runs create a file"
    LOCK = "keep overlapping runs apart"


class StagedFile(Protocol):
    """A file being written where no reader looks. Closing it without publishing leaves nothing."""

    file: IO[bytes]

    def prepare(self, check: Check) -> None:
        """Do the slow part of the publish, which needs no lock and which no reader sees."""

    def publish(self, check: Check) -> None:
        """Put the file in its destination's place in one step, right after a last `check`."""

    def close(self) -> None: ...


class Storage(ABC):
    """Writes to one dataset: a target or a model's folder. It raises its client's errors, which callers translate."""

    def __init__(self, dataset: StoragePath, is_file: bool, needs: set[Promise]) -> None:
        self.dataset, self.is_file, self.needs = dataset, is_file, needs

    @property
    def lock_folder(self) -> StoragePath:
        """Inside a folder, where every run that may write to it may also write."""
        if self.is_file:
            return self.dataset.parent / f"{LOCK_FOLDER}.{self.dataset.name}.d"
        return self.dataset / LOCK_FOLDER

    @abstractmethod
    def promises(self) -> set[Promise]:
        """What this storage declares or has just proved. It need not prove more than `needs`."""

    @abstractmethod
    def stage(self, destination: StoragePath) -> StagedFile:
        """Start a file that is the dataset, or a part of it."""

    @abstractmethod
    def put(self, file: StoragePath, content: bytes, overwrite: bool) -> bool:
        """Write a small file in one step. Without `overwrite`, exactly one of any racing writers gets True."""

    @abstractmethod
    def claims(self) -> Claims:
        """The claims on the dataset's lock."""

    @abstractmethod
    def copy(self, source: StoragePath, destination: StoragePath) -> None:
        """Give a file a second, new name, without passing its bytes through this process where possible."""

    def move(self, source: StoragePath, destination: StoragePath) -> None:
        """Replace `destination` in one step. The source may remain."""
        self.copy(source, destination)
