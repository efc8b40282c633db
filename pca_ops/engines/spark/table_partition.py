"""A run's partition in a catalog table, whose columns may have other types than the values that the job gives."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pca_ops.engines.spark.catalog import Table, identifier, literal
from pca_ops.errors import TargetError
from pca_ops.spec.spellings import other_spellings, refuse_other_spellings
from pca_ops.spec.values import PartitionValue, exact_time, partition_text

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
# Each time type's keyword in a literal, and its name in standard databases.
_TIMES = {
    "date": ("DATE", "date"),
    "timestamp": ("TIMESTAMP_LTZ", "timestamptz"),
    "timestamp_ntz": ("TIMESTAMP_NTZ", "timestamp"),
}


@dataclass(frozen=True)
class TablePartition:
    table: Table
    values: dict[str, PartitionValue]
    types: dict[str, str]  # of all the table's columns

    def literals(self) -> dict[str, str]:
        """Each value in its column's type. Spark's own cast would turn two hours into one date, or both into NULL."""
        return {name: self._literal(name, partition_text(value)) for name, value in self.values.items()}

    def condition(self) -> str:
        return " AND ".join(f"{identifier(name)} <=> {value}" for name, value in self.literals().items())

    def check(self) -> None:
        self.literals()
        for name, value in self.values.items():
            if self.types[name] == "string" and (others := ", ".join(map(literal, other_spellings(value)))):
                query = f"SELECT {identifier(name)} FROM {self.table.sql} WHERE {identifier(name)} IN ({others})"
                held = self.table.cluster.sql(f"{query} LIMIT 1")
                refuse_other_spellings(name, value, (text for (text,) in held), self.table)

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
    return f"{keyword} '{when}'" if (when := exact_time(text, time_type)) else None
