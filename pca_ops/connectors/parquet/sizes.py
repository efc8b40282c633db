"""How many bytes rows take once they are decoded. A footer may not tell: repeated values take almost none in a file."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.parquet.file import SharedFile, column_chunks
from pca_ops.data.arrays import decoded_bytes
from pca_ops.errors import DataError

_FIRST_STEP_ROWS, _MOST_STEP_ROWS = 16, 4096
_CATEGORY_STEP_ROWS = 100_000
_STEP_BYTES = 2_000_000
_SMALL_CHUNK_BYTES = 8_000_000
_OFFSET_BYTES = 4
_SPELLED_OUT = {"PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "RLE", "BIT_PACKED"}  # The last two encode which rows are NULL.
_CODED = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_DICTIONARY_BYTES = 100_000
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


@dataclass(frozen=True)
class Carried:
    """How a row group's keys and categories are read."""

    row_bytes: int
    coded: tuple[str, ...] = ()  # the categories that Arrow can give as the file has them: as codes into a dictionary


def measure(shared: SharedFile, groups: list[int], names: list[str], categories: Collection[str]) -> Carried:
    """What these columns take in the stretch of rows where they take most. Those that the footer cannot tell are read.

    `categories` are those that need not be spelled out.
    """
    row_bytes, coded, unknown = 0, [], []
    with shared.whole() as file:
        for name in names:
            stored = list(column_chunks(file, groups, [name]))
            if name in categories and all(_is_coded(chunks[0], rows) for rows, chunks in stored):
                coded.append(name)
            elif not all(_is_small_and_spelled_out(chunks, rows) for rows, chunks in stored):
                unknown.append(name)
                continue
            row_bytes += _OFFSET_BYTES + max(chunks[0].total_uncompressed_size // rows for rows, chunks in stored)
    if unknown:
        with shared.paged(groups, unknown) as open_file:
            file = open_file()
            for name in unknown:
                row_bytes += max(decoded_bytes(piece) // len(piece) for piece in in_small_steps(file, groups, name))
    return Carried(row_bytes, tuple(coded))


def _is_coded(chunk: pq.ColumnChunkMetaData, rows: int) -> bool:
    """Whether Arrow can read a column as codes, with a dictionary small enough to repeat with every batch."""
    is_small = chunk.total_uncompressed_size <= 2 * rows + _DICTIONARY_BYTES
    return bool(is_small and set(chunk.encodings) <= _CODED)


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
