"""Python values from a driver to Arrow, and back."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from datetime import UTC
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from pca_ops.connectors.sql.session import PARTITION_INDEX, Column, digest
from pca_ops.data.arrays import is_list, plain_type
from pca_ops.data.keys import cast_exactly
from pca_ops.data.selection import not_numeric
from pca_ops.errors import DataError, OptionError

_MYSQL = ("mysql", "mariadb")
# By the protocol's codes, for a key whose values are all NULL, and so do not tell.
_MYSQL_TYPES: dict[object, pa.DataType] = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13), pa.int64()),
    **dict.fromkeys((4, 5), pa.float64()),
    **dict.fromkeys((7, 12), pa.timestamp("us")),
    10: pa.date32(),
}


def number_column(values: Sequence[Any], name: str, where: str) -> pa.Array:
    """A driver's types can change from row to row, so every value counts."""
    if {str, bytes} & set(map(type, values)):
        text = next(value for value in values if isinstance(value, str | bytes))
        raise not_numeric({name: f"it holds the text {text!r:.40}"}, where)
    try:
        return pa.array(np.array(values, dtype=float))
    except (TypeError, ValueError):
        raise not_numeric({name: f"it holds {type(next(filter(None, values))).__name__} values"}, where) from None


def key_column(values: Sequence[Any], name: str, where: str, mysql_code: object) -> pa.Array:
    if mysql_code in _MYSQL_TYPES and all(value is None for value in values):
        return pa.nulls(len(values), _MYSQL_TYPES[mysql_code])
    try:
        try:
            column = pa.array(values)
        except OverflowError:
            column = pa.array(values, pa.uint64())
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"Column {name!r} of {where} mixes types ({error}). Cast it to one in the query.") from None
    # A precision taken from the values would differ from one day's rows to the next.
    wide = pa.types.is_decimal128(column.type)
    return column.cast(pa.decimal128(38, column.type.scale)) if wide else column


def column_type(field: pa.Field, indexed: bool) -> sa.types.TypeEngine[Any]:
    kind = plain_type(field.type)
    if is_list(kind):
        return sa.Text().with_variant(mysql.LONGTEXT(), *_MYSQL)
    if pa.types.is_nested(kind) or pa.types.is_duration(kind):
        raise OptionError(f"Column {field.name!r} is {kind}, which cannot be a table's key. Use a Parquet target.")
    if pa.types.is_integer(kind):
        return sa.BigInteger().with_variant(mysql.BIGINT(unsigned=kind == pa.uint64()), *_MYSQL)
    if pa.types.is_decimal(kind):
        return sa.Numeric(kind.precision, kind.scale).with_variant(sa.Text(), "sqlite")
    if pa.types.is_timestamp(kind):
        return sa.DateTime(timezone=bool(kind.tz)).with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
    if pa.types.is_time(kind):
        return sa.Time().with_variant(mysql.TIME(fsp=6), *_MYSQL)
    if "binary" in str(kind) and field.type != pa.uuid():
        return sa.LargeBinary().with_variant(mysql.LONGBLOB(), *_MYSQL)
    for test, chosen in (
        (pa.types.is_floating, sa.Double),
        (pa.types.is_boolean, sa.Boolean),
        (pa.types.is_date, sa.Date),
    ):
        if test(kind):
            return chosen()
    if indexed:
        return sa.String(255).with_variant(mysql.VARCHAR(255, collation="utf8mb4_bin"), *_MYSQL)
    return sa.Text().with_variant(mysql.TEXT(collation="utf8mb4_bin"), *_MYSQL)


def described(kind: sa.types.TypeEngine[Any], is_sqlite: bool) -> Column:
    is_text = isinstance(kind, sa.String)
    time_type = None
    if isinstance(kind, sa.Date | sa.DateTime) and not is_sqlite:
        zoned = isinstance(kind, mysql.TIMESTAMP) or getattr(kind, "timezone", False)
        time_type = "date" if isinstance(kind, sa.Date) else "timestamptz" if zoned else "timestamp"
    return Column(repr(kind), is_text, is_text or is_sqlite, _holds_scores(kind, is_sqlite), time_type)


def partition_indexes(table: sa.Table, names: list[str]) -> list[sa.Index]:
    """A MySQL index holds three text columns of 255 characters. The names stay unique when a table is renamed."""
    indexes = []
    for start in range(0, len(names), 3):
        columns = [table.c[name] for name in names[start : start + 3]]
        texts = {column.name: column.type.length for column in columns if isinstance(column.type, sa.String)}
        cut: Any = {name: 255 for name, length in texts.items() if not length or length > 255}
        indexes.append(
            sa.Index(PARTITION_INDEX + digest(os.urandom(8)), *columns, mysql_length=cut, mariadb_length=cut)
        )
    return indexes


def _holds_scores(kind: sa.types.TypeEngine[Any], is_sqlite: bool) -> bool:
    if isinstance(kind, sa.Float | sa.Numeric):
        scale = getattr(kind, "scale", None)
        return is_sqlite or scale is None or scale >= 6
    return not isinstance(kind, sa.Integer | sa.Boolean)


def driver_values(column: pa.Array, field: pa.Field, dialect: str) -> list[Any]:
    kind = plain_type(field.type)
    if pa.types.is_timestamp(kind):
        column = cast_exactly(column, field.with_type(pa.timestamp("us", kind.tz)))
    if kind == pa.uint64() and dialect not in _MYSQL:
        column = cast_exactly(column, field.with_type(pa.int64()))
    plain_numbers = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    values: list[Any] = column.to_numpy().tolist() if plain_numbers and not column.null_count else column.to_pylist()
    temporal = pa.types.is_temporal(kind)
    if is_list(kind):
        return [None if value is None else json.dumps(value) for value in values]
    if field.type == pa.uuid() or (dialect == "sqlite" and (temporal or pa.types.is_decimal(kind))):
        return [None if value is None else str(value) for value in values]
    if dialect in _MYSQL and getattr(kind, "tz", None):
        return [value and value.astimezone(UTC).replace(tzinfo=None) for value in values]
    return values
