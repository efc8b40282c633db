"""Azure Blob Storage, through adlfs's own client, since its files commit whatever they hold when they are closed."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from pca_ops.connectors.files.objects import ABSENT, ANY, ObjectStore, Upload
from pca_ops.connectors.files.path import StoragePath

_METADATA = {"is_directory": "false"}  # as adlfs writes it


class Azure(ObjectStore):
    """Conditions are on the ETag. Azure itself drops blocks that were never committed, after a week."""

    version_field = "etag"

    def write(self, file: StoragePath, content: bytes, condition: str) -> None:
        _call(file, "upload_blob", data=content, overwrite=True, metadata=_METADATA, **_matching(condition))

    def upload(self, file: StoragePath, condition: str) -> Upload:
        return _Upload(file, condition)

    def copy(self, source: StoragePath, destination: StoragePath) -> None:
        """Azure may go on copying after it has answered."""
        status = _call(destination, "start_copy_from_url", source_url=_blob(source).url)["copy_status"]
        while status == "pending":
            time.sleep(0.2)
            status = _call(destination, "get_blob_properties").copy.status
        if status != "success":
            raise OSError(f"Azure's copy to {destination} ended as {status}")


@dataclass
class _Upload:
    file: StoragePath
    condition: str
    blocks: list[str] = field(default_factory=list)

    def send(self, part: bytes) -> None:
        self.blocks.append(str(uuid.uuid4()))
        _call(self.file, "stage_block", block_id=self.blocks[-1], data=part)

    def commit(self, last_part: bytes) -> None:
        self.send(last_part)
        _call(self.file, "commit_block_list", block_list=self.blocks, metadata=_METADATA, **_matching(self.condition))

    def abort(self) -> None:
        """Azure has no such request."""


def _blob(file: StoragePath) -> Any:
    container, _, name = file.path.partition("/")
    return file.fs.service_client.get_blob_client(container, name)


def _call(file: StoragePath, operation: str, **request: Any) -> Any:
    from fsspec.asyn import sync

    return sync(file.fs.loop, getattr(_blob(file), operation), **request)


def _matching(condition: str) -> dict[str, Any]:
    from azure.core import MatchConditions

    if condition == ANY:
        return {}
    if condition == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"match_condition": MatchConditions.IfNotModified, "etag": condition}
