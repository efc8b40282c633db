"""Data set aside for later: in memory up to an allowance, then in a temporary file that has no name to leak."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable
from typing import IO

import numpy as np
import pyarrow as pa

from pca_ops.core.rows import Array
from pca_ops.errors import StorageError


class Spool:
    """Each `keep` returns a function that gives the data back. Safe across threads."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._file: IO[bytes] | None = None
        self._size = 0
        self._lock = threading.Lock()

    def keep_array(self, values: Array) -> Callable[[], Array]:
        if self._fits(values.nbytes):
            return lambda: values
        dtype, shape, by_column = values.dtype, values.shape, values.flags.f_contiguous
        fetch = self._store(pa.py_buffer(values.ravel("F" if by_column else "C")))
        return lambda: np.frombuffer(fetch(), dtype).reshape(shape, order="F" if by_column else "C")

    def keep_batch(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        if not batch.num_columns or self._fits(batch.nbytes):
            return lambda: batch
        encoded = pa.BufferOutputStream()
        with pa.ipc.new_stream(encoded, batch.schema) as writer:
            writer.write_batch(batch)
        fetch = self._store(encoded.getvalue())
        return lambda: pa.ipc.open_stream(fetch()).read_next_batch()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _fits(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._allowance
            self._allowance -= size * fits
            return fits

    def _store(self, data: pa.Buffer) -> Callable[[], pa.Buffer]:
        size, view = data.size, memoryview(data)
        with self._lock:
            file = self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            offset, self._size = self._size, self._size + size
        try:
            written = 0
            while written < size:
                written += os.pwrite(file.fileno(), view[written:], offset + written)
        except OSError as error:
            raise StorageError(
                f"Cannot spool rows to {tempfile.gettempdir()}: {error.strerror}. Free some space, or set TMPDIR."
            ) from None

        def fetch() -> pa.Buffer:
            buffer = pa.allocate_buffer(size)
            if os.preadv(file.fileno(), [buffer], offset) != size:
                raise StorageError("A spooled block came back short. Check the disk behind TMPDIR.")
            return buffer

        return fetch
