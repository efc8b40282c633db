"""From an Arrow batch to a checked block of numbers, with its keys."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector, to_matrix, to_vector
from pca_ops.data.selection import Selection, check_width
from pca_ops.errors import DataError, listed
from pca_ops.linalg.rows import Array, Block
from pca_ops.spec.values import PartitionValue, moment, partition_text

# A source that can deliver its features as one list column, for speed, gives that column this name.
PACKED = "\x00features"


def to_block(
    batch: pa.RecordBatch, selection: Selection, start: int, where: str, values: Array | None = None
) -> tuple[Block, pa.RecordBatch]:
    """The batch's features and its keys, less the rows that `missing` drops.

    `start` numbers the first row. `values` are the features, where they come apart from the batch.
    """
    for name, value in selection.partition.items():
        _check_partition(batch.column(name), name, value, where)
    packed = selection.list_column or PACKED
    if values is None and batch.schema.get_field_index(packed) >= 0:
        values = _list_matrix(batch.column(packed), selection, start, where)
    elif values is None:
        values = to_matrix(batch.select(selection.feature_columns), selection.float_type)
    weights = to_vector(batch.column(selection.weight), pa.float64()) if selection.weight else None
    block = checked(Block(values, np.arange(start, start + len(values)), weights), selection, where)
    keys = batch.select(selection.keys)
    if selection.keys and len(block.values) < len(values):
        keys = keys.take(from_vector(block.positions - start))
    return block, keys


def checked(block: Block, selection: Selection, where: str) -> Block:
    """Apply the rules for weights, infinities and gaps."""
    if block.weights is not None and not (valid := np.isfinite(block.weights) & (block.weights >= 0)).all():
        row = int(valid.argmin())
        held = "no value" if np.isnan(block.weights[row]) else f"{block.weights[row]:g}"
        raise DataError(
            f"The weight column {selection.weight!r} holds {held} in row {block.positions[row] + 1:,} of {where}. "
            "Every weight must be a number, zero or more."
        )
    values = block.values
    if selection.missing == "mean" and not np.isinf(values).any():
        return replace(block, has_gaps=True)
    with np.errstate(over="ignore", invalid="ignore"):
        # One product finds the rows to look at, far faster than a test of every value.
        suspects = np.flatnonzero(~np.isfinite(values @ np.ones(values.shape[1], values.dtype)))
    if not len(suspects):
        return block

    def refuse(bad: Array, what: str, advice: str) -> None:
        if bad.any():
            names = [selection.features[index] for index in np.flatnonzero(bad.any(axis=0))]
            row = block.positions[suspects[bad.any(axis=1).argmax()]] + 1
            raise DataError(f"{what} in {listed(names)}, first in row {row:,} of {where}. {advice}")

    suspect_values = values[suspects]
    refuse(np.isinf(suspect_values), "Infinity", "Replace it with a number or NULL.")
    gaps = np.isnan(suspect_values)
    if selection.missing == "error":
        refuse(gaps, "NULL or NaN", "Set missing='drop' to leave such rows out, or missing='mean' to fill them.")
    complete = np.ones(len(values), bool)
    complete[suspects[gaps.any(axis=1)]] = False
    return block.where(complete)


def list_width(batch: pa.RecordBatch, selection: Selection) -> int | None:
    """The length of the batch's first list, if it has one."""
    lists = _storage(batch.column(selection.list_column)).drop_null()
    if not len(lists):
        return None
    if not (width := len(lists[0])):
        raise DataError(f"The list column {selection.list_column!r} starts with an empty list. Use NULL for no value.")
    check_width(width)
    return width


def _storage(column: pa.Array) -> pa.Array:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _list_matrix(column: pa.Array, selection: Selection, start: int, where: str) -> Array:
    column, width = _storage(column), selection.width
    lengths = to_vector(column.value_lengths(), pa.float64())
    present = ~np.isnan(lengths)
    if (wrong := present & (lengths != width)).any():
        row = int(wrong.argmax())
        raise DataError(
            f"The list column {selection.list_column!r} has {lengths[row]:.0f} values in row {start + row + 1:,} of "
            f"{where}, where {width} are expected. Every list needs the same length."
        )
    values = to_vector(column.flatten(), selection.float_type).reshape(-1, width)
    if present.all():
        return values
    padded = np.full((len(column), width), np.nan, np.float32 if selection.float32 else np.float64)
    padded[present] = values
    return padded


def _check_partition(column: pa.Array, name: str, expected: PartitionValue, where: str) -> None:
    for found in column.unique().to_pylist():
        if not _same_value(found, expected):
            raise DataError(
                f"Column {name!r} of {where} holds {str(found)!r}, but the run's partition is "
                f"{partition_text(expected)!r}. Option 'partition' does not filter: select that partition's rows in "
                "'source'."
            )


def _same_value(found: object, expected: PartitionValue) -> bool:
    text = partition_text(expected)
    with suppress(ValueError, ArithmeticError):
        if isinstance(found, date):
            return moment(found) == moment(text)
        if isinstance(found, bool) or isinstance(expected, bool):
            return str(found).lower() in (
                text.lower(),
                str(int(expected is True)) if isinstance(expected, bool) else "",
            )
        if isinstance(found, int | float | Decimal):
            return found == Decimal(text)
    return found is not None and str(found) == text
