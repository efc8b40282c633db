"""What a run writes: the rows' layout, the rows themselves, and the variance and loadings tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_rows, from_strings, from_vector, repeated
from pca_ops.data.groups import SCOPE_COLUMN, Unmodelled
from pca_ops.data.keys import cast_exactly
from pca_ops.data.levels import from_categories
from pca_ops.data.scores import finished, score_names, score_width
from pca_ops.data.selection import Selection
from pca_ops.errors import OptionError, listed
from pca_ops.fitting.groups.monitor import merge_outliers
from pca_ops.fitting.monitor import Limits, Outliers
from pca_ops.linalg.rows import Array, Block, merge_optional
from pca_ops.model.features import FeatureSchema, ListColumn
from pca_ops.model.projection import Projection
from pca_ops.model.version import Version
from pca_ops.spec.job import Job, Output
from pca_ops.spec.partition import Partition

VERSION_COLUMN = "model_version"
KEY = b"pca_ops.key"  # In a field's metadata: its values must be stored exactly.
SCORE_COLUMNS = frozenset({"pc", "pc_1"})  # Every output but a reconstruction has one of them.
_MONITOR_FIELDS = {"t2": pa.float64(), "spe": pa.float64(), "is_outlier": pa.bool_(), "top_feature": pa.string()}
_KEPT_PARTITION_TYPES = (pa.types.is_date, pa.types.is_timestamp, pa.types.is_integer, pa.types.is_boolean)


@dataclass(frozen=True)
class Layout:
    """The output's columns. Before a fit, a key's type may be null and the width unknown."""

    keys: list[pa.Field]
    partition: Partition
    typed_partition: dict[str, pa.Field]  # the partition's columns that keep the source's type, and so join back to it
    values: list[pa.Field]  # the scores or the reconstruction; empty while the width is unknown
    monitored: bool
    groups: tuple[str, ...] = ()  # those of the keys and the partition's columns that choose a row's model

    @classmethod
    def of(cls, job: Job, selection: Selection, keys: pa.Schema | None, n_components: int | None) -> Self:
        """`keys` are the types of the selection's keys, where they are known."""
        read = [pa.field(name, pa.null()) for name in selection.keys] if keys is None else list(keys)
        typed = {name: pa.field(name, pa.string()) for name in job.split_by}
        typed |= {
            field.name: field
            for field in read
            if field.name in job.partition_columns and any(test(field.type) for test in _KEPT_PARTITION_TYPES)
        }
        layout = cls(
            keys=[field for field in read if field.name not in job.partition_columns],
            partition=job.partition,
            typed_partition=typed,
            values=_value_fields(job, selection, n_components),
            monitored=job.monitor is not None,
            groups=selection.features.groups,
        )
        if twice := [name for name, count in Counter(layout.schema.names).items() if count > 1]:
            raise OptionError(f"The output would have two columns called {listed(twice)}. Rename the source's.")
        return layout

    @property
    def partition_columns(self) -> list[str]:
        """Where the partition has no values, all its columns are the source's."""
        return list(self.partition or self.typed_partition)

    @cached_property
    def schema(self) -> pa.Schema:
        partition = [
            self.typed_partition.get(name) or pa.field(name, repeated(self.partition[name], 0).type)
            for name in self.partition_columns
        ]
        keys = [field.with_metadata({**(field.metadata or {}), KEY: b"1"}) for field in [*self.keys, *partition]]
        monitor = _MONITOR_FIELDS.items() if self.monitored else []
        scope = [(SCOPE_COLUMN, pa.string())] if self.groups else []
        return pa.schema([*keys, *self.values, *scope, (VERSION_COLUMN, pa.int64()), *monitor])


def _value_fields(job: Job, selection: Selection, n_components: int | None) -> list[pa.Field]:
    kind = pa.type_for_alias(job.output.dtype) if job.output.dtype else selection.float_type
    if job.emit == "reconstruction":
        return restored_fields(selection.schema, kind) if selection.schema.is_sized else []
    if not n_components:
        return []
    if job.emit == "vector":
        return [pa.field(job.output.vector_column, pa.list_(kind, score_width(job.output, n_components)))]
    return [pa.field(name, kind) for name in score_names(job.output, n_components)]


def restored_fields(schema: FeatureSchema, kind: pa.DataType) -> list[pa.Field]:
    """The columns of a reconstruction. Those of categories are text."""
    fields = [
        pa.field(column, pa.list_(kind, part.length) if isinstance(part, ListColumn) else kind)
        for part in schema.parts
        for column in part.columns
    ]
    return fields + [pa.field(column, pa.string(), metadata={KEY: b"1"}) for column in schema.categories]


def restored_columns(model: Projection, restored: Array) -> list[pa.Array]:
    """What `Projection.restore` gave, as those columns."""
    columns: list[pa.Array] = []
    start = 0
    for part in model.schema.parts:
        values = restored[:, start : start + sum(part.widths)]
        columns += [from_rows(values)] if isinstance(part, ListColumn) else map(from_vector, values.T)
        start += values.shape[1]
    if model.encode:
        columns += map(from_categories, model.encode.likeliest(restored).values())
    return columns


@dataclass(frozen=True)
class Findings:
    """What scoring some rows showed."""

    unseen: Array | None  # rows whose level the model never saw, by column of categories
    outliers: Outliers | None
    unmodelled: Unmodelled | None = None

    @property
    def dropped(self) -> int:
        """The rows that were read and not written."""
        return self.unmodelled.dropped if self.unmodelled else 0

    def merge(self, other: Findings) -> Findings:
        outliers = merge_optional(merge_outliers, self.outliers, other.outliers)
        unmodelled = merge_optional(Unmodelled.merge, self.unmodelled, other.unmodelled)
        return Findings(merge_optional(np.add, self.unseen, other.unseen), outliers, unmodelled)


@dataclass(frozen=True)
class Scorer:
    """Turns a block into output rows, for any engine."""

    version: Version
    layout: Layout
    emit: str
    output: Output
    limits: Limits | None

    @property
    def schema(self) -> pa.Schema:
        return self.layout.schema

    def __call__(self, block: Block, keys: pa.RecordBatch) -> tuple[pa.RecordBatch, Findings]:
        model = self.version.projection
        return self._rows(block, keys, self._value_columns(model.scores(block), model.restore))

    def _rows(self, block: Block, keys: pa.RecordBatch, values: list[pa.Array]) -> tuple[pa.RecordBatch, Findings]:
        unseen = self.version.projection.count_unseen(block)
        columns = [
            *(cast_exactly(keys.column(field.name), field) for field in self.layout.keys),
            *(self._partition_column(name, keys, len(block.values)) for name in self.layout.partition_columns),
            *values,
            repeated(self.version.number, len(block.values)),
        ]
        if not self.limits:
            return pa.RecordBatch.from_arrays(columns, schema=self.schema), Findings(unseen, None)
        found = self.limits.judge(block)
        named, positions = np.unique(found.top_feature, return_inverse=True)
        columns += map(from_vector, (found.t2, found.spe, found.is_outlier))
        columns.append(from_strings([self.limits.names[n] for n in named]).take(from_vector(positions)))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema), Findings(unseen, found.outliers)

    def _partition_column(self, name: str, keys: pa.RecordBatch, rows: int) -> pa.Array:
        if field := self.layout.typed_partition.get(name):
            return cast_exactly(keys.column(name), field)
        return repeated(self.layout.partition[name], rows)

    def _value_columns(self, scores: Array, restore: Callable[[Array], Array]) -> list[pa.Array]:
        model, output = self.version.projection, self.output
        if self.emit == "reconstruction":
            return restored_columns(model, finished(restore(scores), output))
        scores = finished(scores[:, : output.first], output)
        return [from_rows(scores)] if self.emit == "vector" else [from_vector(column) for column in scores.T]


def differences(existing: list[str], wanted: list[str]) -> str:
    """How an existing target's columns differ from a run's, as part of a sentence."""
    existing_names, wanted_names = set(existing), set(wanted)
    parts = []
    if extra := [name for name in existing if name not in wanted_names]:
        parts.append(f"it has {listed(extra)}, which this run does not write")
    if absent := [name for name in wanted if name not in existing_names]:
        parts.append(f"it lacks {listed(absent)}")
    return ", and ".join(parts)
