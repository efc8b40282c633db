"""Sorting a long table in memory, where each key is a whole number. At that, NumPy is faster than DuckDB."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.engines.pivot.runs import Runs

_PAIR_BYTES = 20  # a packed key, a code and a value
_SHARE_OF_MEMORY = 0.6  # The rest is for the spools, and for the blocks on their way.


@dataclass(frozen=True)
class Packing:
    """Each pair's key and its place in the table, as one integer. Sorting those is far faster than an argsort."""

    keys: range
    pairs: int

    def fits(self, budget: Budget) -> bool:
        """Whether both parts fit in an integer, and all pairs in memory."""
        bits = (self.keys.stop - self.keys.start).bit_length() + self.pairs.bit_length()
        return bits < 64 and self.pairs * _PAIR_BYTES <= _SHARE_OF_MEMORY * budget.memory

    def sorted_runs(self, pieces: Iterator[Runs], width: int, budget: Budget) -> Generator[Runs]:
        """The same pairs, in order."""
        first, place_bits = next(pieces), self.pairs.bit_length()
        packed, codes = np.empty(self.pairs, np.int64), np.empty(self.pairs, np.int32)
        values, start = np.empty(self.pairs, first.rows.values.dtype), 0
        for runs in chain([first], pieces):
            stop = start + len(runs.rows.values)
            offsets = np.from_dlpack(runs.keys.column(0)).astype(np.int64) - self.keys.start
            packed[start:stop] = np.repeat(offsets << place_bits, runs.rows.lengths) + np.arange(start, stop)
            codes[start:stop], values[start:stop] = runs.rows.columns, runs.rows.values
            start = stop
        packed.sort()
        schema, step = first.keys.schema, max(1, budget.largest_block // (2 * _PAIR_BYTES))
        for start in range(0, self.pairs, step):
            part = packed[start : start + step]
            places, numbers = part & (2**place_bits - 1), (part >> place_bits) + self.keys.start
            keys = pa.RecordBatch.from_arrays([from_vector(numbers).cast(schema.types[0])], schema=schema)
            yield Runs.of_pairs(keys, codes.take(places), values.take(places), width)
