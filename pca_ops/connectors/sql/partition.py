"""A partition in a table, whose columns may have other types than the values that the job gives."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

from pca_ops.connectors.sql.statement import Among, Sql, all_of, any_of, negation
from pca_ops.connectors.sql.table import Table
from pca_ops.data.arrays import repeated
from pca_ops.data.output import KEY
from pca_ops.errors import TargetError
from pca_ops.spec.partition import Partition, PartitionValue, value_text

_BOOLEANS = {"true": True, "false": False}
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class PartitionRows:
    """`where` selects a partition's rows in a table that has its columns, and `elsewhere` all others."""

    def __init__(self, table: Table, partition: Partition) -> None:
        self._table, self._partition = table, partition
        self._values = {name: self._stored_value(name) for name in partition}
        self.where = all_of(map(self._holds_value, partition))
        self.elsewhere = negation(self.where)

    def other_spellings(self, name: str, recorded: Iterable[str]) -> list[str]:
        """A text in this column that means the partition's value but is not it: a usual one, or a recorded one."""
        others = sorted({*self._partition.other_spellings(name), *recorded})
        if not others or not self._table.columns[name].keeps_spelling:
            return []
        spelled = Sql(self._table.dialect.quote(name), Among(others), " AND ", negation(self._holds_value(name)))
        return [str(value) for (value,) in self._table.values([name], spelled, limit=1)]

    def refuse_neighbours(self) -> None:
        """Raise if `where` selects rows with another value, as where a column rounds or cuts what it is compared to."""
        for name in self._partition:
            column = self._table.columns[name]
            if column.is_text or column.is_integer or column.time_type:
                continue
            for (held,) in self._table.select(f"DISTINCT {self._table.dialect.as_text(name)}", self.where):
                if not self._is_own_value(name, held):
                    raise TargetError(
                        f"Column {name!r} of table {self._table} is {column.type}, which cannot tell the partition's "
                        f"value {self._partition.texts[name]!r} from {_held_text(held)!r}, so the run would erase "
                        "those rows. Check 'partition', or make the column text."
                    )

    def replace(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Make these the partition's rows, with its values as the table's columns hold them."""
        retyped = {name: value for name, value in self._values.items() if self._is_retyped(name)}
        for name, value in retyped.items():
            place = schema.get_field_index(name)
            # Without its metadata, which may name the type that the column had in the source.
            schema = schema.set(place, pa.field(name, repeated(value, 0).type, metadata={KEY: b"1"}))

        def stored(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = [repeated(retyped[name], len(batch)) if name in retyped else batch[name] for name in schema.names]
            return pa.RecordBatch.from_arrays(columns, schema=schema)

        self._table.replace(self.where, schema, map(stored, batches) if retyped else batches)

    def _holds_value(self, name: str) -> Sql:
        """A column that takes any type, as in SQLite, may hold 7 from one run and "7" from another."""
        column, text = self._table.columns[name], self._partition.texts[name]
        forms = [self._values[name]]
        if column.keeps_spelling and not (column.is_text or column.is_integer):
            forms.append(text)
            if _PLAIN_INTEGER.fullmatch(text):
                forms.append(int(text))
        return any_of(*(self._table.matching({name: form}) for form in dict.fromkeys(forms)))

    def _is_own_value(self, name: str, held: object) -> bool:
        value, text = self._values[name], _held_text(held)
        if text in (value_text(value), self._partition.texts[name]) or self._partition.matches(name, held):
            return True
        with suppress(ArithmeticError):  # 7 and 7.00 are one value.
            return not isinstance(value, date) and Decimal(text) == Decimal(value)
        return False

    def _is_retyped(self, name: str) -> bool:
        """Whether the column takes the value as the job gives it, whatever its type in the source."""
        column = self._table.columns[name]
        if column.is_text or column.time_type:
            return True
        if column.is_boolean and isinstance(self._values[name], bool):
            return True
        return column.keeps_spelling and not column.is_integer

    def _stored_value(self, name: str) -> PartitionValue:
        """Left to cast it, a database would use its own time zone, and take any hour for the whole date."""
        column, text = self._table.columns[name], self._partition.texts[name]
        if column.is_text:
            return text
        if column.is_boolean and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if column.is_integer and text.isdecimal():
            return int(text)
        if column.keeps_spelling:
            return self._partition[name]
        if not column.time_type:
            return _BOOLEANS.get(text.lower(), self._partition[name])
        if exact := self._partition.as_time(name, column.time_type):
            return exact
        raise TargetError(
            f"Column {name!r} of table {self._table} is {column.type}, which cannot hold the partition's value "
            f"{text!r} unchanged. Check 'partition', or make the column text."
        )


def _held_text(value: object) -> str:
    if isinstance(value, timedelta) and value.days == 0:  # MySQL's drivers give a time of day as a duration.
        return str((datetime.min + value).time())
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
