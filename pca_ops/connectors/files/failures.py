"""Turns the errors of disks and of object stores' clients into ours, and tells an outage from a refusal."""

from __future__ import annotations

import errno
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from http import HTTPStatus

from pca_ops.connectors.files.path import StoragePath
from pca_ops.errors import DataError, OptionError, PCAError, StorageError, TargetError

_LASTING_ERRNOS = {
    errno.EACCES,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOSYS,
    errno.ENOTDIR,
    errno.ENXIO,
    errno.EOPNOTSUPP,
    errno.EPERM,
    errno.EROFS,
    errno.EXDEV,
}
_LASTING_STATUSES = {
    HTTPStatus.MOVED_PERMANENTLY,
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
}
# Stores' own codes, where the status alone misleads. A retry gets a new token, and sends its bytes again.
# S3's answer to a HEAD has no body, so there its code is the bare status, whatever the cause.
_PASSING_CODES = {"400", "BadDigest", "ExpiredToken", "IncompleteBody", "InvalidBlockList", "RequestTimeout"}
_LASTING_CODES = {"BlobArchived", "BlobImmutableDueToPolicy", "ContainerNotFound", "NoSuchBucket"}
# By name, since a client is imported only by the jobs that use it.
_WRONG_OPTIONS = {"NoCredentialsError", "ParamValidationError", "PartialCredentialsError", "ProfileNotFound"}


def reading(path: StoragePath) -> AbstractContextManager[None]:
    """Translate the I/O errors of a block that lists or reads a source."""
    return translating(path, f"Cannot read {path}", DataError)


def writing(path: StoragePath) -> AbstractContextManager[None]:
    """Translate the I/O errors of a block that inspects or writes a target."""
    return translating(path, f"Cannot write {path}", TargetError)


@contextmanager
def translating(path: StoragePath, problem: str, refusal: type[PCAError]) -> Iterator[None]:
    """Raise an outage as StorageError, and what a retry cannot mend as `refusal` or OptionError.

    An exception that is neither an OSError nor from the path's client is a bug, and passes through.
    """
    try:
        yield
    except PCAError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not _came_from_client(error, path):
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        if type(error) in (TypeError, ValueError) or type(error).__name__ in _WRONG_OPTIONS:
            raise OptionError(f"{problem}: {cause}. Check its credentials and 'storage_options'.") from None
        if is_lasting(error):
            raise refusal(f"{problem}: {cause}. Check the path, and this run's access to it.") from None
        raise StorageError(f"{problem}: {cause}") from None


def response_of(error: BaseException | None) -> tuple[int | None, str | None]:
    """The HTTP status and the store's own code behind an error or its causes, as far as there are any."""
    while error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")
        for name in ("status_code", "status", "code"):  # Azure, aiohttp, gcsfs
            if isinstance(status := getattr(error, name, None), int):
                code = getattr(error, "error_code", None)
                return status, getattr(code, "value", code)
        if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs keeps only the word.
            return HTTPStatus.FORBIDDEN, None
        error = error.__cause__
    return None, None


def is_lasting(error: Exception) -> bool:
    """Whether a retry would meet the same error."""
    status, code = response_of(error)
    if status:
        return code in _LASTING_CODES or (status in _LASTING_STATUSES and code not in _PASSING_CODES)
    return isinstance(error, PermissionError) or getattr(error, "errno", None) in _LASTING_ERRNOS


def _came_from_client(error: Exception, path: StoragePath) -> bool:
    clients = {"fsspec", type(path.fs).__module__.partition(".")[0]}
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.partition(".")[0] in clients for module in modules)
