"""Encodes a run's rows as one Parquet file."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.data.arrays import element_type, fixed_bytes
from pca_ops.data.keys import cast_exactly
from pca_ops.data.output import VERSION_COLUMN

_GROUP_ROWS, _GROUP_BYTES = 60_000, 20_000_000  # A row group ends at whichever comes first.


class RowWriter:
    """Writes batches as row groups of a useful size, on a thread of its own so that reading goes on."""

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._schema = schema
        self._batches: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._encoder = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        # Scores neither repeat nor compress, and trying triples the time to write them.
        others = [field for field in schema if not pa.types.is_floating(element_type(field.type))]
        names = [field.name for field in others]
        repeating = [field.name for field in others if field.name in (VERSION_COLUMN, "top_feature", "feature")]
        # Nor is a key of fixed size worth it: that triples its time too, to save 4 bytes a row.
        texts = [field.name for field in others if fixed_bytes(field.type) is None]
        compression = dict.fromkeys(texts, "snappy") if texts else "none"
        self._writer = pq.ParquetWriter(
            file,
            schema,
            use_dictionary=repeating,
            write_statistics=names,
            write_batch_size=20_000,
            compression=compression,
        )

    def write(self, batch: pa.RecordBatch) -> None:
        """Take the schema's columns from a batch, which may have more."""
        if not batch.schema.equals(self._schema):
            columns = [cast_exactly(batch.column(field.name), field) for field in self._schema]
            batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        self._batches.append(batch)
        self._bytes += batch.get_total_buffer_size()
        self._rows += batch.num_rows
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        """Write what is left, and the footer."""
        self._flush()
        self._wait()
        self._writer.close()

    def close(self) -> None:
        self._encoder.shutdown()
        with suppress(OSError, pa.ArrowException):
            self._writer.close()

    def _flush(self) -> None:
        if self._batches:
            self._wait()
            table = pa.Table.from_batches(self._batches, self._schema)
            self._pending = self._encoder.submit(self._writer.write_table, table)
        self._batches, self._rows, self._bytes = [], 0, 0

    def _wait(self) -> None:
        if self._pending:
            self._pending.result()
