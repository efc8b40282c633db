"""One Parquet file, opened so that it is read in bounded memory."""

from __future__ import annotations

import io
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.damage import undecodable
from pca_ops.errors import PCAError

_REQUEST_BYTES = 64 * 2**20
_TAIL_BYTES = 8  # A file ends in its footer's length and the letters PAR1.
_JOINED_GAP = 2**14
_HEADER_BYTES = 100  # Old writers leave a page's header out of a column's size.
# In nanoseconds, Hive's and Spark's INT96 timestamps would wrap around outside the years 1677 to 2262.
_READING = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}


@contextmanager
def opened(path: StoragePath) -> Iterator[pq.ParquetFile]:
    """The file, for reading its footer and whole row groups. Errors in the block name it, and their cause."""
    with _bytes_of(path) as source:
        yield pq.ParquetFile(source, pre_buffer=not path.is_local, **_READING)


def parse_footer(path: StoragePath) -> tuple[pq.FileMetaData, pa.Schema, bool]:
    """A file's metadata, its columns, and whether a signature follows the footer, as it does if any is encrypted."""
    with _bytes_of(path) as source:
        file = pq.ParquetFile(source, **_READING)
        source.seek(-_TAIL_BYTES, io.SEEK_END)
        length_with_signature = int.from_bytes(source.read(4), "little")
        return file.metadata, file.schema_arrow, length_with_signature > file.metadata.serialized_size


class SharedFile:
    """A file that the tasks of one pass share, so that its footer is parsed at most once for all of them."""

    def __init__(self, path: StoragePath, metadata: pq.FileMetaData | None) -> None:
        self.path = path
        self._metadata = metadata
        self._lock = threading.Lock()

    @contextmanager
    def whole(self, coded: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """The file, for reading small row groups at once. The `coded` columns come as dictionaries."""
        with _bytes_of(self.path) as source:
            yield self._reader(source, pre_buffer=not self.path.is_local, read_dictionary=coded)

    @contextmanager
    def paged(
        self, groups: list[int], columns: list[str], coded: Sequence[str] = ()
    ) -> Iterator[Callable[[], pq.ParquetFile]]:
        """A function that opens the file for reading these parts of it page by page. Each thread calls it once."""
        with _bytes_of(self.path) as source, ExitStack() as stack:
            if not self.path.is_local:  # A request for each page would take far longer than a copy to the local disk.
                ranges = _byte_ranges(self._reader(source, pre_buffer=False), groups, columns)
                source = stack.enter_context(_sparse_copy(source, ranges))
            yield partial(self._reader, source, pre_buffer=False, buffer_size=2**12, read_dictionary=coded)

    @contextmanager
    def first_pages(self) -> Iterator[pq.ParquetFile]:
        """The file, for reading a few rows of a row group of any size."""
        with _bytes_of(self.path) as source:
            yield self._reader(source, pre_buffer=False, buffer_size=2**20)

    def _reader(self, source: Any, **options: object) -> pq.ParquetFile:
        with self._lock:
            file = pq.ParquetFile(source, metadata=self._metadata, **options, **_READING)
            self._metadata = file.metadata
        return file


def column_chunks(
    file: pq.ParquetFile, groups: list[int], columns: list[str]
) -> Iterator[tuple[int, list[pq.ColumnChunkMetaData]]]:
    """Each row group's number of rows, and its parts that store these columns. A nested column can have several."""
    wanted = set(columns)
    # As for pyarrow, the name 'a.b' also means the field b of a struct a.
    prefixes = (accumulate(path, "{}.{}".format) for path in file.reader.column_paths)
    leaves = [index for index, names in enumerate(prefixes) if not wanted.isdisjoint(names)]
    for group in map(file.metadata.row_group, groups):
        yield group.num_rows, [group.column(leaf) for leaf in leaves]


class _RemoteFile(io.RawIOBase):
    """Remembers a failed request, since Arrow may report one just as it reports damage."""

    def __init__(self, path: StoragePath) -> None:
        self.failure: PCAError | None = None
        self._path = path
        self._file = path.fs.open(path.path, cache_type="none")

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        try:
            with reading(self._path):
                return bytes(self._file.read(size))
        except PCAError as error:
            self.failure = error
            raise


@contextmanager
def _bytes_of(path: StoragePath) -> Iterator[Any]:
    with reading(path), pa.OSFile(path.path) if path.is_local else _RemoteFile(path) as source:
        try:
            yield source
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if isinstance(source, _RemoteFile) and source.failure:
                raise source.failure from None
            if getattr(error, "errno", None):  # The disk failed. Arrow's own OSErrors have no number.
                raise
            raise undecodable(path, error) from None


@contextmanager
def _sparse_copy(source: _RemoteFile, ranges: list[tuple[int, int]]) -> Iterator[pa.NativeFile]:
    """A temporary file of the source's size that holds only these ranges of it."""
    with tempfile.TemporaryFile() as copy:
        copy.truncate(source.seek(0, io.SEEK_END))
        for start, end in ranges:
            source.seek(start)
            copy.seek(start)
            for position in range(start, end, _REQUEST_BYTES):
                copy.write(source.read(min(_REQUEST_BYTES, end - position)))
        yield pa.PythonFile(copy, "r")


def _byte_ranges(file: pq.ParquetFile, groups: list[int], columns: list[str]) -> list[tuple[int, int]]:
    """Where these columns lie, with neighbours joined."""
    ranges: list[tuple[int, int]] = []
    for _, chunks in column_chunks(file, groups, columns):
        for chunk in chunks:
            start = min(filter(None, (chunk.data_page_offset, chunk.dictionary_page_offset)))
            end = start + chunk.total_compressed_size + _HEADER_BYTES
            if ranges and ranges[-1][0] <= start <= ranges[-1][1] + _JOINED_GAP:
                start = ranges.pop()[0]
            ranges.append((start, end))
    return ranges
