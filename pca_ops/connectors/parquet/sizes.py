"""How many bytes rows take once they are decoded. A footer may not tell: repeated values take almost none in a file."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.parquet.file import column_chunks
from pca_ops.data.arrays import decoded_bytes
from pca_ops.errors import DataError

_FIRST_STEP_ROWS, _MOST_STEP_ROWS = 16, 4096
_CATEGORY_STEP_ROWS = 100_000
_STEP_BYTES = 2_000_000
_SMALL_CHUNK_BYTES = 8_000_000
_OFFSET_BYTES = 4
_SPELLED_OUT = {"PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "RLE", "BIT_PACKED"}  # The last two encode which rows are NULL.
_HARMLESS_VALUES = 1_000_000


def in_small_steps(file: pq.ParquetFile, groups: list[int], name: str) -> Iterator[pa.Array]:
    """A column whose values may be of any size, in pieces of a few megabytes."""
    for batch in file.iter_batches(_FIRST_STEP_ROWS, groups, [name], use_threads=False):
        column = batch.column(name)
        yield column
        if isinstance(column, pa.DictionaryArray):  # Its rows are small, and each piece copies all its categories.
            rows = _CATEGORY_STEP_ROWS
        else:
            fitting = _STEP_BYTES * len(column) // max(1, decoded_bytes(column))
            rows = max(1, min(fitting, 4 * len(column), _MOST_STEP_ROWS))
        file.reader.set_batch_size(rows)


def widest_row_bytes(file: pq.ParquetFile, groups: list[int], name: str) -> int:
    """The bytes that a row of this column takes, in the stretch of rows where it takes the most."""
    stored = list(column_chunks(file, groups, [name]))
    if all(_is_small_and_spelled_out(chunks, rows) for rows, chunks in stored):
        return max(int(chunks[0].total_uncompressed_size) // rows for rows, chunks in stored) + _OFFSET_BYTES
    return max(decoded_bytes(piece) // len(piece) for piece in in_small_steps(file, groups, name))


def _is_small_and_spelled_out(chunks: list[pq.ColumnChunkMetaData], rows: int) -> bool:
    """Whether a column decodes to about its size in the file, and to so little that no stretch of it matters."""
    if len(chunks) > 1 or chunks[0].num_values != rows:
        return False
    return bool(chunks[0].total_uncompressed_size <= _SMALL_CHUNK_BYTES and set(chunks[0].encodings) <= _SPELLED_OUT)


def refuse_longer_lists(file: pq.ParquetFile, groups: list[int], name: str, length: int, where: object) -> None:
    """Refuse, without decoding them, lists so much longer than `length` that their blocks would not fit."""
    for rows, chunks in column_chunks(file, groups, [name]):
        values = sum(chunk.num_values for chunk in chunks)
        if values > 2 * length * rows + _HARMLESS_VALUES:
            raise DataError(
                f"The list column {name!r} has {values:,} values in {rows:,} rows of {where}, where "
                f"{length} a row are expected. Every list needs the same length."
            )
