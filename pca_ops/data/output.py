"""What a run writes: the rows' layout, the rows themselves, and the variance and loadings tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_rows, from_strings, from_vector, repeated
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, OptionError, listed
from pca_ops.fitting.monitor import Limits, Outliers
from pca_ops.linalg.rows import Block
from pca_ops.model.projection import Projection
from pca_ops.spec.job import Job
from pca_ops.spec.values import PartitionValue

VERSION_COLUMN = "model_version"
KEY = b"pca_ops.key"  # In a field's metadata: its values must be stored exactly.
SCORE_COLUMNS = {"pc", "pc_1"}  # Every output but a reconstruction has one of them.
_MONITOR_FIELDS = {"t2": pa.float64(), "spe": pa.float64(), "is_outlier": pa.bool_(), "top_feature": pa.string()}


@dataclass(frozen=True)
class Layout:
    """The output's columns. Before a fit, a key's type may be null and the width unknown."""

    keys: list[pa.Field]
    partition: dict[str, PartitionValue]
    values: list[pa.Field]  # the scores or the reconstruction; empty while the width is unknown
    monitored: bool

    @classmethod
    def of(cls, job: Job, selection: Selection, keys: pa.Schema | None, n_components: int | None) -> Self:
        kind = selection.float_type
        if job.emit == "reconstruction":
            vector = pa.list_(kind, selection.width) if selection.is_list else kind
            values = [pa.field(name, vector) for name in selection.feature_columns]
        elif not n_components:
            values = []
        elif job.emit == "vector":
            values = [pa.field("pc", pa.list_(kind, n_components))]
        else:
            values = [pa.field(f"pc_{index + 1}", kind) for index in range(n_components)]
        fields = [pa.field(name, pa.null()) for name in selection.keys] if keys is None else list(keys)
        layout = cls(fields, job.partition, values, job.monitor is not None)
        if twice := [name for name, count in Counter(layout.schema.names).items() if count > 1]:
            raise OptionError(f"The output would have two columns called {listed(twice)}. Rename the source's.")
        return layout

    @property
    def schema(self) -> pa.Schema:
        partition = [pa.field(name, repeated(value, 0).type) for name, value in self.partition.items()]
        keys = [field.with_metadata({**(field.metadata or {}), KEY: b"1"}) for field in [*self.keys, *partition]]
        monitor = _MONITOR_FIELDS.items() if self.monitored else []
        return pa.schema([*keys, *self.values, (VERSION_COLUMN, pa.int64()), *monitor])


class Writer(Protocol):
    """Takes a run's rows. Leaving its context without `publish` changes nothing."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def publish(self, model: Projection) -> None: ...


class Sink(Protocol):
    def check(self, layout: Layout | None) -> None:
        """Refuse a target that this output, or without a layout any output, must not replace."""

    def writer(self, layout: Layout) -> AbstractContextManager[Writer]: ...

    def clear(self, value_columns: set[str]) -> None:
        """Remove the partition's rows, or all rows without a partition. Refuses a table with none of these columns."""


@dataclass(frozen=True)
class Scorer:
    """Applies a model to a block, for any engine."""

    model: Projection
    layout: Layout
    schema: pa.Schema
    reconstruct: bool
    limits: Limits | None

    @classmethod
    def of(cls, job: Job, model: Projection, layout: Layout) -> Self:
        limits = Limits.of(model, job.monitor.alpha) if job.monitor else None
        if model.kernel and job.emit == "reconstruction":
            raise OptionError("Option emit='reconstruction' has no meaning with this model, which has a kernel.")
        return cls(model, layout, layout.schema, job.emit == "reconstruction", limits)

    def __call__(self, block: Block, keys: pa.RecordBatch) -> tuple[pa.RecordBatch, Outliers | None]:
        values = block.filled(self.model.feature_mean).values
        output = self.model.scores(values)
        if self.reconstruct:
            output = self.model.restore(output)
        as_vector = pa.types.is_fixed_size_list(self.layout.values[0].type)
        columns = [
            *(cast_exactly(keys.column(field.name), field) for field in self.layout.keys),
            *(repeated(value, len(values)) for value in self.layout.partition.values()),
            *([from_rows(output)] if as_vector else map(from_vector, output.T)),
            repeated(self.model.version, len(values)),
        ]
        if not self.limits:
            return pa.RecordBatch.from_arrays(columns, schema=self.schema), None
        verdicts = self.limits.judge(values)
        named, positions = np.unique(verdicts.top_feature, return_inverse=True)
        columns += map(from_vector, (verdicts.t2, verdicts.spe, verdicts.is_outlier))
        columns.append(from_strings([self.model.features[index] for index in named]).take(from_vector(positions)))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema), Outliers.of(verdicts, self.limits)


def cast_exactly(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(f"Column {field.name!r} cannot be written as {field.type} unchanged: {error}") from None


def variance_rows(model: Projection) -> pa.RecordBatch:
    count = model.n_components
    return pa.RecordBatch.from_pydict(
        {
            VERSION_COLUMN: repeated(model.version, count),
            "component": from_vector(np.arange(1, count + 1)),
            "explained_variance": from_vector(model.explained_variance),
            "explained_variance_ratio": from_vector(model.explained_variance_ratio),
            "cumulative_ratio": from_vector(np.cumsum(model.explained_variance_ratio)),
            "singular_value": from_vector(model.singular_values),
        }
    )


def loading_rows(model: Projection) -> pa.RecordBatch:
    count, width = model.components.shape
    return pa.RecordBatch.from_pydict(
        {
            VERSION_COLUMN: repeated(model.version, count * width),
            "component": from_vector(np.repeat(np.arange(1, count + 1), width)),
            "feature": from_strings(model.axis_names).take(from_vector(np.tile(np.arange(width), count))),
            "loading": from_vector(model.components.ravel()),
        }
    )


SIDE_TABLES: dict[str, Callable[[Projection], pa.RecordBatch]] = {"variance": variance_rows, "loadings": loading_rows}


def differences(existing: list[str], wanted: list[str]) -> str:
    """How an existing target's columns differ from a run's, as part of a sentence."""
    extra, absent = [n for n in existing if n not in set(wanted)], [n for n in wanted if n not in set(existing)]
    parts = [f"it has {listed(extra)}, which this run does not write"] * bool(extra)
    return ", and ".join(parts + [f"it lacks {listed(absent)}"] * bool(absent))
