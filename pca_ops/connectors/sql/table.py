"""The statements on one table that are the same in every database."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.dialect import WritableDialect
from pca_ops.connectors.sql.statement import EVERY_ROW, Sql, all_of
from pca_ops.connectors.sql.text import TableName
from pca_ops.errors import TargetError
from pca_ops.spec.partition import value_text


class Table:
    """A table that may not exist yet, in which case it has no `columns`."""

    def __init__(self, dialect: WritableDialect, name: TableName) -> None:
        self.dialect, self.name = dialect, name
        self.columns = dialect.columns(name)
        self._quoted = dialect.quote_table(name)

    def __str__(self) -> str:
        return str(self.name)

    def create(self, schema: pa.Schema, indexed: Iterable[str] = ()) -> None:
        """Create the table unless it exists. This may commit, so it comes before any change to rows."""
        if self.columns:
            return
        if not self.dialect.columns(self.name):  # Another run may have had the lock during an earlier CREATE.
            self.dialect.create(self.name, schema, list(indexed))
        self.columns = self.dialect.columns(self.name)

    def matching(self, values: Mapping[str, Any]) -> Sql:
        """The condition that these columns hold exactly these values."""
        conditions = []
        for name, value in values.items():
            column = self.columns[name]
            # Compared with text, MySQL would take the number 0 to equal every word.
            conditions.append(self.dialect.equals(name, column, value_text(value) if column.is_text else value))
        return all_of(conditions)

    def select(self, what: str, where: Sql = EVERY_ROW, limit: int | None = None) -> list[tuple[Any, ...]]:
        """The values of the expressions in `what`."""
        return self.dialect.driver.fetch(Sql(f"SELECT {what} FROM {self._quoted} WHERE ", where), limit)

    def values(self, names: Iterable[str], where: Sql = EVERY_ROW, limit: int | None = None) -> list[tuple[Any, ...]]:
        """The values of some columns."""
        return self.select(", ".join(map(self.dialect.quote, names)), where, limit)

    def has_rows(self, where: Sql = EVERY_ROW) -> bool:
        """Whether the table exists, and a row meets the condition."""
        return bool(self.columns and self.select("1 AS found", where, limit=1))

    def delete(self, where: Sql) -> None:
        """Remove rows, once it is known that a rollback would bring them back."""
        self.dialect.check_rollback(self.name)
        self.dialect.driver.execute(Sql(f"DELETE FROM {self._quoted} WHERE ", where))
        if self.has_rows(where):
            raise TargetError(f"Table {self} keeps rows that a run deletes. Check its policies and triggers.")

    def replace(self, where: Sql, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Make these rows all that the condition selects, or raise."""
        written = 0

        def counted() -> Iterator[pa.RecordBatch]:
            nonlocal written
            for batch in batches:
                written += batch.num_rows
                yield batch

        self.delete(where)
        self.dialect.insert(self.name, schema, counted(), where)
        ((stored,),) = self.select("COUNT(*)", where)
        if stored != written:
            raise TargetError(
                f"This run wrote {written:,} rows to table {self}, and finds {stored:,} there, so it keeps the old "
                "rows. If the others are hidden, a rerun would add them again. Check the table's triggers, rules and "
                "policies, and the types of the columns in 'partition'."
            )
