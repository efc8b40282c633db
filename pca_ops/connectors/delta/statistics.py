"""Which of a Delta table's files the statistics in its log rule out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pca_ops.connectors.delta.snapshot import stored_name
from pca_ops.data.arrays import from_vector
from pca_ops.data.filtering import Bounds, Reach, reach
from pca_ops.spec.filters import Filter

_MILLISECOND = 1000  # Writers cut a time's statistics down to one.


def narrowed(actions: pa.Table, schema: pa.Schema, filters: Sequence[Filter]) -> pa.Table:
    """The log's rows for the files in which some row may pass every filter."""
    for condition in filters:
        if condition.column not in schema.names:
            continue
        field = schema.field(condition.column)
        lowest, highest = (_extremes(actions, side, stored_name(field)) for side in ("min", "max"))
        if not lowest:
            continue
        kept = [_may_hold(condition, field.type, *ends) for ends in zip(lowest, highest, strict=True)]
        actions = actions.filter(from_vector(np.array(kept)))
    return actions


def _extremes(actions: pa.Table, side: str, name: str) -> list[Any]:
    """As `Bounds` takes them, or nothing. Writers differ in what they record of floats and decimals."""
    if side not in actions.schema.names or actions[side].type.get_field_index(name) < 0:
        return []
    values = pc.struct_field(actions[side], [actions[side].type.get_field_index(name)])
    if values.type == pa.string():
        return list(values.cast(pa.binary()).to_pylist())
    if values.type == pa.date32():
        return list(values.cast(pa.int32()).to_pylist())
    if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
        return list(values.cast(pa.int64()).to_pylist())
    return []


def _may_hold(condition: Filter, kind: pa.DataType, lowest: Any, highest: Any) -> bool:
    if lowest is None or highest is None:
        return True
    if pa.types.is_timestamp(kind):
        lowest, highest = lowest - _MILLISECOND, highest + _MILLISECOND
    elif kind == pa.string():
        highest += b"\xff"  # It may be only the start of a longer text.
    return reach(condition, kind, Bounds(rows=1, lowest=lowest, highest=highest)) is not Reach.NONE
