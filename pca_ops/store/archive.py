"""The container of all that is stored: a NumPy .npz of plain arrays, one of which is a JSON header."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pca_ops.errors import ModelError
from pca_ops.linalg.rows import Array

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Archive:
    """A file's content."""

    header: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)

    def encode(self) -> bytes:
        text = json.dumps({"format_version": FORMAT_VERSION, **self.header}, allow_nan=False)
        named: dict[str, Any] = {"header": np.array(text.encode()), **self.arrays}
        content = io.BytesIO()
        np.savez(content, **named)
        return content.getvalue()


class NewerContentError(Exception):
    """The file holds something, which the message names, that a later release added."""


@contextmanager
def decoding(content: bytes, where: str) -> Iterator[Archive]:
    """Whatever the block then finds absent or of the wrong kind is reported as damage to the file `where`."""
    try:
        # Checked first, as a damaged array header would end the read before its checksum is reached.
        if damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"bad checksum for {damaged}")
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].item())
            if header["format_version"] > FORMAT_VERSION:
                raise NewerContentError(f"format version {header['format_version']}")
            yield Archive(header, dict(arrays))
    except NewerContentError as newer:
        raise ModelError(
            f"{where} has {newer}, which this release cannot read. Upgrade airflow-provider-pca."
        ) from None
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, TypeError, EOFError, RuntimeError, OSError) as error:
        raise ModelError(f"{where} is damaged ({error}). Restore it from a backup, or retire or rerun it.") from None
