"""Google Cloud Storage, through gcsfs's connection to its JSON API."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import Any

from pca_ops.connectors.files.objects import ABSENT, ANY, ObjectStore, Upload
from pca_ops.connectors.files.path import StoragePath

_BINARY = {"Content-Type": "application/octet-stream"}


class GCS(ObjectStore):
    """Conditions are on the generation. GCS itself drops an upload that was never finished, after a week."""

    version_field = "generation"

    def write(self, file: StoragePath, content: bytes, condition: str) -> None:
        _insert(file, condition, uploadType="media", data=content, headers=_BINARY)

    def upload(self, file: StoragePath, condition: str) -> Upload:
        headers, _ = _insert(file, condition, uploadType="resumable", json={})
        return _Upload(file, headers["Location"])


@dataclass
class _Upload:
    file: StoragePath
    session: str
    sent: int = 0

    def send(self, part: bytes) -> None:
        self._put(part, total="*")

    def commit(self, last_part: bytes) -> None:
        self._put(last_part, total=str(self.sent + len(last_part)))

    def abort(self) -> None:
        self.file.fs.call("DELETE", self.session)

    def _put(self, part: bytes, total: str) -> None:
        """GCS may keep only the start of what it is sent. It answers with the object once it has all of it."""
        end = self.sent + len(part)
        while self.sent < end:
            span = {"Content-Range": f"bytes {self.sent}-{end - 1}/{total}"}
            headers, body = self.file.fs.call("PUT", self.session, headers=_BINARY | span, data=part[self.sent - end :])
            kept = int(headers["Range"].rpartition("-")[2]) + 1 if "Range" in headers else 0
            if total != "*" and body and not kept:
                return
            if kept <= self.sent:
                raise OSError(f"GCS kept nothing of a part of {self.file}")
            self.sent = kept
        if total != "*":
            raise OSError(f"GCS did not finish the upload of {self.file}")


def _insert(file: StoragePath, condition: str, **request: Any) -> Any:
    bucket, _, name = file.path.partition("/")
    if condition != ANY:
        request["ifGenerationMatch"] = "0" if condition == ABSENT else condition
    endpoint = file.fs.base.removesuffix("/storage/v1/")
    try:
        return file.fs.call("POST", f"{endpoint}/upload/storage/v1/b/{bucket}/o", name=name, **request)
    except FileNotFoundError:
        raise OSError(errno.ENXIO, "No such bucket", bucket) from None
