"""Data set aside for later: in memory up to an allowance, then in temporary files that have no name to leak."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable
from typing import IO

import numpy as np
import pyarrow as pa

from pca_ops.errors import StorageError
from pca_ops.linalg.rows import Array


class Spool:
    """Each `keep` returns a function that gives the data back. Safe across threads."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._files: dict[int, IO[bytes]] = {}
        self._lock = threading.Lock()

    def keep_array(self, values: Array) -> Callable[[], Array]:
        if self._fits(values.nbytes):
            return lambda: values
        dtype, shape, by_column = values.dtype, values.shape, values.flags.f_contiguous
        fetch = self._store(pa.py_buffer(values.ravel("F" if by_column else "C")))
        return lambda: np.frombuffer(fetch(), dtype).reshape(shape, order="F" if by_column else "C")

    def reserve(self, rows: int, width: int, dtype: str) -> tuple[Callable[[int, Array], None], Callable[[], Array]]:
        """A column-major matrix: a function that fills its columns from a given one on, and one that returns it."""
        column_bytes = rows * np.dtype(dtype).itemsize
        if self._fits(width * column_bytes):
            matrix = np.empty((rows, width), dtype, order="F")
            return lambda at, part: np.copyto(matrix[:, at : at + part.shape[1]], part), lambda: matrix
        write, fetch = self._region(width * column_bytes)
        return (
            lambda at, part: write(at * column_bytes, pa.py_buffer(part.ravel("F"))),
            lambda: np.frombuffer(fetch(), dtype).reshape((rows, width), order="F"),
        )

    def keep_batch(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        if not batch.num_columns:
            return lambda: batch
        encoded = pa.BufferOutputStream()
        with pa.ipc.new_stream(encoded, batch.schema) as writer:
            writer.write_batch(batch)
        data = encoded.getvalue()  # Even in memory, a copy: a driver's column keeps its whole batch alive.
        fetch: Callable[[], pa.Buffer] = (lambda: data) if self._fits(data.size) else self._store(data)
        return lambda: pa.ipc.open_stream(fetch()).read_next_batch()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _fits(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._allowance
            self._allowance -= size * fits
            return fits

    def _store(self, data: pa.Buffer) -> Callable[[], pa.Buffer]:
        write, fetch = self._region(data.size)
        write(0, data)
        return fetch

    def _region(self, size: int) -> tuple[Callable[[int, pa.Buffer], None], Callable[[], pa.Buffer]]:
        thread = threading.get_ident()  # Writers of one file would wait for each other.
        if thread not in self._files:
            self._files[thread] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        file = self._files[thread]
        offset = file.seek(size, os.SEEK_CUR) - size

        def write(start: int, data: pa.Buffer) -> None:
            view, written = memoryview(data), 0
            try:
                while written < data.size:
                    written += os.pwrite(file.fileno(), view[written:], offset + start + written)
            except OSError as error:
                raise StorageError(
                    f"Cannot spool rows to {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
                ) from None

        def fetch() -> pa.Buffer:
            buffer = pa.allocate_buffer(size)
            if os.preadv(file.fileno(), [buffer], offset) != size:
                raise StorageError("A spooled block came back short. Check the disk behind TMPDIR.")
            return buffer

        return write, fetch
