"""Data set aside for later: in memory up to an allowance, then in temporary files that have no name to leak."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa

from pca_ops.errors import StorageError
from pca_ops.linalg.rows import Array
from pca_ops.linalg.sparse import SparseRows, Tiles

_MAPPING = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)  # Linux can map all pages in one call.
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class _Region:
    """A stretch of a temporary file."""

    file: IO[bytes]
    offset: int
    size: int

    def write(self, data: pa.Buffer, start: int = 0) -> None:
        view, written = memoryview(data), 0
        with _using_the_disk():
            while written < data.size:
                written += os.pwrite(self.file.fileno(), view[written:], self.offset + start + written)

    def read(self) -> pa.Buffer:
        """Mapped rather than copied, for as long as the buffer lives."""
        if not self.size:
            return pa.py_buffer(b"")
        with _using_the_disk():
            return pa.py_buffer(mmap.mmap(self.file.fileno(), self.size, _MAPPING, mmap.PROT_READ, offset=self.offset))


@dataclass(frozen=True)
class SpooledMatrix:
    """A column-major matrix that is filled some columns at a time, by any threads."""

    rows: int
    dtype: np.dtype[Any]
    _store: Array | _Region

    def fill(self, first_column: int, columns: Array) -> None:
        """Set the columns from `first_column` on."""
        if isinstance(self._store, _Region):
            self._store.write(pa.py_buffer(columns.ravel("F")), first_column * self.rows * self.dtype.itemsize)
        else:
            self._store[:, first_column : first_column + columns.shape[1]] = columns

    def read(self) -> Array:
        """The whole matrix."""
        if isinstance(self._store, _Region):
            return np.frombuffer(self._store.read(), self.dtype).reshape((self.rows, -1), order="F")
        return self._store


class Spool:
    """Each `keep` returns a function that gives the data back. Safe across threads."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._files: dict[int, IO[bytes]] = {}
        self._lock = threading.Lock()

    def keep_array(self, values: Array) -> Callable[[], Array]:
        """Set an array aside. It comes back in the same memory order."""
        if self._take_memory(values.nbytes):
            return lambda: values
        order: Literal["C", "F"] = "F" if values.flags.f_contiguous else "C"
        dtype, shape, region = values.dtype, values.shape, self._region(values.nbytes)
        region.write(pa.py_buffer(values.ravel(order)))
        return lambda: np.frombuffer(region.read(), dtype).reshape(shape, order=order)

    def keep_sparse(self, rows: SparseRows) -> Callable[[], SparseRows]:
        """Set sparse rows aside."""
        values, columns, starts = map(self.keep_array, (rows.values, rows.columns, rows.starts))
        width, labels = rows.width, rows.labels
        return lambda: SparseRows.of(values(), columns(), starts(), width, labels)

    def keep_tiles(self, tiles: Tiles) -> Callable[[], Tiles]:
        """Set tiles aside."""
        values, rows, columns = map(self.keep_array, (tiles.values, tiles.rows, tiles.columns))
        shape = tiles.shape
        return lambda: Tiles(values(), rows(), columns(), shape)

    def keep_batch(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        """Set a batch aside."""
        if not batch.num_columns:
            return lambda: batch
        data = _encoded(batch)  # Even in memory, a copy: a driver's column keeps its whole batch alive.
        if self._take_memory(data.size):
            return lambda: pa.ipc.open_stream(data).read_next_batch()
        region = self._region(data.size)
        region.write(data)
        return lambda: pa.ipc.open_stream(region.read()).read_next_batch()

    def reserve(self, rows: int, width: int, dtype: str) -> SpooledMatrix:
        """Make room for a matrix whose values are still to come."""
        size = rows * width * np.dtype(dtype).itemsize
        if self._take_memory(size):
            return SpooledMatrix(rows, np.dtype(dtype), np.empty((rows, width), dtype, order="F"))
        return SpooledMatrix(rows, np.dtype(dtype), self._region(size))

    def close(self) -> None:
        """Remove the temporary files."""
        for file in self._files.values():
            file.close()

    def _take_memory(self, size: int) -> bool:
        with self._lock:
            if size > self._allowance:
                return False
            self._allowance -= size
            return True

    def _region(self, size: int) -> _Region:
        thread = threading.get_ident()  # Writers of one file would wait for each other.
        with _using_the_disk():
            if thread not in self._files:
                self._files[thread] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            file = self._files[thread]
            in_whole_pages = size + -size % mmap.ALLOCATIONGRANULARITY
            return _Region(file, file.seek(in_whole_pages, os.SEEK_CUR) - in_whole_pages, size)


class BatchFile:
    """Batches in one temporary file. Each costs no memory but its offset, however many there are."""

    def __init__(self) -> None:
        with _using_the_disk():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._end = 0

    def append(self, batch: pa.RecordBatch) -> int:
        """Returns the offset for `read`."""
        data, offset = _encoded(batch), self._end
        region = _Region(self._file, offset, _LENGTH_BYTES + data.size)
        region.write(pa.py_buffer(data.size.to_bytes(_LENGTH_BYTES)))
        region.write(data, _LENGTH_BYTES)
        self._end += region.size
        return offset

    def read(self, offset: int) -> pa.RecordBatch:
        with _using_the_disk():
            size = int.from_bytes(os.pread(self._file.fileno(), _LENGTH_BYTES, offset))
            data = os.pread(self._file.fileno(), size, offset + _LENGTH_BYTES)
        return pa.ipc.open_stream(data).read_next_batch()

    def close(self) -> None:
        """Remove the file."""
        self._file.close()


def _encoded(batch: pa.RecordBatch) -> pa.Buffer:
    encoded = pa.BufferOutputStream()
    with pa.ipc.new_stream(encoded, batch.schema) as writer:
        writer.write_batch(batch)
    return encoded.getvalue()


@contextmanager
def _using_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot spool rows to {tempfile.gettempdir()}: {error.strerror or error}. Free some space, or set TMPDIR."
        ) from None
