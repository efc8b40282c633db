"""Where a source, target or model lives. Each form that users write is a type of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from pca_ops.errors import listed
from pca_ops.result import PublicLocation
from pca_ops.spec.base import Options, from_text, given_only, validated
from pca_ops.spec.filters import Filter, Filters
from pca_ops.spec.partition import value_text
from pca_ops.spec.secrets import (
    catalog_secrets,
    public_catalog,
    public_settings,
    secret_values,
    split_query,
    url_secrets,
    without_secrets,
)
from pca_ops.spec.values import plain_value

# Narrower than any two braces, since '{{1,2},{3,4}}' is an array.
_TEMPLATE_IN_SQL = re.compile(r"\{\{-?(\s[^{}]*|[A-Za-z_][\w.]*([|(\[][^{}]*)?)}}|\{%-?\s*(if|for|set)\b")
_UNRENDERED = "it holds a {{ template }}, which only the Airflow operator renders"
_MAPPING_TEXT = re.compile(r"""['"\s]*\{\s*['"\w\\“]""")
_DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite|duckdb|snowflake|mssql|oracle)(\+\w+)?://")


class _Form(Options):
    """What all locations share. The `str` of one names it in messages, without its secrets."""

    def secrets(self) -> Iterator[str]:
        """The texts that must reach no log, error or result."""
        yield from ()

    def public(self, **changes: Any) -> PublicLocation:
        """The location as users write it, without its secrets. A change to None takes a key out."""
        form = {**self.model_dump(mode="json", exclude_defaults=True), **changes}
        form["storage_options"] = public_settings(form.get("storage_options", {}))
        form.update({key: without_secrets(form[key]) for key in ("url", "path") if form.get(key)})
        form = {key: value for key, value in form.items() if value or value == 0}
        return form["path"] if list(form) == ["path"] else form

    @field_validator("path", "table", "name", "parameters", "catalog", check_fields=False)
    @classmethod
    def _is_rendered(cls, value: Any) -> Any:
        texts = value.values() if isinstance(value, dict) else [value]
        if any("{{" in str(text) for text in texts):
            raise ValueError(_UNRENDERED)
        return value


class Filterable(_Form):
    """A location that takes `filters` where it is a source. The engine applies them, by `connectors.filtered`."""

    filters: Filters = Field([], description="In a source, conditions that must all hold: [column, comparison, value].")


def filters_of(location: object) -> list[Filter]:
    """A location's filters. A query has none."""
    return location.filters if isinstance(location, Filterable) else []


class PathLocation(Filterable):
    """A file, a folder or a glob, on a disk or an object store."""

    path: str = Field(min_length=1, description="A local path, or a URL that fsspec opens.")
    storage_options: dict[str, Any] = Field({}, repr=False, description="Options for the path's file system.")
    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection.")

    @field_validator("path", mode="before")
    @classmethod
    def _path_is_text(cls, path: Any) -> Any:
        path = os.fspath(path) if isinstance(path, os.PathLike) else path
        if _DATABASE_URL.match(str(path)):
            raise ValueError("a database is written {'url': ..., 'table': ...}, not as a path")
        return path

    def secrets(self) -> Iterator[str]:
        yield from url_secrets(self.path)
        yield from secret_values(self.storage_options)

    def __str__(self) -> str:
        return without_secrets(self.path)


class DeltaLocation(PathLocation):
    """The root of a Delta table."""

    format: Literal["delta"] | None = Field(None, description="Lets a target create the table.")
    version: int | None = Field(None, ge=0, description="In a source, an older version to read.")


class PathListLocation(Filterable):
    """Several files, folders or globs, which are read as one source."""

    path: list[str] = Field(min_length=1, description="Local paths, or URLs on one storage.")
    storage_options: dict[str, Any] = Field({}, repr=False, description="Options for the paths' file system.")
    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection.")

    @field_validator("path", mode="before")
    @classmethod
    def _each_is_a_path(cls, paths: Any) -> list[str]:
        if not paths or not all(path and isinstance(path, str | os.PathLike) for path in paths):
            raise ValueError("a list should hold one path or more. Their options go in {'path': [...], ...}")
        return [PathLocation.model_validate({"path": path}).path for path in paths]

    def secrets(self) -> Iterator[str]:
        for location in paths_of(self):
            yield from location.secrets()

    def public(self, **changes: Any) -> PublicLocation:
        form = super().public(path=None, **changes)
        assert isinstance(form, dict), "only a lone path is given as text"
        return {"path": list(map(without_secrets, self.path)), **form}

    def __str__(self) -> str:
        return listed(list(map(without_secrets, self.path)))


def paths_of(location: object) -> list[PathLocation]:
    """Each file, folder or glob of a location. Other kinds of location have none."""
    if isinstance(location, PathListLocation):
        return [PathLocation.model_construct(**{**dict(location), "path": path}) for path in location.path]
    return [location] if isinstance(location, PathLocation) else []


class DatabaseLocation(_Form):
    """Something in a database, which is reached by an Airflow connection or by a URL."""

    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection.")
    url: str | None = Field(None, min_length=1, repr=False, description="A SQLAlchemy URL.")

    @field_validator("url")
    @classmethod
    def _query_holds_no_at_sign(cls, url: str) -> str:
        """SQLAlchemy would take all that comes before one for the password."""
        address, query = split_query(url)
        return f"{address}?{query.replace('@', '%40')}" if query else url

    @model_validator(mode="after")
    def _one_way_to_connect(self) -> Self:
        if self.url and self.conn_id:
            raise ValueError("give 'conn_id' or 'url', not both")
        if not (self.url or self.conn_id):
            raise ValueError("give the database, as 'conn_id' or 'url'")
        return self

    @property
    def database(self) -> str:
        """The database, for messages."""
        return self.conn_id or without_secrets(self.url or "")

    def secrets(self) -> Iterator[str]:
        yield from url_secrets(self.url or "")


class TableLocation(DatabaseLocation, Filterable):
    """A table or a view in a database."""

    table: str = Field(min_length=1, description="A table, as name or schema.name.")

    def __str__(self) -> str:
        return f"table {self.table} in {self.database}"


class QueryLocation(DatabaseLocation):
    """A query, as a source."""

    sql: str = Field(min_length=1, description="A query; :name binds a parameter.")
    parameters: dict[str, Any] = Field({}, description="Values for the query's parameters.")

    @field_validator("sql")
    @classmethod
    def _query_is_rendered(cls, sql: str) -> str:
        if _TEMPLATE_IN_SQL.search(sql):
            raise ValueError(_UNRENDERED)
        return sql

    @field_validator("parameters")
    @classmethod
    def _parameters_are_plain(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: plain_value(value) for name, value in parameters.items()}

    def __str__(self) -> str:
        return f"the query in {self.database}"


class StoreLocation(DatabaseLocation):
    """A model's versions in a database."""

    name: str = Field(min_length=1, max_length=200, description="A model's name in a database.")

    def __str__(self) -> str:
        return f"model {self.name} in {self.database}"


class IcebergLocation(Filterable):
    """A table in an Iceberg catalog, which is reached by its settings or by an Airflow connection."""

    table: str = Field(description="A table, as namespace.name.")
    catalog: dict[str, Any] | None = Field(None, repr=False, description="PyIceberg's settings, or a catalog's name.")
    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection of type iceberg.")
    version: int | str | None = Field(None, description="In a source, the id of a snapshot, or a tag or a branch.")

    @field_validator("catalog", mode="before", json_schema_input_type=dict[str, Any] | str)
    @classmethod
    def _settings_are_text(cls, catalog: Any) -> Any:
        if isinstance(catalog, str) and not re.fullmatch(r"[\w.-]+", catalog):  # It may hold a secret.
            raise ValueError("should be PyIceberg's settings, such as {'uri': ...}, or the name of a catalog it knows")
        if not isinstance(catalog, Mapping):
            return {"name": catalog} if isinstance(catalog, str) else catalog
        given = {name: value for name, value in catalog.items() if value is not None}
        return {name: value if isinstance(value, Mapping) else value_text(value) for name, value in given.items()}

    @field_validator("table")
    @classmethod
    def _has_a_namespace(cls, table: str) -> str:
        if "." not in table.strip("."):
            raise ValueError("an Iceberg table is written namespace.name")
        return table

    @field_validator("version")
    @classmethod
    def _digits_are_an_id(cls, version: int | str) -> int | str:
        return int(version) if re.fullmatch(r"-?[0-9]+", str(version)) else version

    @model_validator(mode="after")
    def _one_way_to_connect(self) -> Self:
        if bool(self.catalog) == bool(self.conn_id):
            raise ValueError("give an Iceberg table's 'catalog' or its 'conn_id', and not both")
        return self

    @property
    def catalog_name(self) -> str:
        """The catalog, for messages."""
        settings = public_catalog(self.catalog or {})
        return self.conn_id or settings.get("uri") or settings.get("name") or settings.get("type") or "default"

    def secrets(self) -> Iterator[str]:
        yield from catalog_secrets(self.catalog or {})

    def public(self, **changes: Any) -> PublicLocation:
        return super().public(catalog=public_catalog(self.catalog or {}), **changes)

    def __str__(self) -> str:
        return f"Iceberg table {self.table} in {self.catalog_name}"


class SparkTableLocation(Filterable):
    """A table or a view in Spark's catalog."""

    table: str = Field(min_length=1, description="A table in Spark's catalog.")

    def __str__(self) -> str:
        return f"table {self.table}"


TargetLocation = PathLocation | DeltaLocation | IcebergLocation | TableLocation | SparkTableLocation
SourceLocation = TargetLocation | PathListLocation | QueryLocation
ModelLocation = PathLocation | StoreLocation
Location = SourceLocation | StoreLocation

# Each form is known by one key.
_FORMS: dict[str, type[Location]] = {
    "path": PathLocation,
    "table": TableLocation,
    "sql": QueryLocation,
    "name": StoreLocation,
}
# These are told from the forms above by a key that only they have.
_LAKE_FORMS: dict[str, type[Location]] = {"path": DeltaLocation, "table": IcebergLocation}
_ALL_FORMS = [*_FORMS.items(), *_LAKE_FORMS.items()]


def parse_location(value: Any) -> Location:
    """A location from a path or a mapping, either of which may be rendered text."""
    return validated(_location, from_text(value))


def _location(value: object) -> Location:
    if isinstance(value, Location):
        return value
    if isinstance(value, str) and _MAPPING_TEXT.match(value):  # As a path, it would show its secrets.
        raise ValueError("it starts like a mapping, but is not valid JSON. Check its quotes, commas and braces")
    if isinstance(value, str | os.PathLike):
        return PathLocation.model_validate({"path": value})
    if isinstance(value, list | tuple):
        return PathListLocation.model_validate({"path": value})
    if not isinstance(value, Mapping):
        raise ValueError("should be a path, or a mapping of options")
    given = given_only(value, [name for _, form in _ALL_FORMS for name in form.model_fields])
    given = {name: entry for name, entry in given.items() if entry != {}}
    return _form_of(given).model_validate(given)


def _form_of(given: dict[str, Any]) -> type[Location]:
    keys = [key for key in _FORMS if key in given]
    if len(keys) != 1:
        raise ValueError("give exactly one of 'path', 'table', 'sql' (a source) and 'name' (a model)")
    form = _FORMS[keys[0]]
    lake = _LAKE_FORMS.get(keys[0], form)
    if own_keys := sorted((given.keys() & lake.model_fields.keys()) - form.model_fields.keys()):
        if "url" in given or isinstance(given.get("path"), list | tuple):
            raise ValueError(f"{own_keys[0]!r} goes with one Delta or Iceberg table, not with a 'url' or a list")
        form = lake
    for name in given.keys() - form.model_fields.keys():
        partners = " or ".join({repr(key): None for key, other in _ALL_FORMS if name in other.model_fields})
        raise ValueError(f"{name!r} goes with {partners}, not with {keys[0]!r}")
    if isinstance(given.get("path"), list | tuple):
        return PathListLocation
    return SparkTableLocation if given.keys() - {"filters"} == {"table"} else form


def _one_of(forms: Any, otherwise: str) -> PlainValidator:
    def validate(value: Any) -> Any:
        location = _location(value)
        if isinstance(location, PathListLocation) and forms is not SourceLocation:
            raise ValueError("only a 'source' takes a list of paths")
        if not isinstance(location, forms):
            raise ValueError(otherwise)
        if isinstance(location, DeltaLocation) and forms is ModelLocation:
            raise ValueError("a 'model' is kept in a plain folder, and takes no 'format'. Use 'model_version'")
        if getattr(location, "version", None) is not None and forms is not SourceLocation:
            raise ValueError("only a 'source' takes a 'version'. A run always writes the newest")
        if filters_of(location) and forms is not SourceLocation:
            raise ValueError("only a 'source' takes 'filters'. To replace some of a target's rows, use 'partition'")
        return location

    short_forms = str | list[str] if forms is SourceLocation else str
    return PlainValidator(validate, json_schema_input_type=short_forms | forms)


SourceOption = Annotated[SourceLocation, _one_of(SourceLocation, "a 'source' takes a 'path', a 'table' or 'sql'")]
TargetOption = Annotated[TargetLocation, _one_of(TargetLocation, "a 'target' takes a 'path' or a 'table'")]
ModelOption = Annotated[ModelLocation, _one_of(ModelLocation, "a 'model' takes a 'path', or a database and a 'name'")]
