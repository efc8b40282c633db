"""Airflow connections, opened by their own hooks so that they mean what they mean elsewhere."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret
from fsspec import AbstractFileSystem
from sqlalchemy import URL

from pca_ops.airflow.filesystems import connected_filesystem
from pca_ops.connectors.connections import Connections
from pca_ops.connectors.sql.databases import connect
from pca_ops.connectors.sql.dialect import Dialect
from pca_ops.connectors.sql.driver import Login
from pca_ops.control import Control, spellings
from pca_ops.errors import OptionError
from pca_ops.spec.locations import DatabaseLocation, IcebergLocation, PathLocation, TableLocation
from pca_ops.spec.secrets import catalog_secrets

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

# By the type of a connection whose URI names another database, or takes a request to build.
_KINDS = {"redshift": "redshift", "snowflake": "snowflake", "databricks": "databricks", "gcpbigquery": "bigquery"}


class AirflowConnections(Connections):
    def __init__(self, control: Control, conn_ids: list[str]) -> None:
        """Looks every connection up at once: some hooks would go on with default credentials for an unknown one."""
        super().__init__(control)
        self._connections = {conn_id: _look_up(conn_id) for conn_id in conn_ids}
        self._filesystems: dict[str, AbstractFileSystem] = {}
        for connection in self._connections.values():
            self._hide(connection.password)

    def filesystem(self, location: PathLocation) -> AbstractFileSystem:
        if not location.conn_id:
            return super().filesystem(location)
        scheme = str(location.path).partition("://")[0]
        key = repr((scheme, location.conn_id, location.storage_options))
        if key not in self._filesystems:
            self._filesystems[key] = connected_filesystem(location)
        return self._filesystems[key]

    def session(self, location: DatabaseLocation, must_exist: bool = False) -> Dialect:
        if not location.conn_id:
            return super().session(location, must_exist)
        hook = self._hook(location.conn_id, "get_records", "a database")
        if getattr(hook, "conn_type", None) == "duckdb":
            return connect("duckdb", self._duckdb_login(hook, location, must_exist))
        kind, url = _dialect_of(hook, self._connections[location.conn_id])
        # The URL names the dialect, but lacks extras such as TLS. So the hook itself connects.
        return connect(kind, Login(url, str(location), self.control, must_exist, hook.get_conn, self._hide))

    def _duckdb_login(self, hook: Any, location: DatabaseLocation, must_exist: bool) -> Login:
        self._hide(hook.connection_extra.get("motherduck_token"))
        settings = {name: str(value) for name, value in hook.get_connect_config().items()}
        url = URL.create("duckdb", database=hook.get_database(), query=settings)

        def open_duckdb(read_only: bool) -> Any:
            return type(hook)(duckdb_conn_id=location.conn_id, read_only=read_only or hook.read_only).get_conn()

        return Login(url, str(location), self.control, must_exist, open_duckdb=open_duckdb)

    def identified[L](self, location: L) -> L | IcebergLocation:
        if not (isinstance(location, TableLocation) and location.conn_id):
            return location
        if self._connections[location.conn_id].conn_type != "iceberg":
            return location
        return IcebergLocation.parse(
            {"conn_id": location.conn_id, "table": location.table, "filters": location.filters}
        )

    def catalog(self, location: IcebergLocation) -> Catalog:
        if not location.conn_id:
            return super().catalog(location)
        connection = self._connections[location.conn_id]
        if connection.conn_type != "iceberg":
            raise OptionError(
                f"Only Delta and Iceberg tables have a 'version', and connection {location.conn_id!r} is of type "
                f"{connection.conn_type}."
            )
        for secret in catalog_secrets({**connection.extra_dejson, "host": connection.host}):
            self._hide(secret)
        catalog: Catalog = self._hook(location.conn_id, "list_namespaces", "an Iceberg catalog").get_conn()
        return catalog

    def spark_remote(self, conn_id: str) -> str:
        return str(self._hook(conn_id, "get_connection_url", "Spark Connect").get_connection_url())

    def _hook(self, conn_id: str, method: str, kind: str) -> Any:
        connection = self._connections[conn_id]
        try:
            hook = _hook_of(connection)
        except Exception as error:
            raise OptionError(
                f"Connection {conn_id!r} has no hook ({error}). Install Airflow's {connection.conn_type} provider."
            ) from None
        if not hasattr(hook, method):
            raise OptionError(f"Connection {conn_id!r} is of type {connection.conn_type}, not {kind}.")
        return hook

    def _hide(self, secret: str | None) -> None:
        self.control.hide(secret or "")
        for spelling in spellings(secret or ""):
            mask_secret(spelling)


def _hook_of(connection: Connection) -> Any:
    if connection.conn_type == "databricks":  # Its default hook runs jobs, not SQL.
        hooks = import_module("airflow.providers.databricks.hooks.databricks_sql")
        return hooks.DatabricksSqlHook(connection.conn_id)
    return connection.get_hook()


def _dialect_of(hook: Any, connection: Connection) -> tuple[str, URL]:
    """The kind of database that a hook reaches, and a URL that names it."""
    conn_type = str(connection.conn_type)
    if getattr(hook, "conn_type", None) == "postgres":
        return "postgresql", URL.create("postgresql")
    scheme = _KINDS.get(conn_type)
    if not scheme:
        try:
            scheme, _, address = hook.get_uri().partition("://")
        except Exception:  # It may need a SQLAlchemy dialect that is not installed, and a source does without.
            scheme, address = conn_type, ""
        if scheme == "sqlite":
            return scheme, URL.create(scheme, database=address.removeprefix("/"))
    url = URL.create(scheme, host=connection.host, port=connection.port, database=connection.schema)
    if url.get_backend_name() in ("postgresql", "postgres"):  # It only speaks PostgreSQL's protocol.
        return conn_type, url
    return url.get_backend_name(), url


def _look_up(conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise OptionError(
            f"There is no Airflow connection {conn_id!r}. Check the name, or add it. Outside a task, Airflow sees only "
            "the connections in environment variables and secrets backends."
        ) from None
