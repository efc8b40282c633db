"""File systems that Airflow's providers open from a connection."""

from __future__ import annotations

import inspect
from typing import Any

from airflow.sdk.io import get_fs
from fsspec import AbstractFileSystem

from pca_ops.errors import OptionError, suggestion
from pca_ops.spec.locations import PathLocation


def connected_filesystem(location: PathLocation) -> AbstractFileSystem:
    """The file system of the location's connection, with its storage options applied."""
    scheme, options = location.path.partition("://")[0], location.storage_options
    if scheme in ("s3", "s3a", "s3n") and options:
        return _s3(scheme, location.conn_id, options)
    return get_fs(scheme, location.conn_id, options)


def _s3(scheme: str, conn_id: str | None, options: dict[str, Any]) -> AbstractFileSystem:
    """Airflow hands every option to botocore's Config, so those of s3fs itself are added afterwards."""
    from botocore.config import Config  # type: ignore[import-untyped]
    from s3fs import S3FileSystem

    for_botocore = dict(options.get("config_kwargs", {}))
    for_s3fs = {}
    known = [*inspect.signature(S3FileSystem.__init__).parameters, *Config.OPTION_DEFAULTS]
    for name, value in options.items():
        if name in Config.OPTION_DEFAULTS:
            for_botocore[name] = value
        elif name not in known:
            raise OptionError(f"S3 has no storage option {name!r}.{suggestion(name, known)}")
        elif name != "config_kwargs":
            for_s3fs[name] = value
    fs = get_fs(scheme, conn_id, for_botocore)
    if not for_s3fs:
        return fs
    return S3FileSystem(**{**fs.storage_options, **for_s3fs}, skip_instance_cache=True)
