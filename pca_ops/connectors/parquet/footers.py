"""What the footers of a source's files say: their columns, and their row groups."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.file import parse_footer
from pca_ops.control import Control
from pca_ops.data.budget import Budget

_PARSED_CHUNK_BYTES = 1000  # A parsed footer takes about this much for each column, and again in each row group.
_REMOTE_REQUESTS = 8
_RECENT_SCHEMAS = 20
_PAGE_BYTES = 2**20
_SLOW_CODECS = {"BROTLI", "GZIP", "ZSTD"}
_DUCKDB_PAGE_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Group:
    """A row group: the unit of reading."""

    file: str
    index: int
    first_row: int  # within its file
    rows: int
    size: int  # its bytes once decompressed, which can be far fewer than once decoded


@dataclass(frozen=True)
class Footer:
    """What planning needs to know of one file."""

    schema: pa.Schema
    groups: list[Group]  # those that have rows
    ranges: dict[str, range]  # each pandas index that was stored without a column
    page_bytes: int  # how large its writer lets a page grow
    has_slow_codec: bool  # Decompressing its pages takes longer than multiplying their values.
    is_signed: bool  # Some of its columns may be encrypted, and pyarrow aborts when asked for their metadata.
    parsed: pq.FileMetaData | None  # None where there was no room to keep it


def read_footers(root: StoragePath, names: list[str], budget: Budget, control: Control) -> dict[str, Footer]:
    """The footers of those of these files that have rows.

    Equal schemas become one object, so that thousands of files cost the memory and the checks of one.
    """
    footers: dict[str, Footer] = {}
    schemas: list[pa.Schema] = []
    room = budget.memory // 16
    pool = ThreadPoolExecutor(reading_threads(root, budget), "pca-worker")
    try:
        for name, footer in zip(names, pool.map(lambda name: _read_footer(root, name), names), strict=True):
            control.check()
            if not footer.groups:
                continue
            room -= _PARSED_CHUNK_BYTES * (len(footer.groups) + 1) * len(footer.schema)
            if room < 0 and len(names) > 1:  # A lone file's footer would be parsed again at once.
                footer = replace(footer, parsed=None)
            footers[name] = replace(footer, schema=_shared(footer.schema, schemas))
    finally:
        pool.shutdown(cancel_futures=True)
    return footers


def reading_threads(path: StoragePath, budget: Budget) -> int:
    """How many small reads to make at once. Those of an object store mostly wait."""
    return budget.threads if path.is_local else _REMOTE_REQUESTS


def _shared(schema: pa.Schema, known: list[pa.Schema]) -> pa.Schema:
    for other in reversed(known[-_RECENT_SCHEMAS:]):
        if other.equals(schema, check_metadata=True):
            return other
    known.append(schema)
    return schema


def _read_footer(root: StoragePath, name: str) -> Footer:
    metadata, schema, is_signed = parse_footer(root / name)
    groups, first_row = [], 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        if group.num_rows:
            groups.append(Group(name, index, first_row, group.num_rows, group.total_byte_size))
        first_row += group.num_rows
    page_bytes = _DUCKDB_PAGE_BYTES if metadata.created_by.startswith("DuckDB") else _PAGE_BYTES
    ranges = _pandas_ranges(schema, first_row)
    has_slow_codec = not is_signed and _has_slow_codec(metadata)
    return Footer(schema.remove_metadata(), groups, ranges, page_bytes, has_slow_codec, is_signed, metadata)


def _has_slow_codec(metadata: pq.FileMetaData) -> bool:
    if not metadata.num_row_groups or not metadata.num_columns:
        return False
    return metadata.row_group(0).column(metadata.num_columns - 1).compression in _SLOW_CODECS


def _pandas_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    described = (schema.metadata or {}).get(b"pandas", b"")
    if b'"kind": "range", "name": "' not in described:  # Parsing describes every column, which takes long.
        return {}
    indexes = [index for index in json.loads(described)["index_columns"] if isinstance(index, dict)]
    ranges = {index["name"]: range(index["start"], index["stop"], index["step"]) for index in indexes}
    return {name: values for name, values in ranges.items() if name not in schema.names and len(values) == rows}
