"""From a path's location to the file system that opens it."""

from __future__ import annotations

import re
from collections.abc import Callable

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from pca_ops.connectors.files.path import StoragePath
from pca_ops.errors import OptionError, missing_extra
from pca_ops.spec.locations import PathLocation

# By scheme: the store's name, and the extra that installs its client.
_EXTRAS = {
    **dict.fromkeys(["s3", "s3a"], ("S3", "s3")),
    **dict.fromkeys(["abfs", "abfss", "az"], ("Azure's storage", "azure")),
    **dict.fromkeys(["gs", "gcs"], ("Google Cloud Storage", "gcs")),
}


def resolve(location: PathLocation, connect: Callable[[PathLocation], AbstractFileSystem]) -> StoragePath:
    """The location's path on its file system. `connect` opens one that is not the local disk."""
    scheme = re.match(r"(\w+)://", location.path)
    if not scheme or scheme[1] == "file":
        fs = LocalFileSystem()
    else:
        try:
            fs = connect(location)
        except (ImportError, TypeError, ValueError) as error:
            if isinstance(error, ImportError) and scheme[1] in _EXTRAS:
                raise missing_extra(*_EXTRAS[scheme[1]]) from None
            raise OptionError(f"Cannot open {location}: {error}") from None
        fs.dircache.use_listings_cache = False  # A cached listing would hide other runs' writes.
    return StoragePath(fs, fs._strip_protocol(location.path).rstrip("/") or "/")


def open_filesystem(location: PathLocation) -> AbstractFileSystem:
    """A new client for the location's URL and storage options."""
    return url_to_fs(location.path, skip_instance_cache=True, **location.storage_options)[0]
