"""One Parquet file, read in bounded memory."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.place import Place
from pca_ops.data.budget import Budget
from pca_ops.errors import DataError, PCAError, StorageError

SMALL_GROUP_ROWS = 20_000  # Below this, setting up each column costs more than decoding it.
# While a column is being read, Arrow holds its dictionary and a page: up to a megabyte each, as files are written.
_PAGE_BYTES = 2**20
_COLUMN_OVERHEAD = 50_000
_REQUEST_BYTES = 64 * 2**20
_JOINED_GAP = 2**14
_HEADER_BYTES = 100  # Old writers leave a page's header out of a column's size.
# In nanoseconds, Hive's and Spark's INT96 timestamps would wrap around outside the years 1677 to 2262.
_READING = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    group_rows: list[int]
    group_bytes: list[int]
    ranges: dict[str, tuple[int, int]]  # the start and step of a pandas index that was stored without a column


@contextmanager
def opened(place: Place) -> Iterator[pq.ParquetFile]:
    """The file, for reading its footer and whole row groups."""
    with _bytes_of(place) as source:
        yield pq.ParquetFile(source, pre_buffer=not place.is_local, **_READING)


@contextmanager
def streamed(place: Place, group: int, columns: list[str]) -> Iterator[pq.ParquetFile]:
    """The file, for reading some columns of a large row group page by page."""
    with _bytes_of(place) as source, ExitStack() as stack:
        metadata = None
        if not place.is_local:  # A request for each page would take far longer than a copy to the local disk.
            metadata, copy = pq.read_metadata(source), stack.enter_context(tempfile.TemporaryFile())
            copy.truncate(source.size)
            for start, end in _byte_ranges(metadata.row_group(group), columns):
                source.seek(copy.seek(start))
                for position in range(start, end, _REQUEST_BYTES):
                    copy.write(source.read(min(_REQUEST_BYTES, end - position)))
            source = copy
        yield pq.ParquetFile(source, metadata=metadata, pre_buffer=False, buffer_size=2**12, **_READING)


def _byte_ranges(group: pq.RowGroupMetaData, columns: list[str]) -> list[tuple[int, int]]:
    """Where these columns lie, with neighbours joined."""
    wanted = set(columns)
    ranges: list[tuple[int, int]] = []
    for chunk in map(group.column, range(group.num_columns)):
        # A nested column's path goes on after its name, which may itself hold dots.
        if wanted.intersection(accumulate(chunk.path_in_schema.split("."), "{}.{}".format)):
            start = min(filter(None, (chunk.data_page_offset, chunk.dictionary_page_offset)))
            end = start + chunk.total_compressed_size + _HEADER_BYTES
            if ranges and ranges[-1][0] <= start <= ranges[-1][1] + _JOINED_GAP:
                start = ranges.pop()[0]
            ranges.append((start, end))
    return ranges


@contextmanager
def _bytes_of(place: Place) -> Iterator[Any]:
    """Errors in the block name the file."""
    try:
        with pa.OSFile(place.path) if place.is_local else place.fs.open(place.path, cache_type="none") as source:
            yield source
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"{place} is not a whole, valid Parquet file: {error} Write it again, or remove it.") from None
    except PCAError:
        raise
    except Exception as error:  # Each object store's client has errors of its own.
        raise StorageError(f"Cannot read {place}: {error}") from None


def read_footer(place: Place) -> Footer:
    with opened(place) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        schema = file.schema_arrow
        pandas = (schema.metadata or {}).get(b"pandas", b"")
        indexes = json.loads(pandas)["index_columns"] if b'"kind": "range", "name": "' in pandas else []
        ranges = {
            index["name"]: (index["start"], index["step"])
            for index in indexes
            if isinstance(index, dict)
            and index["name"] not in schema.names
            and len(range(index["start"], index["stop"], index["step"])) == file.metadata.num_rows
        }
        sizes = [group.total_byte_size for group in groups]
        return Footer(schema.remove_metadata(), [group.num_rows for group in groups], sizes, ranges)


def read_groups(place: Place, groups: list[int], columns: list[str]) -> pa.Table:
    """Small row groups, whole."""
    with opened(place) as file:
        return file.read_row_groups(groups, columns, use_threads=False)


def columns_at_once(rows: int, budget: Budget) -> int:
    """How many columns of a row group can be open together."""
    per_column = _COLUMN_OVERHEAD + min(8 * rows, _PAGE_BYTES) * 2.2
    return max(1, int(0.6 * budget.memory / per_column))
