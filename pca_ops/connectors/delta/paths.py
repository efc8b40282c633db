"""From the URIs in a Delta log to files."""

from __future__ import annotations

import re
from dataclasses import replace
from urllib.parse import unquote

from pca_ops.connectors.files.path import StoragePath
from pca_ops.errors import DataError

_HADOOP_SCHEMES = {"s3a": "s3", "s3n": "s3", "abfss": "abfs"}


def file_at(uri: str, root: StoragePath) -> StoragePath:
    """Most are relative to the table's root. Those of a shallow clone are absolute."""
    scheme, path = re.match(r"(?:(\w+):(?=/))?(.*)", uri, re.DOTALL).groups()  # type: ignore[union-attr]
    if not scheme and not path.startswith("/"):
        return root / unquote(path)
    if root.is_local and scheme in (None, "file"):
        return replace(root, path=f"/{unquote(path).lstrip('/')}")
    scheme = _HADOOP_SCHEMES.get(scheme, scheme)
    if root.is_local or not scheme or scheme not in root.fs.protocol:
        raise DataError(f"The Delta table {root} has a file on another kind of storage, {uri}, which is not read.")
    return replace(root, path=root.fs._strip_protocol(f"{scheme}:{unquote(path)}"))
