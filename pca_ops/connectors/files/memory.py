"""fsspec's memory://, which one process's threads share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from pca_ops.connectors.files.objects import ANY, ObjectStore, Upload
from pca_ops.connectors.files.path import StoragePath

_writing = threading.Lock()


class Memory(ObjectStore):
    """Conditions are on the time at which a file was made."""

    version_field = "created"

    def write(self, file: StoragePath, content: bytes, condition: str) -> None:
        with _writing:
            if condition not in (ANY, self.version(file)):
                raise FileExistsError(file.path)
            file.fs.pipe_file(file.path, content)

    def upload(self, file: StoragePath, condition: str) -> Upload:
        return _Upload(self, file, condition)


@dataclass
class _Upload:
    store: Memory
    file: StoragePath
    condition: str
    parts: list[bytes] = field(default_factory=list)

    def send(self, part: bytes) -> None:
        self.parts.append(part)

    def commit(self, last_part: bytes) -> None:
        self.store.write(self.file, b"".join([*self.parts, last_part]), self.condition)

    def abort(self) -> None:
        self.parts.clear()
