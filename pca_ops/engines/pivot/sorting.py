"""Bringing a long table into the order of its keys. DuckDB sorts it, on the disk where memory is short."""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import duckdb
import numpy as np
import pyarrow as pa

from pca_ops.control import Control
from pca_ops.data.arrays import from_vector
from pca_ops.data.budget import Budget
from pca_ops.engines.pivot.runs import Runs, comparable, restored
from pca_ops.errors import StorageError

_THREAD_BYTES = 100_000_000  # With less for each of its threads, DuckDB cannot merge what it has put on the disk.


@dataclass(frozen=True)
class _Stream:
    """Hides that it is Arrow's reader, which DuckDB would have Arrow read ahead of it without bound."""

    reader: pa.RecordBatchReader

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.reader.__arrow_c_stream__(requested_schema)


def sorted_runs(pieces: Iterator[Runs], width: int, budget: Budget, control: Control) -> Generator[Runs]:
    """The same pairs, in order. There must be some, all with keys of the same types."""
    first = next(pieces)
    keys, pairs = first.keys.schema, _as_pairs(first)
    order = ", ".join(f"{name} NULLS LAST" for name in pairs.schema.names[:-2])
    batch_rows = max(1, budget.largest_block * len(pairs) // (2 * pairs.nbytes))
    reader = pa.RecordBatchReader.from_batches(pairs.schema, chain([pairs], map(_as_pairs, pieces)))
    del first, pairs
    try:
        with (
            tempfile.TemporaryDirectory(prefix="pca-ops-pivot-") as folder,
            duckdb.connect(config=_settings(budget, folder)) as connection,
            control.interruptible(connection.interrupt),
        ):
            ordered = connection.from_arrow(_Stream(reader)).order(order).to_arrow_reader(batch_rows)
            for batch in _filled(ordered, batch_rows):
                control.check()
                codes, values = np.from_dlpack(batch["code"]), np.from_dlpack(batch["value"])
                runs = Runs.of_pairs(batch.drop_columns(["code", "value"]), codes, values, width)
                yield Runs(restored(runs.keys, keys), runs.rows)
    except (duckdb.Error, OSError) as error:
        control.check()
        raise StorageError(
            f"Cannot sort the long table by its keys in {tempfile.gettempdir()}: {str(error).splitlines()[0]}. Free "
            "some space, set TMPDIR, or raise 'memory'."
        ) from None


def _filled(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Batches of up to so many rows. DuckDB's threads give smaller ones, and each block costs every pass a product."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        if held and sum(map(len, held)) + len(batch) > rows:
            yield pa.concat_batches(held)
            held = []
        held.append(batch)
    yield pa.concat_batches(held)


def _as_pairs(runs: Runs) -> pa.RecordBatch:
    keys = comparable(runs.keys)
    if len(runs.rows.values) > len(runs):
        keys = keys.take(from_vector(runs.rows.row_numbers()))
    keys = keys.append_column("code", from_vector(runs.rows.columns))
    return keys.append_column("value", from_vector(runs.rows.values))


def _settings(budget: Budget, folder: str) -> dict[str, str | bool | int | float | list[str]]:
    memory = max(budget.memory // 2, _THREAD_BYTES)
    return {
        "memory_limit": f"{memory}B",
        "threads": min(budget.threads, memory // _THREAD_BYTES),
        "temp_directory": folder,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
