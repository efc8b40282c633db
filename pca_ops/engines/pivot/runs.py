"""Runs: neighbouring rows of a long table that have the same keys."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pca_ops.data.arrays import from_vector, plain_type
from pca_ops.data.keys import cast_exactly
from pca_ops.linalg.rows import Array
from pca_ops.linalg.sparse import SparseRows

_DECIMAL_DIGITS = 38
_INTEGERS = {32: pa.int32(), 64: pa.int64()}


@dataclass(frozen=True)
class Runs:
    """One sparse row for each run, with its keys. A label may occur in it more than once."""

    keys: pa.RecordBatch
    rows: SparseRows

    @classmethod
    def of(cls, keys: pa.RecordBatch, rows: SparseRows) -> Self:
        """Joins neighbours whose keys are equal."""
        firsts = run_starts(keys)
        if len(firsts) == len(keys):
            return cls(keys, rows)
        starts = np.append(rows.starts[firsts], rows.starts[-1])
        return cls(keys.take(from_vector(firsts)), SparseRows.of(rows.values, rows.columns, starts, rows.width))

    @classmethod
    def of_pairs(cls, keys: pa.RecordBatch, codes: Array, values: Array, width: int) -> Self:
        """From rows of a long table."""
        return cls.of(keys, SparseRows.of(values, codes, np.arange(len(values) + 1, dtype=np.int32), width))

    def __len__(self) -> int:
        return len(self.keys)

    def part(self, start: int, stop: int) -> Runs:
        return Runs(self.keys[start:stop], self.rows.take(slice(start, stop)))

    def followed_by(self, later: Runs) -> Runs:
        return Runs.of(pa.concat_batches([self.keys, later.keys]), SparseRows.stacked([self.rows, later.rows]))

    def summed(self) -> Runs:
        """With one value for each label. Not where there is a gap, which its rule must meet before it spoils a sum."""
        return self if np.isnan(self.rows.values).any() else Runs(self.keys, self.rows.summed())


def run_starts(keys: pa.RecordBatch) -> Array:
    """The rows whose keys differ from those before them. As in SQL's GROUP BY, NULL equals NULL, and NaN NaN."""
    changes = [_differ(column[:-1], column[1:]) for column in comparable(keys).columns]
    return np.append(0, np.from_dlpack(pc.indices_nonzero(reduce(pc.or_, changes))).astype(int) + 1)


def are_in_order(keys: pa.RecordBatch) -> bool:
    """Whether the keys ascend, with NULL last."""
    keys = comparable(keys)
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names])
    return bool(order.equals(from_vector(np.arange(len(keys), dtype=np.uint64))))


def whole_number_range(keys: pa.RecordBatch) -> range | None:
    """From the least key to the greatest. None unless there is one column, of signed integers and no NULL."""
    column = keys.column(0)
    if keys.num_columns > 1 or column.null_count or not pa.types.is_signed_integer(column.type):
        return None
    numbers = np.from_dlpack(column)
    return range(int(numbers.min()), int(numbers.max()) + 1)


def comparable(keys: pa.RecordBatch) -> pa.RecordBatch:
    """The keys under plain names, and in types that Arrow and DuckDB both compare alike and leave unchanged."""
    return pa.record_batch({f"key{index}": _comparable(column) for index, column in enumerate(keys.columns)})


def restored(keys: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The inverse of `comparable`."""
    return pa.RecordBatch.from_arrays(list(map(_restored, keys.columns, schema)), schema=schema)


def _differ(first: pa.Array, second: pa.Array) -> pa.Array:
    differ = pc.not_equal(first, second)
    if pa.types.is_floating(first.type):
        differ = pc.and_not(differ, pc.and_(first.is_nan(), second.is_nan()))
    if differ.null_count:
        differ = pc.coalesce(differ, pc.xor(first.is_valid(), second.is_valid()))
    return differ


def _comparable(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return _comparable(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return _comparable(column.dictionary).take(column.indices)
    kind = column.type
    if pa.types.is_temporal(kind) and kind.bit_width in _INTEGERS:
        return column.view(_INTEGERS[kind.bit_width])
    if pa.types.is_floating(kind):
        return pc.add(column.cast(pa.float64()), from_vector(np.zeros(1))[0])  # Adding zero turns -0.0 into 0.0.
    if pa.types.is_decimal(kind):
        is_portable = 0 <= kind.scale <= kind.precision <= _DECIMAL_DIGITS
        return column.cast(pa.decimal128(kind.precision, kind.scale) if is_portable else pa.string())
    if pa.types.is_fixed_size_binary(kind) or kind == pa.binary_view():
        return column.cast(pa.binary())
    if kind == pa.string_view():
        return column.cast(pa.string())
    return column.cast(pa.int8()) if kind == pa.null() else column


def _restored(column: pa.Array, field: pa.Field) -> pa.Array:
    kind = plain_type(field.type)
    if kind == pa.null():
        return pa.nulls(len(column))
    column = column.view(kind) if pa.types.is_temporal(kind) else column.cast(kind)
    return cast_exactly(column, field)
