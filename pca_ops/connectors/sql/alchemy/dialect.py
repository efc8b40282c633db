"""Reading and writing through SQLAlchemy, for a dialect to fill in."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.alchemy.driver import AlchemyDriver
from pca_ops.connectors.sql.alchemy.values import (
    LISTS,
    Checksum,
    ToArrow,
    changed_key,
    python_values,
    type_in_text,
    value_reader,
)
from pca_ops.connectors.sql.dialect import (
    PARTITION_INDEX,
    Address,
    Column,
    Query,
    WritableDialect,
    batch_bytes,
    refuse_nested_key,
)
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.text import TableName
from pca_ops.connectors.sql.views import tables_behind
from pca_ops.data.arrays import is_list, plain_type, sliced
from pca_ops.data.budget import Budget
from pca_ops.data.output import KEY
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, OptionError, suggestion

_WRITE_BYTES = 2_000_000  # of Arrow at a time; as Python objects, numbers take five times as much
_SAMPLED_ROWS = 10


class AlchemyDialect(WritableDialect):
    """These drivers give rows of Python objects, and say little of a query's types before it has run."""

    driver: AlchemyDriver
    may_be_replica = True  # Nothing that every role may read tells.

    def __init__(self, driver: AlchemyDriver) -> None:
        self.driver = driver
        self._types: dict[str, pa.DataType] = {}  # of the query last described; null where unknown
        self._features = pa.schema([])
        self._integers: set[str] = set()  # as its table declares them

    @abstractmethod
    def database_identity(self) -> object:
        """A value that is equal for one database, however it is reached."""

    @abstractmethod
    def column_type(self, kind: pa.DataType, indexed: bool) -> str:
        """The SQL type of a new column for values that are not lists."""

    @abstractmethod
    def view_definition(self, table: TableName) -> str | None:
        """None if the name is not a view's."""

    def result_columns(self, query: Query) -> list[tuple[str, pa.DataType]]:
        """The query's columns, with the null type where the driver does not tell."""
        return [(name, pa.null()) for name, _ in self.driver.description(query.sql)]

    def quote_table(self, table: TableName) -> str:
        if table.catalog:
            raise OptionError(f"The name {table} has three parts, and here a table is written name or schema.name.")
        return super().quote_table(table)

    def describe(self, query: Query) -> pa.Schema:
        table = query.table if query.table and not query.table.catalog else None  # SQLAlchemy reflects no other.
        if table and not self._exists(table):
            with self.driver.inspector() as inspector:
                known = inspector.get_table_names(table.schema)
            raise DataError(f"There is no {self.driver.where}.{suggestion(table.name, known)}")
        columns = self.result_columns(query)
        self._types = dict(columns)
        declared = self.columns(table) if table else {}
        self._integers = {name for name, column in declared.items() if column.is_integer}
        in_text = self._types_in_text(query)
        # An unknown type must not pass for float32 among columns that are.
        features = [(name, pa.float64() if kind == pa.null() else kind) for name, kind in columns]
        self._features = pa.schema([(name, in_text.get(name, kind)) for name, kind in features])
        return self._features

    def reading(self, query: Query, types: dict[str, pa.DataType]) -> Sql | None:
        """A statement for just these columns, or None to run the query as it is written, which keeps its order."""
        if not query.table:
            return None
        return Sql(f"SELECT {', '.join(map(self.quote, types))} FROM {self.quote_table(query.table)}")

    def read(self, query: Query, selection: Selection, budget: Budget) -> Generator[pa.RecordBatch]:
        readers = {name: self._reader(name, selection) for name in selection.columns}
        narrowed = self.reading(query, {name: self._types[name] for name in selection.columns})
        names = selection.columns if narrowed else self._features.names
        numbers = set(selection.feature_columns) - set(selection.list_columns)
        sized = [name for name in names if name not in numbers]
        return self.driver.batches(narrowed or query.sql, names, readers, sized, batch_bytes(budget))

    def _reader(self, name: str, selection: Selection) -> ToArrow:
        declared = pa.int64() if name in self._integers else self._types[name]
        return value_reader(self._features.field(name), declared, selection, self.driver.where)

    def tables_read(self, query: Query) -> list[Address]:
        return [address for table in self._tables_behind(query) if (address := self.address(table))]

    def address(self, table: TableName) -> Address | None:
        if not (columns := self.columns(table)):
            return None
        schema = table.schema or self.driver.engine.dialect.default_schema_name or ""
        name = TableName(schema.lower(), table.name.lower())
        return Address(self.database_identity(), name, frozenset(columns), self.may_be_replica)

    def indexed_columns(self, table: TableName) -> list[str]:
        with suppress(NotImplementedError), self.driver.inspector() as inspector:
            indexes = inspector.get_indexes(table.name, table.schema)
            ours = (index for index in indexes if str(index["name"]).startswith(PARTITION_INDEX))
            return [str(name) for index in ours for name in index["column_names"]]
        return []

    def column_definitions(self, schema: pa.Schema, indexed: list[str]) -> list[str]:
        """What CREATE TABLE holds between its parentheses."""
        definitions = []
        for field in schema:
            kind = plain_type(field.type)
            if is_list(kind) or field.type == pa.uuid():
                kind = pa.string()
            refuse_nested_key(field, kind)
            definitions.append(f"{self.quote(field.name)} {self.column_type(kind, field.name in indexed)}")
        return definitions

    def create(self, table: TableName, schema: pa.Schema, indexed: list[str]) -> None:
        definitions = ", ".join(self.column_definitions(schema, indexed))
        self.driver.execute(f"CREATE TABLE {self.quote_table(table)} ({definitions})")

    def driver_values(self, column: pa.Array, field: pa.Field) -> list[Any]:
        """A column in the Python types that this database's driver stores exactly."""
        return python_values(column, field)

    def insert_verb(self, table: TableName) -> str:
        """The words before INTO, for a statement that fails rather than replace a row."""
        return "INSERT"

    def insert(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scope: Sql) -> None:
        columns = self.columns(table)
        keys = (field for field in schema if KEY in (field.metadata or {}))
        checksums = {field.name: Checksum() for field in keys if not _surely_keeps(columns[field.name], field.type)}
        names = ", ".join(map(self.quote, schema.names))
        insert = f"{self.insert_verb(table)} INTO {self.quote_table(table)} ({names})"
        for batch in (part for whole in batches if len(whole) for part in sliced(whole, _WRITE_BYTES)):
            values = {field.name: self.driver_values(batch.column(field.name), field) for field in schema}
            for name, checksum in checksums.items():
                checksum.add(values[name])
            self.driver.load(insert, list(values.values()))

        for name, written in checksums.items():
            stored = Checksum()
            query = Sql(f"SELECT {self.quote(name)} FROM {self.quote_table(table)} WHERE ", scope)
            for rows in self.driver.rows(query, [0], _WRITE_BYTES):
                stored.add(value for (value,) in rows)
            if not stored.matches(written):
                raise changed_key(schema.field(name), columns[name], table)

    def _exists(self, table: TableName) -> bool:
        with self.driver.inspector() as inspector:
            return inspector.has_table(table.name, table.schema)

    def _tables_behind(self, query: Query) -> dict[TableName, bool]:
        """The names that the query reads, through views too, and for each whether it is a view."""
        found = tables_behind(query, self.syntax, self.view_definition)
        return {TableName(table.schema, table.name): is_view for table, is_view in found.items()}

    def tables_to_sample(self, query: Query) -> list[TableName]:
        """The tables whose first rows may be read to learn what the query's text columns hold."""
        return [table for table, is_view in self._tables_behind(query).items() if not is_view]

    def _types_in_text(self, query: Query) -> dict[str, pa.DataType]:
        """The columns that hold JSON lists, or dates as text. A query runs only once, so its tables tell, by name."""
        untyped = {name for name, kind in self._types.items() if kind == pa.null()}
        types: dict[str, pa.DataType] = {}
        if untyped:
            with suppress(DataError):  # A role may read a view, and not what is behind it.
                for table in self.tables_to_sample(query):
                    types |= self._sampled_types(table, untyped)
        return types

    def _sampled_types(self, table: TableName, names: set[str]) -> dict[str, pa.DataType]:
        expected = {}
        for name, column in self.columns(table).items():
            if name in names and column.type.lower() == "date":
                expected[name] = pa.date32()
            elif name in names and (column.is_text or column.type.lower() == "json"):
                expected[name] = LISTS
        if not expected:
            return {}
        columns = ", ".join(map(self.quote, expected))
        rows = self.driver.fetch(f"SELECT {columns} FROM {self.quote_table(table)}", limit=_SAMPLED_ROWS)
        return {
            name: kind
            for place, (name, kind) in enumerate(expected.items())
            if {type_in_text(row[place]) for row in rows if row[place] is not None} == {kind}
        }


def _surely_keeps(column: Column, kind: pa.DataType) -> bool:
    """Whether the column stores a key of this type unchanged or raises, so that it need not be read back."""
    if column.is_filled:
        return False
    if pa.types.is_integer(kind):
        return column.type.lower().startswith("bigint")
    return kind == pa.string() and column.type.lower() in ("text", "longtext")
