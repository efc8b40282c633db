"""A run's partition in a table, whose columns may have other types than the values that the job gives."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from pca_ops.connectors.sql.session import Column, Session, Where
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.arrays import repeated
from pca_ops.errors import TargetError
from pca_ops.spec.partition import Partition, PartitionValue


class TablePartition:
    def __init__(self, session: Session, table: TableName, columns: dict[str, Column], given: Partition) -> None:
        self._session, self._table, self._columns = session, table, columns
        self._given = given
        self._values = {name: self._typed(name, value) for name, value in given.items()}
        self.where = Where.matching(session, columns, self._values)

    def check_spelling(self) -> None:
        for name, value in self._values.items():
            if self._columns[name].keeps_spelling and (others := self._given.other_spellings(name)):
                own, quoted = Where.matching(self._session, self._columns, {name: value}), self._session.quote(name)
                spelled = Where(f"{quoted} IN :others AND NOT ({own.sql})", {**own.parameters, "others": others})
                self._given.refuse_other_spellings(name, self._first(quoted, spelled), f"table {self._table}")

    def delete(self) -> None:
        table = self._session.quote(self._table)
        self._session.execute(f"DELETE FROM {table} WHERE {self.where.sql}", self.where.parameters)
        if self._first("1", self.where):
            raise TargetError(f"Table {self._table} keeps rows that a run deletes. Check its policies and triggers.")

    def insert(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        times = {name: value for name, value in self._values.items() if self._columns[name].time_type}
        times |= {name: text for name, text in self._given.texts.items() if self._columns[name].is_text}
        typed = pa.schema(
            field.with_type(repeated(times[field.name], 0).type) if field.name in times else field for field in schema
        )

        def stamped(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [repeated(times[name], len(batch)) if name in times else batch[name] for name in typed.names]
            return pa.RecordBatch.from_arrays(columns, schema=typed)

        self._session.insert(self._table, typed, map(stamped, batches) if times else batches, self.where)
        if not self._first("1", self.where):
            raise TargetError(
                f"A rerun would not find this run's rows in table {self._table}, and so would add them again. Check "
                "its policies and triggers, and the types of the columns in 'partition'."
            )

    def _first(self, what: str, where: Where) -> list[object]:
        sql = f"SELECT {what} FROM {self._session.quote(self._table)} WHERE {where.sql}"
        return [value for (value,) in self._session.fetch(sql, where.parameters, limit=1)]

    def _typed(self, name: str, value: PartitionValue) -> PartitionValue:
        """Left to cast it, a database would use its own time zone, and take any hour for the whole date."""
        column = self._columns[name]
        if not column.time_type:
            return value
        if exact := self._given.as_time(name, column.time_type):
            return exact
        raise TargetError(
            f"Column {name!r} of table {self._table} is {column.type}, which cannot hold the partition's value "
            f"{value!r} unchanged. Check 'partition', or make the column text."
        )
