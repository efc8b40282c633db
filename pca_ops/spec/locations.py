"""Where a source, target or model lives."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlencode

from pydantic import Field, field_validator, model_validator

from pca_ops.spec.base import Options
from pca_ops.spec.values import plain_value

_USER_INFO = re.compile(r"(?<=://)([^:/]*):(.*)@(?=[^@]*$)", re.DOTALL)
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key$|sig|credential|odbc_connect|connection_string", re.IGNORECASE)
_PUBLIC_STORAGE_OPTIONS = {"endpoint_url", "region_name", "anon", "account_name", "project", "client_kwargs"}
# Narrower than any two braces, since '{{1,2},{3,4}}' is an array.
_TEMPLATE_IN_SQL = re.compile(r"\{\{-?(\s[^{}]*|[A-Za-z_][\w.]*([|(\[][^{}]*)?)}}|\{%-?\s*(if|for|set)\b")
_MAPPING_TEXT = re.compile(r"""['"\s]*\{\s*['"\w\\“]""")
_DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite|mssql|oracle)(\+\w+)?://")


class Location(Options):
    """A path, or a table, query or model store in a database."""

    path: str | None = Field(None, min_length=1, description="A local path, or a URL that fsspec opens.")
    storage_options: dict[str, Any] = Field({}, repr=False, description="Options for the path's file system.")
    conn_id: str | None = Field(None, min_length=1, description="An Airflow connection.")
    url: str | None = Field(None, min_length=1, repr=False, description="A SQLAlchemy URL.")
    table: str | None = Field(None, min_length=1, description="A table, as name or schema.name.")
    sql: str | None = Field(None, min_length=1, description="A query; :name binds a parameter.")
    parameters: dict[str, Any] = Field({}, description="Values for the query's parameters.")
    name: str | None = Field(None, min_length=1, max_length=200, description="A model's name in a database.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_path(cls, value: Any) -> Any:
        if isinstance(value, str) and _MAPPING_TEXT.match(value):  # As a path, it would show its secrets.
            raise ValueError("it starts like a mapping, but is not valid JSON. Check its quotes, commas and braces")
        value = {"path": value} if isinstance(value, str | os.PathLike) else value
        if isinstance(value, Mapping) and isinstance(value.get("path"), os.PathLike):
            return {**value, "path": os.fspath(value["path"])}
        return value

    @field_validator("parameters")
    @classmethod
    def _parameters_are_plain(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: plain_value(value) for name, value in parameters.items()}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(part is not None for part in (self.path, self.table, self.sql, self.name)) != 1:
            raise ValueError("give exactly one of 'path', 'table', 'sql' (a source) and 'name' (a model)")
        if self.path and (self.url or _DATABASE_URL.match(self.path)):
            raise ValueError("a database is written {'url': ..., 'table': ...}, not as a path")
        if self.url and self.conn_id:
            raise ValueError("give 'conn_id' or 'url', not both")
        if (self.sql or self.name) and not self.in_database:
            raise ValueError("give the database, as 'conn_id' or 'url'")
        if self.parameters and not self.sql:
            raise ValueError("'parameters' go with 'sql'")
        if self.storage_options and not self.path:
            raise ValueError("'storage_options' go with 'path'")
        texts = map(str, [self.path, self.table, self.name, *self.parameters.values()])
        if any("{{" in text for text in texts) or _TEMPLATE_IN_SQL.search(self.sql or ""):
            raise ValueError("it holds a {{ template }}, which only the Airflow operator renders")
        return self

    @property
    def in_database(self) -> bool:
        return self.path is None and bool(self.url or self.conn_id)

    def secrets(self) -> Iterator[str]:
        for address in filter(None, (self.url, self.path)):
            yield from url_secrets(address)
        yield from _secret_values(self.storage_options)

    def public(self, **changes: Any) -> str | dict[str, Any]:
        """The location as users write it, without its secrets."""
        form = {**self.model_dump(mode="json", exclude_defaults=True), **changes}
        form["storage_options"] = _public_options(self.storage_options)
        form.update({key: without_secrets(form[key]) for key in ("url", "path") if form.get(key)})
        form = {key: value for key, value in form.items() if value}
        return form["path"] if list(form) == ["path"] else form

    def __str__(self) -> str:
        if self.path:
            return without_secrets(self.path)
        what = f"table {self.table}" if self.table else f"model {self.name}" if self.name else "the query"
        where = self.conn_id or without_secrets(self.url or "")
        return f"{what} in {where}" if where else what


def url_secrets(url: str) -> Iterator[str]:
    if user_info := _USER_INFO.search(url):
        yield from (user_info[2], unquote(user_info[2]))
    yield from _secret_values(dict(parse_qsl(url.partition("?")[2])))


def without_secrets(url: str) -> str:
    address, _, query = _USER_INFO.sub(r"\1@", url).partition("?")
    pairs = parse_qsl(query)
    kept = [(name, value) for name, value in pairs if not _SECRET_NAME.search(name)]
    query = query if kept == pairs else urlencode(kept)
    return f"{address}?{query}" if query else address


def _secret_values(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


def _public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _public_options(value) if isinstance(value, Mapping) else value
        for name, value in options.items()
        if name in _PUBLIC_STORAGE_OPTIONS
    }
