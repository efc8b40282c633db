"""Reads a file's deletion vector. deltalake gives only those of the whole table at once, at a byte for each row."""

from __future__ import annotations

import base64
import struct
import uuid
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from pyroaring import BitMap64

from pca_ops.connectors.delta.paths import file_at
from pca_ops.connectors.files.failures import reading
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.lake.deletes import DeletedRows
from pca_ops.errors import DataError

_MAGIC = struct.pack("<I", 1681511377)  # A 64-bit roaring bitmap in its portable form follows.
_WORD_BYTES = 4
_ENCODED_UUID_LENGTH = 20
_Z85_TO_BASE85 = str.maketrans(
    ".-:+=^!/*?&<>()[]{}@%$#abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "!#$%&()*+-;<=>?@^_`{|}~ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
)


def read_deletion_vector(descriptor: Mapping[str, Any], root: StoragePath) -> DeletedRows:
    """The rows that the log's description of a deletion vector stands for."""
    content = _content(descriptor, root)
    try:
        positions = BitMap64.deserialize(content[_WORD_BYTES:]) if content.startswith(_MAGIC) else None
    except (ValueError, IndexError):
        positions = None
    if positions is None or len(positions) != descriptor["cardinality"]:
        raise _damaged(root)
    deleted = DeletedRows()
    deleted.add(np.frombuffer(positions.to_array(), np.int64))
    return deleted


def _content(descriptor: Mapping[str, Any], root: StoragePath) -> bytes:
    where, size = descriptor["pathOrInlineDv"], descriptor["sizeInBytes"]
    if descriptor["storageType"] == "i":
        return _from_z85(where)[:size]
    if descriptor["storageType"] == "u":
        folder, identity = where[:-_ENCODED_UUID_LENGTH], uuid.UUID(bytes=_from_z85(where[-_ENCODED_UUID_LENGTH:]))
        file = root / f"{folder}/deletion_vector_{identity}.bin".lstrip("/")
    else:
        file = file_at(where, root)
    start = (descriptor.get("offset") or 0) + _WORD_BYTES  # Its size comes first, and its checksum last.
    with reading(file):
        stored = bytes(file.fs.cat_file(file.path, start=start, end=start + size + _WORD_BYTES))
    if stored[size:] != struct.pack(">I", zlib.crc32(stored[:size])):
        raise _damaged(root)
    return stored[:size]


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


def _damaged(root: StoragePath) -> DataError:
    return DataError(f"A deletion vector of the Delta table {root} is damaged, so its deleted rows are unknown.")
