"""From a location to a file system or a database session. The operator extends this with Airflow's connections."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fsspec import AbstractFileSystem

from pca_ops.connectors.files.filesystems import open_filesystem, resolve
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.sql.databases import connect
from pca_ops.connectors.sql.dialect import Dialect
from pca_ops.connectors.sql.driver import Login
from pca_ops.control import Control
from pca_ops.errors import OptionError
from pca_ops.spec.locations import DatabaseLocation, IcebergLocation, PathListLocation, PathLocation, paths_of

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog


class Connections:
    def __init__(self, control: Control) -> None:
        self.control = control

    def path(self, location: PathLocation) -> StoragePath:
        """A path, with the file system that opens it."""
        return resolve(location, self.filesystem)

    def paths(self, location: PathLocation | PathListLocation) -> list[StoragePath]:
        """Each of a source's paths."""
        return list(map(self.path, paths_of(location)))

    def filesystem(self, location: PathLocation) -> AbstractFileSystem:
        if location.conn_id:
            raise _needs_airflow(location.conn_id, "'storage_options'")
        return open_filesystem(location)

    def session(self, location: DatabaseLocation, must_exist: bool = False) -> Dialect:
        """A new connection. `must_exist` stops SQLite from creating an empty database at a mistyped path."""
        import sqlalchemy as sa

        if location.conn_id:
            raise _needs_airflow(location.conn_id, "'url'")
        try:
            url = sa.make_url(location.url or "")
        except (sa.exc.ArgumentError, ValueError):
            raise OptionError("Cannot read the database URL. Write dialect://user:password@host/database.") from None
        if "@" in (url.host or ""):
            raise OptionError("The database URL's password holds an @. Write it as %40.")
        return connect(url.get_backend_name(), Login(url, str(location), self.control, must_exist))

    def identified[L](self, location: L) -> L | IcebergLocation:
        """The location, as the kind that only its connection's type tells."""
        return location

    def catalog(self, location: IcebergLocation) -> Catalog:
        """An Iceberg table's catalog."""
        from pyiceberg.catalog import load_catalog

        if location.conn_id:
            raise _needs_airflow(location.conn_id, "'catalog'")
        return load_catalog(**location.catalog or {})

    def spark_remote(self, conn_id: str) -> str:
        """The sc:// URL of a Spark Connect connection."""
        raise _needs_airflow(conn_id, "'remote'")


def _needs_airflow(conn_id: str, instead: str) -> OptionError:
    return OptionError(f"'conn_id' ({conn_id}) does not work on the command line. Here, give {instead}.")
