"""The tables behind a query, where the database does not tell and its text must."""

from __future__ import annotations

from collections.abc import Callable

from pca_ops.connectors.sql.dialect import Query
from pca_ops.connectors.sql.text import TableName


def tables_behind(query: Query, syntax: str, definition_of: Callable[[TableName], str | None]) -> dict[TableName, bool]:
    """The names that the query reads, through views too, and for each whether it is a view."""
    found: dict[TableName, bool] = {}
    pending = {query.table} if query.table else _named(query.sql.without_values(), syntax, TableName(None, ""))
    while pending:
        table = pending.pop()
        definition = definition_of(table)
        found[table] = definition is not None
        if definition:
            pending |= _named(definition, syntax, table) - set(found)
    return found


def _named(text: str, syntax: str, view: TableName) -> set[TableName]:
    from pca_ops.connectors.sql.parsing import tables_named  # A job on tables has no need of sqlglot.

    names = tables_named(text, syntax)
    return {TableName(table.schema or view.schema, table.name, table.catalog or view.catalog) for table in names}
