"""The CPU seconds that the parts of a job take alone, with no checks and no bound on memory.

`python -m benchmarks.drawn.floor JOB_JSON`, with BLAS held to one thread. `n_components` must be a count.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_BLOCK_VALUES = 2_000_000
_ITERATION_PRODUCTS = 8  # Four steps of a subspace iteration, on twice as many vectors as are kept.


def decode(source: str) -> None:
    """Read every value once."""
    for path in Path(source).iterdir():
        file = pq.ParquetFile(path, pre_buffer=False)
        group = file.metadata.row_group(0)
        values = sum(group.column(index).num_values for index in range(group.num_columns))
        rows = max(_BLOCK_VALUES * group.num_rows // values, min(4000, group.num_columns))
        for _ in file.iter_batches(rows, use_threads=False):
            pass


def multiply(block: np.ndarray, rows: int, count: int) -> None:
    """Make the products of the cheaper of a scatter matrix and a short iteration, and those of the scores."""
    width = block.shape[1]
    axes = np.ones((width, 2 * count), block.dtype)
    for first in range(0, rows, len(block)):
        part = block[: rows - first]
        if width < _ITERATION_PRODUCTS * 4 * count:
            part.T @ part
        else:
            for _ in range(_ITERATION_PRODUCTS):
                part @ axes
        part @ axes[:, :count]


def write(scores: pa.Table, target: str) -> None:
    """Write the scores, without their keys."""
    pq.write_table(scores, target, compression="none", use_dictionary=False, write_statistics=False)
    Path(target).unlink()


def cpu_seconds(part: Callable[..., None], *arguments: object) -> float:
    began = time.process_time()
    part(*arguments)
    return time.process_time() - began


def main() -> None:
    start = time.process_time()
    job = json.loads(sys.argv[1])
    rows, width, count, dtype = job["rows"], job["width"], job["n_components"], job["dtype"]
    block = np.ones((max(_BLOCK_VALUES // width, 1000), width), dtype)
    column = pa.Array.from_buffers(pa.from_numpy_dtype(dtype), rows, [None, pa.py_buffer(np.ones(rows, dtype))])
    schema = pa.schema(pa.field(f"pc_{index}", column.type, nullable=False) for index in range(count))
    parts = {
        "start": start,
        "decode": cpu_seconds(decode, job["source"]),
        "products": cpu_seconds(multiply, block, rows, count),
        "write": cpu_seconds(write, pa.Table.from_arrays([column] * count, schema=schema), job["target"]),
    }
    print(json.dumps(parts))


if __name__ == "__main__":
    main()
