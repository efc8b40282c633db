"""DuckDB's types and Arrow's."""

from __future__ import annotations

import re

import pyarrow as pa

from pca_ops.connectors.sql.dialect import Column
from pca_ops.connectors.sql.sent import sent_type
from pca_ops.data.arrays import is_list
from pca_ops.spec.partition import TimeType

_DECLARED = {
    pa.bool_(): "BOOLEAN",
    pa.int64(): "BIGINT",
    pa.uint64(): "UBIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("ns"): "TIMESTAMP_NS",
    pa.timestamp("us", "UTC"): "TIMESTAMP WITH TIME ZONE",
    pa.large_binary(): "BLOB",
    pa.large_string(): "VARCHAR",
    pa.uuid(): "UUID",
}
_TYPE_ENDS = r"(?=[\[,)]|$)"  # also inside a list, a struct or a map, where a space follows a field's name
# Arrow would get these without their zone or their sign, as bytes that only DuckDB reads, or as no target holds them.
_READ_AS_TEXT = re.compile(rf"\b(TIME WITH TIME ZONE|UHUGEINT|BIT|BIGNUM|INTERVAL){_TYPE_ENDS}|\bUNION\(|^ENUM\(")
_HUGEINT = re.compile(rf"\bHUGEINT{_TYPE_ENDS}")
_TIME_TYPES: dict[str, TimeType] = {
    "DATE": "date",
    "TIMESTAMP WITH TIME ZONE": "timestamptz",
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "timestamp"),
}
_INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)")
_HOLDS_SCORES = re.compile(r"(FLOAT|DOUBLE|VARCHAR|JSON|DECIMAL\(\d+,([6-9]|\d\d)\))(\[\d*])?")


def described(declared: str, is_filled: bool) -> Column:
    """A column of an existing table."""
    is_text = declared == "VARCHAR" or declared.startswith("ENUM(")
    return Column(
        declared,
        is_text=is_text,
        is_integer=bool(_INTEGER.fullmatch(declared)),
        keeps_spelling=is_text,
        holds_scores=bool(_HOLDS_SCORES.fullmatch(declared)),
        time_type=_TIME_TYPES.get(declared),
        is_filled=is_filled,
    )


def key_type(declared: str, given: pa.DataType) -> pa.DataType:
    """The type in which a key is read, where DuckDB itself would give `given`."""
    if declared == "UUID":
        return pa.uuid()
    if _READ_AS_TEXT.search(declared):
        return pa.string()
    if pa.types.is_timestamp(given) and given.tz:  # DuckDB names the zone of the machine that reads it.
        return pa.timestamp(given.unit, "UTC")
    return given


def as_key(column: str, declared: str) -> str:
    """An expression whose values Arrow can cast to `key_type`."""
    if declared == "UUID":
        return f"unhex(replace(CAST({column} AS VARCHAR), '-', ''))"
    if _READ_AS_TEXT.search(declared):
        return f"CAST({column} AS VARCHAR)"
    if _HUGEINT.search(declared):  # This raises for a 39th digit, which Arrow's decimal lacks.
        return f"CAST({column} AS {_HUGEINT.sub('DECIMAL(38, 0)', declared)})"
    return column


def declared_type(field: pa.Field) -> str:
    """The type of a new column, as DuckDB's catalog spells it."""
    kind = sent_type(field)
    if is_list(kind):
        return f"{declared_type(field.with_type(kind.value_type))}[{getattr(kind, 'list_size', '')}]"
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    return _DECLARED[kind]
