"""Reaching an Iceberg catalog and its storage, with their errors turned into ours."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa
from pyiceberg import exceptions
from pyiceberg.catalog import _ENV_CONFIG, Catalog
from pyiceberg.io import FSSPEC_FILE_IO, PY_IO_IMPL
from pyiceberg.io.fsspec import FsspecFileIO

from pca_ops.connectors.connections import Connections
from pca_ops.connectors.files.failures import is_lasting
from pca_ops.connectors.files.filesystems import resolve
from pca_ops.connectors.files.path import StoragePath
from pca_ops.errors import DataError, OptionError, PCAError, StorageError
from pca_ops.spec.locations import IcebergLocation, PathLocation
from pca_ops.spec.secrets import catalog_secrets

_WRONG_SETTINGS = (
    exceptions.ForbiddenError,
    exceptions.NoSuchPropertyException,
    exceptions.NotInstalledError,
    exceptions.OAuthError,
    exceptions.UnauthorizedError,
    sa.exc.ArgumentError,
    ImportError,
)
_REFUSALS = (
    exceptions.BadRequestError,
    exceptions.NoSuchNamespaceError,
    exceptions.NoSuchTableError,
    exceptions.ValidationError,
    NotImplementedError,
    ValueError,
)


def open_catalog(location: IcebergLocation, connections: Connections, must_exist: bool) -> Catalog:
    """`must_exist` stops SQLite from creating an empty catalog at a mistyped path."""
    given = location.catalog or {}
    with translating(f"Cannot open the catalog of {location}", OptionError):
        name = location.conn_id or given.get("name") or _ENV_CONFIG.get_default_catalog_name()
        configured = _ENV_CONFIG.get_catalog_config(name) or {}  # in .pyiceberg.yaml or the environment
        connections.control.hide(*catalog_secrets(configured))
        uri = "" if location.conn_id else str(given.get("uri") or configured.get("uri", ""))
        if must_exist and uri.startswith("sqlite") and not os.path.exists(sa.make_url(uri).database or ""):
            raise DataError(f"The catalog of {location} does not exist. Check its 'uri'.")
        catalog = connections.catalog(location)
    connections.control.hide(*catalog_secrets(catalog.properties))
    catalog.properties.setdefault(PY_IO_IMPL, FSSPEC_FILE_IO)  # The client that reads the rows, for the metadata too.
    return catalog


class Files:
    """The storage that a catalog's settings, and any credentials that it hands out, give access to."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self._io = FsspecFileIO(dict(properties))
        self._stores: dict[tuple[str, str], StoragePath] = {}

    def path(self, uri: str) -> StoragePath:
        """Iceberg does not escape its URIs."""
        store = urlsplit(uri)[:2]
        if store not in self._stores:
            self._stores[store] = resolve(PathLocation.model_construct(path=uri), lambda _: self._io.new_input(uri)._fs)
        fs = self._stores[store].fs
        return StoragePath(fs, fs._strip_protocol(uri).rstrip("/"))


@contextmanager
def translating(problem: str, refusal: type[PCAError]) -> Iterator[None]:
    """Raise what a retry cannot mend as `refusal` or OptionError. Each kind of catalog has its own outages."""
    try:
        yield
    except PCAError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if isinstance(error, _WRONG_SETTINGS):
            raise OptionError(f"{problem}: {cause}. Check the catalog's settings.") from None
        if isinstance(error, _REFUSALS) or is_lasting(error):
            raise refusal(f"{problem}: {cause}.") from None
        raise StorageError(f"{problem}: {cause}.") from None
