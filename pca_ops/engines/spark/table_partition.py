"""A run's partition in a catalog table, whose columns may have other types than the values that the job gives."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pca_ops.engines.spark.catalog import Table, identifier, literal
from pca_ops.errors import TargetError
from pca_ops.spec.partition import Partition, TimeType

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
# Each time type's keyword in a literal, and its name in standard databases.
_TIMES: dict[str, tuple[str, TimeType]] = {
    "date": ("DATE", "date"),
    "timestamp": ("TIMESTAMP_LTZ", "timestamptz"),
    "timestamp_ntz": ("TIMESTAMP_NTZ", "timestamp"),
}


@dataclass(frozen=True)
class TablePartition:
    """The SQL that names a partition's rows. With no columns, those are all of the table's."""

    table: Table
    partition: Partition
    types: dict[str, str]  # of all the table's columns

    def literals(self) -> dict[str, str]:
        """Each value in its column's type. Spark's own cast would turn two hours into one date, or both into NULL."""
        return {name: self._literal(name) for name in self.partition}

    def condition(self) -> str:
        """True for the partition's rows, and never NULL."""
        equalities = [f"{identifier(name)} <=> {value}" for name, value in self.literals().items()]
        return " AND ".join(equalities) if equalities else "true"

    def columns(self) -> list[str]:
        """The table's columns in order, with the partition's as constants."""
        constants = {name: f"CAST({value} AS {self.types[name]})" for name, value in self.literals().items()}
        return [constants.get(name, identifier(name)) for name in self.types]

    def count(self) -> int:
        """The rows that it has now."""
        with self.table.cluster.running():
            return self.table.read().where(self.condition()).count()

    def spellings_held(self) -> dict[str, list[str]]:
        """For each text column, another common spelling of the value, if the table has one."""
        held = {}
        for name in self.partition:
            others = ", ".join(map(literal, self.partition.other_spellings(name)))
            if self.types[name] == "string" and others:
                query = f"SELECT {identifier(name)} FROM {self.table.sql} WHERE {identifier(name)} IN ({others})"
                held[name] = [text for (text,) in self.table.cluster.sql(f"{query} LIMIT 1")]
        return held

    def _literal(self, name: str) -> str:
        kind, text = self.types[name], self.partition.texts[name]
        if kind == "string":
            return literal(text)
        if kind == "boolean" and text.lower() in ("true", "false"):
            return text.lower()
        if kind in _INTEGER_BITS and re.fullmatch(r"0|-?[1-9][0-9]*", text):
            limit = 2 ** (_INTEGER_BITS[kind] - 1)
            if -limit <= int(text) < limit:
                return text
        if kind in _TIMES:
            keyword, time_type = _TIMES[kind]
            if when := self.partition.as_time(name, time_type):
                return f"{keyword} '{when}'"
        raise TargetError(
            f"Column {name!r} of the target {self.table} is {kind}, which cannot hold the partition's "
            f"value {text!r} unchanged. Check 'partition', or make the column a string."
        )
