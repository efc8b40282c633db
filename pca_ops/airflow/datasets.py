"""Locations under OpenLineage's names, so that they join up with what other operators report."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import openlineage_sql  # type: ignore[import-untyped]
import sqlalchemy as sa
from airflow.sdk import BaseHook

from pca_ops.airflow.assets import path_uri
from pca_ops.connectors.sql.text import TableName
from pca_ops.control import log
from pca_ops.spec.locations import (
    DatabaseLocation,
    IcebergLocation,
    Location,
    PathListLocation,
    PathLocation,
    QueryLocation,
    StoreLocation,
    TargetLocation,
    paths_of,
)

DatasetName = tuple[str, str]  # namespace, name
ColumnName = tuple[str, str, str]  # namespace, name, column
_SCHEMES = {"postgresql": "postgres", "mariadb": "mysql"}
_PORTS = {"postgres": 5432, "mysql": 3306}


@dataclass(frozen=True)
class Origins:
    """Where a source's columns come from."""

    datasets: list[DatasetName]
    traced: dict[str, list[ColumnName]] = field(default_factory=dict)  # the columns that a query names
    passes_all: bool = True  # whether any other column is that of the only dataset

    def of_column(self, name: str) -> list[ColumnName]:
        if name in self.traced or not self.passes_all:
            return self.traced.get(name, [])
        return [(*dataset, name) for dataset in self.datasets]

    def is_copy(self, name: str) -> bool:
        return [column for *_, column in self.of_column(name)] == [name]


@dataclass(frozen=True)
class _Database:
    namespace: str
    database: str | None = None
    schema: str | None = None

    def table(self, name: str, schema: str | None = None, database: str | None = None) -> DatasetName:
        # In MySQL, a schema is a database.
        parts = [schema or self.database] if self.is_a("mysql") else [database or self.database, schema or self.schema]
        return self.namespace, ".".join(filter(None, [*parts, name]))

    def is_a(self, scheme: str) -> bool:
        return self.namespace.startswith(f"{scheme}:")


def dataset_name(location: TargetLocation | StoreLocation) -> DatasetName:
    if isinstance(location, PathLocation):
        url = urlsplit(path_uri(location.path))
        path = unquote(url.path)
        return ("file", path) if url.scheme == "file" else (f"{url.scheme}://{url.netloc}", path.strip("/") or "/")
    if isinstance(location, StoreLocation):
        return _database(location).table(f"pca_model:{location.name}")
    if isinstance(location, IcebergLocation):  # Where a run did not get as far as the table's folder.
        return "iceberg", location.table
    table = TableName.parse(location.table)
    return _database(location).table(table.name, table.schema, table.catalog)


def origins_of(source: Location | None) -> Origins:
    if isinstance(source, PathListLocation):
        return Origins(list(dict.fromkeys(map(dataset_name, paths_of(source)))))
    if not isinstance(source, QueryLocation):
        return Origins([dataset_name(source)] if source else [])
    database = _database(source)
    dialect = next((scheme for scheme in ("postgres", "mysql", "sqlite") if database.is_a(scheme)), "generic")
    try:
        parsed = openlineage_sql.parse([source.sql], dialect=dialect)
    except RuntimeError:
        log.warning("OpenLineage cannot parse the source's query, so its tables are not reported.")
        return Origins([])

    def name(table: openlineage_sql.DbTableMeta) -> DatasetName:
        return database.table(table.name, table.schema, table.database)

    traced = {
        column.descendant.name: [(*name(part.origin), part.name) for part in column.lineage if part.origin]
        for column in parsed.column_lineage
    }
    selects_all = bool(re.search(r"(select|distinct|[,.])\s*\*", source.sql, re.IGNORECASE))
    return Origins([name(table) for table in parsed.in_tables], traced, selects_all and len(parsed.in_tables) == 1)


def _database(location: Location) -> _Database:
    if not isinstance(location, DatabaseLocation):
        return _Database("spark")
    if not location.conn_id:
        return _from_url(sa.make_url(str(location.url)))
    connection = BaseHook.get_connection(location.conn_id)
    if connection.conn_type == "iceberg":
        return _Database("iceberg")
    hook = connection.get_hook()
    if not (info := hook.get_openlineage_database_info(connection)):
        return _from_url(sa.make_url(hook.get_uri()))
    return _Database(f"{info.scheme}://{info.authority}", info.database, hook.get_openlineage_default_schema())


def _from_url(url: sa.URL) -> _Database:
    scheme = _SCHEMES.get(url.get_backend_name(), url.get_backend_name())
    if scheme in ("sqlite", "duckdb"):
        return _Database(f"{scheme}://{os.path.abspath((url.database or '').partition('?')[0])}")
    address = ":".join(str(part) for part in (url.host or "localhost", url.port or _PORTS.get(scheme)) if part)
    return _Database(f"{scheme}://{address}", url.database, "public" if scheme == "postgres" else None)
