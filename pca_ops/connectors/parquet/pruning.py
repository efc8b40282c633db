"""Which files and row groups a source's filters rule out, by folders' names and by statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_ops.connectors.parquet.columns import folder_type
from pca_ops.connectors.parquet.footers import Group
from pca_ops.connectors.parquet.listing import hive_values
from pca_ops.data.arrays import from_strings, to_vector
from pca_ops.data.filtering import Bounds, Reach, holds, reach
from pca_ops.data.meanings import on_folders
from pca_ops.spec.filters import Filter


def in_wanted_folders(filters: Sequence[Filter], names: list[str]) -> list[str]:
    """The files that no folder's name rules out."""
    folders = {name: hive_values(name) for name in names}
    kept = names
    for condition in filters:
        texts = {values[condition.column] for values in folders.values() if condition.column in values}
        if not texts:
            continue
        unwanted = texts - _wanted_texts(condition, texts)
        kept = [name for name in kept if folders[name].get(condition.column, ...) not in unwanted]
    return kept


def _wanted_texts(condition: Filter, texts: set[str | None]) -> set[str | None]:
    given = [text for text in texts if text is not None]
    kind = folder_type(texts)
    if kind == pa.string():
        condition = on_folders(condition, given)
    column = pa.concat_arrays([from_strings(given).cast(kind), pa.nulls(1, kind)])
    kept = to_vector(holds(condition, column), pa.float32()) == 1
    return {text for text, is_kept in zip([*given, None], kept, strict=True) if is_kept}


def reach_by_statistics(
    condition: Filter, kind: pa.DataType, column: pa.Field, metadata: pq.FileMetaData, groups: list[Group]
) -> list[Reach]:
    """How far a filter holds in each of a file's row groups. The file stores `column`, which is read as `kind`."""
    stored = column.type
    leaves = (index for index, leaf in enumerate(metadata.schema) if leaf.name == leaf.path == column.name)
    leaf = next(leaves, None)
    if leaf is None or pa.types.is_nested(stored) or (pa.types.is_temporal(kind) and stored != kind):
        return [Reach.SOME] * len(groups)
    found = (metadata.row_group(group.index).column(leaf).statistics for group in groups)
    bounds = (_bounds(statistics, stored, group.rows) for statistics, group in zip(found, groups, strict=True))
    return [reach(condition, kind, known) for known in bounds]


def _bounds(statistics: pq.Statistics | None, stored: pa.DataType, rows: int) -> Bounds:
    if statistics is None:
        return Bounds(rows)
    nulls = statistics.null_count if statistics.has_null_count else None
    if not statistics.has_min_max:
        return Bounds(rows, nulls)
    ends: tuple[Any, Any] = statistics.min_raw, statistics.max_raw
    if pa.types.is_unsigned_integer(stored):
        ends = statistics.min, statistics.max
    is_usable = not any(isinstance(end, float) and math.isnan(end) for end in ends)  # Old writers count NaN in.
    if not is_usable or pa.types.is_decimal(stored) or pa.types.is_float16(stored):
        return Bounds(rows, nulls)
    return Bounds(rows, nulls, *ends)
