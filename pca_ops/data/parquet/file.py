"""One Parquet file, read in bounded memory."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.data.place import Place
from pca_ops.data.source import Budget
from pca_ops.errors import DataError, PCAError, StorageError

# While a column is being read, Arrow holds its dictionary and a page: up to a megabyte each, as files are written.
_PAGE_BYTES = 2**20
_COLUMN_OVERHEAD = 50_000


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    group_rows: list[int]
    group_bytes: list[int]
    ranges: dict[str, tuple[int, int]]  # the start and step of a pandas index that was stored without a column


@contextmanager
def opened(place: Place, whole_groups: bool = False) -> Iterator[pq.ParquetFile]:
    """The file, with errors that name it. pyarrow's default buffering would hold entire row groups."""
    try:
        with ExitStack() as stack:
            remote = not place.is_local
            source = stack.enter_context(
                place.fs.open(place.path, cache_type="none") if remote else pa.OSFile(place.path)
            )
            yield pq.ParquetFile(
                source,
                pre_buffer=remote and whole_groups,
                buffer_size=0 if whole_groups else _PAGE_BYTES if remote else 2**12,
                page_checksum_verification=True,
            )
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
    with opened(place, whole_groups=True) as file:
        return file.read_row_groups(groups, columns, use_threads=False)


def columns_at_once(rows: int, budget: Budget, local: bool) -> int:
    """How many columns of a row group can be open together."""
    per_column = _COLUMN_OVERHEAD + min(8 * rows, _PAGE_BYTES) * (2.2 if local else 3.2)
    return max(1, int(0.6 * budget.memory / per_column))
