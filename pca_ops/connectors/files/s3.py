"""S3, and servers that speak its protocol, through s3fs."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from pca_ops.connectors.files.failures import response_of
from pca_ops.connectors.files.objects import ABSENT, ANY, ObjectStore, Upload
from pca_ops.connectors.files.path import StoragePath

_ATTEMPTS = 10


class S3(ObjectStore):
    """Conditions are the headers If-None-Match and If-Match."""

    version_field = "ETag"

    def write(self, file: StoragePath, content: bytes, condition: str) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _call(file, "put_object", Body=content, **_headers(condition))
                return
            except OSError as error:
                # A 409 says only that another conditional write is under way.
                if response_of(error)[0] != HTTPStatus.CONFLICT or not attempts_left:
                    raise
                time.sleep(random.uniform(0, 0.2))

    def upload(self, file: StoragePath, condition: str) -> Upload:
        return _Upload(file, _call(file, "create_multipart_upload")["UploadId"], condition)

    def unfinished(self, file: StoragePath) -> list[Upload]:
        """S3 keeps, and charges for, the parts of an upload whose process died."""
        bucket, _, key = file.path.partition("/")
        try:
            uploads = file.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", [])
        except OSError:  # It takes a privilege of its own, and S3 Express lists only by folder.
            return []
        return [_Upload(file, upload["UploadId"], ANY) for upload in uploads if upload["Key"] == key]


@dataclass
class _Upload:
    file: StoragePath
    upload_id: str
    condition: str
    parts: list[dict[str, Any]] = field(default_factory=list)

    def send(self, part: bytes) -> None:
        number = len(self.parts) + 1
        reply = _call(self.file, "upload_part", UploadId=self.upload_id, PartNumber=number, Body=part)
        receipt = {name: reply[name] for name in ("ETag", "ChecksumSHA256") if name in reply}
        self.parts.append({"PartNumber": number, **receipt})

    def commit(self, last_part: bytes) -> None:
        self.send(last_part)
        request = {"UploadId": self.upload_id, "MultipartUpload": {"Parts": self.parts}, **_headers(self.condition)}
        _call(self.file, "complete_multipart_upload", **request)

    def abort(self) -> None:
        _call(self.file, "abort_multipart_upload", UploadId=self.upload_id)


def _call(file: StoragePath, operation: str, **request: Any) -> Any:
    """s3fs adds the options that the operation takes, such as those for KMS."""
    bucket, _, key = file.path.partition("/")
    return file.fs.call_s3(operation, Bucket=bucket, Key=key, **request)


def _headers(condition: str) -> dict[str, str]:
    if condition == ANY:
        return {}
    return {"IfNoneMatch": "*"} if condition == ABSENT else {"IfMatch": condition}
