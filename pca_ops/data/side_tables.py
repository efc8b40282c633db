"""The variance and loadings tables of a version."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_strings, from_vector, repeated
from pca_ops.data.groups import SCOPE_COLUMN, group_columns, scope_column
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.linalg.grouped import portions
from pca_ops.linalg.rows import Array
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.version import Version

_BATCH_ROWS = 2**17


@dataclass(frozen=True)
class _Rows:
    """One model's rows, but for their numbers. Every model of a version has the same."""

    version: Version
    columns: dict[str, pa.Array]

    def table(self, pooled: dict[str, Array], of_groups: Callable[[GroupedProjection], dict[str, Array]]) -> pa.Table:
        """Given the numbers of the version's own model, and how to get those of any groups, one group a row."""
        model, own = self.version.projection, self._alike(1) | _vectors(pooled)
        if not isinstance(model, GroupedProjection):
            return pa.Table.from_pydict(own)
        groups = dict(zip(model.grouping.columns, group_columns(model.grouping, model.groups.labels), strict=True))
        own |= {name: pa.nulls(self._length, column.type) for name, column in groups.items()}
        own[SCOPE_COLUMN] = scope_column(np.ones(self._length, bool))
        batches = [own, *self._of_groups(len(model.slots), groups, of_groups(model))]
        names = [VERSION_COLUMN, *groups, SCOPE_COLUMN, *self.columns, *pooled]
        return pa.Table.from_batches([pa.RecordBatch.from_pydict(batch).select(names) for batch in batches])

    def _of_groups(
        self, count: int, groups: dict[str, pa.Array], numbers: dict[str, Array]
    ) -> Iterator[dict[str, pa.Array]]:
        """There can be millions of rows, so the batches share the columns that they have in common."""
        if not (parts := portions(count, self._length, _BATCH_ROWS)):
            return
        alike = self._alike(parts[0].stop)
        alike[SCOPE_COLUMN] = scope_column(np.zeros(parts[0].stop * self._length, bool))
        for part in parts:
            slots = from_vector(np.repeat(np.arange(part.start, part.stop), self._length))
            batch = {name: column[: len(slots)] for name, column in alike.items()}
            batch |= {name: column.take(slots) for name, column in groups.items()}
            yield batch | _vectors({name: values[part] for name, values in numbers.items()})

    @property
    def _length(self) -> int:
        return len(self.columns["component"])

    def _alike(self, models: int) -> dict[str, pa.Array]:
        columns = {name: pa.concat_arrays([column] * models) for name, column in self.columns.items()}
        return {VERSION_COLUMN: repeated(self.version.number, models * self._length), **columns}


def variance_rows(version: Version) -> pa.Table:
    """One row for each component, of the version's own model and then of each group's."""
    model = version.projection

    def figures(variance: Array, total: Array | float, weight: Array | float) -> dict[str, Array]:
        return {
            "explained_variance": variance,
            "explained_variance_ratio": variance / total,
            "cumulative_ratio": np.cumsum(variance / total, axis=-1),
            "singular_value": np.sqrt(variance * (weight - model.options.ddof)),
        }

    def of_groups(grouped: GroupedProjection) -> dict[str, Array]:
        groups = grouped.groups
        return figures(groups.explained_variance, groups.total_variance[:, None], groups.total_weight[:, None])

    own = figures(model.explained_variance, model.training.total_variance, model.training.total_weight)
    return _Rows(version, {"component": from_vector(np.arange(1, model.n_components + 1))}).table(own, of_groups)


def loading_rows(version: Version) -> pa.Table:
    """One row for each component and feature, of the version's own model and then of each group's."""
    model = version.projection
    count, width = model.components.shape
    columns = {
        "component": from_vector(np.repeat(np.arange(1, count + 1), width)),
        "feature": pa.concat_arrays([from_strings(model.axis_names)] * count),
    }
    rows = _Rows(version, columns)
    return rows.table({"loading": model.components}, lambda grouped: {"loading": grouped.groups.components})


def _vectors(numbers: dict[str, Array]) -> dict[str, pa.Array]:
    return {name: from_vector(values.ravel()) for name, values in numbers.items()}


SIDE_TABLES: dict[str, Callable[[Version], pa.Table]] = {"variance": variance_rows, "loadings": loading_rows}
