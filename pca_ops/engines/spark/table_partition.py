"""A run's partition in a catalog table, whose columns may have other types than the values that the job gives."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pca_ops.engines.spark.catalog import Table, identifier, literal
from pca_ops.errors import TargetError
from pca_ops.spec.partition import Partition, TimeType, value_text

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
# Each time type's keyword in a literal, and its name in standard databases.
_TIMES: dict[str, tuple[str, TimeType]] = {
    "date": ("DATE", "date"),
    "timestamp": ("TIMESTAMP_LTZ", "timestamptz"),
    "timestamp_ntz": ("TIMESTAMP_NTZ", "timestamp"),
}


@dataclass(frozen=True)
class TablePartition:
    table: Table
    values: Partition
    types: dict[str, str]  # of all the table's columns

    def literals(self) -> dict[str, str]:
        """Each value in its column's type. Spark's own cast would turn two hours into one date, or both into NULL."""
        return {name: self._literal(name, value_text(value)) for name, value in self.values.items()}

    def condition(self) -> str:
        return " AND ".join(f"{identifier(name)} <=> {value}" for name, value in self.literals().items())

    def check(self) -> None:
        self.literals()
        for name in self.values:
            if self.types[name] == "string" and (others := ", ".join(map(literal, self.values.other_spellings(name)))):
                query = f"SELECT {identifier(name)} FROM {self.table.sql} WHERE {identifier(name)} IN ({others})"
                held = self.table.cluster.sql(f"{query} LIMIT 1")
                self.values.refuse_other_spellings(name, (text for (text,) in held), self.table)

    def _literal(self, name: str, text: str) -> str:
        if exact := _exact_literal(text, self.types[name]):
            return exact
        raise TargetError(
            f"Column {name!r} of the target {self.table} is {self.types[name]}, which cannot hold the partition's "
            f"value {text!r} unchanged. Check 'partition', or make the column a string."
        )


def _exact_literal(text: str, kind: str) -> str | None:
    if kind == "string":
        return literal(text)
    if kind == "boolean":
        return {"true": "true", "false": "false"}.get(text.lower())
    if bits := _INTEGER_BITS.get(kind):
        fits = re.fullmatch(r"0|-?[1-9][0-9]*", text) and -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1)
        return text if fits else None
    if kind not in _TIMES:
        return None
    keyword, time_type = _TIMES[kind]
    return f"{keyword} '{when}'" if (when := Partition({"value": text}).as_time("value", time_type)) else None
