"""What can be told of a column's type where no dialect knows the driver."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.alchemy.values import LISTS, type_in_text
from pca_ops.connectors.sql.dbapi.driver import Piece
from pca_ops.data.arrays import is_list, is_numeric

_SAMPLED_ROWS = 10
# Type codes that are names, as in Trino and Databricks.
_NAMED = (
    (re.compile(r"array\b.*"), LISTS),
    (re.compile(r"(tiny|small|big)?int(eger|64)?"), pa.int64()),
    (re.compile(r"string|text|varchar(\(\d+\))?"), pa.string()),
    (re.compile(r"date"), pa.date32()),
)
POSTGRES_CODES: dict[object, pa.DataType] = {
    **dict.fromkeys((20, 21, 23), pa.int64()),
    **dict.fromkeys((25, 1043), pa.string()),
    **dict.fromkeys((1005, 1007, 1016, 1021, 1022, 1231), LISTS),
    1082: pa.date32(),
}


def named_type(code: object) -> pa.DataType:
    """The type that a driver's code names, or the null type."""
    name = code.lower() if isinstance(code, str) else ""
    return next((kind for pattern, kind in _NAMED if pattern.fullmatch(name)), pa.null())


def shown_type(piece: Piece, place: int) -> pa.DataType | None:
    """The type of a column of lists or of single precision, if these rows show it to be one."""
    values: Sequence[Any]
    if isinstance(piece, pa.RecordBatch):
        column = piece.column(place)
        if column.type == pa.float32() or (is_list(column.type) and is_numeric(column.type)):
            return column.type
        values = column[:_SAMPLED_ROWS].to_pylist()
    else:
        values = [row[place] for row in piece[:_SAMPLED_ROWS]]
    kinds = {LISTS if isinstance(value, list) else type_in_text(value) for value in values if value is not None}
    return LISTS if kinds == {LISTS} else None
