"""The variance and loadings tables beside a target, which describe each version that its rows name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.table import Table
from pca_ops.data.arrays import from_strings, from_vector, repeated, to_vector
from pca_ops.data.groups import SCOPE_COLUMN
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.linalg.rows import Array
from pca_ops.model.version import ModelStamp

SIDE_COLUMNS = {
    "variance": [
        *(VERSION_COLUMN, "component", "explained_variance"),
        *("explained_variance_ratio", "cumulative_ratio", "singular_value"),
    ],
    "loadings": [VERSION_COLUMN, "component", "feature", "loading"],
}
_MARK_VERSION = 0  # No model has it. Under it, the loadings can name the target's partition columns.

SideRows = Mapping[str, pa.Table]


class SideTables:
    """Every role that may write the target may write these, so they also stand in where it has no records."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self.tables = tables
        self._variance, self._loadings = tables["variance"], tables["loadings"]

    def hold(self, number: int, rows: SideRows) -> bool:
        """Whether they have just these rows under this version number."""
        variances = _variances_of(rows)
        return np.array_equal(self._variances(number), variances) and self._has_these_loadings(number, rows)

    def hold_another(self, number: int, rows: SideRows) -> bool:
        """Whether they describe another fit under this version number. Rows that are absent or rounded do not."""
        stored, variances = self._variances(number), _variances_of(rows)
        if not len(stored):
            return False
        if stored.shape != variances.shape or not np.allclose(stored, variances, rtol=1e-5, atol=0):
            return True
        return bool(self._features(number)) and not self._has_these_loadings(number, rows)

    def last_model(self, model: ModelStamp, rows: SideRows) -> ModelStamp | None:
        """The newest version that they describe, taken to be of this model's family, unless they describe its own."""
        if not self._loadings.columns or self._features(model.number or 0):
            return None
        ((number,),) = self._loadings.select(f"MAX({self._loadings.dialect.quote(VERSION_COLUMN)})")
        if not number:
            return None
        features = model.features if self._features(int(number)) == _features_of(rows) else "others"
        return replace(model, features=features, number=int(number), identity=None)

    def write(self, number: int, rows: SideRows) -> None:
        """Describe a version, in place of whatever had its number."""
        for kind, table in self.tables.items():
            table.replace(table.matching({VERSION_COLUMN: number}), rows[kind].schema, rows[kind].to_batches())

    def marked_columns(self) -> list[str]:
        """The partition columns that `mark_columns` wrote."""
        if not self._loadings.columns:
            return []
        return [name for (name,) in self._loadings.values(["feature"], self._marks())]

    def mark_columns(self, names: list[str]) -> None:
        """Record the target's partition columns, or with no names that it has none."""
        count = len(names)
        columns = [
            repeated(_MARK_VERSION, count),
            repeated(0, count),
            from_strings(names),
            from_vector(np.zeros(count)),
        ]
        rows = pa.RecordBatch.from_arrays(columns, SIDE_COLUMNS["loadings"])
        self._loadings.replace(self._marks(), rows.schema, [rows])

    def _marks(self) -> Sql:
        return self._loadings.matching({VERSION_COLUMN: _MARK_VERSION})

    def _variances(self, number: int) -> Array:
        found = []
        if self._variance.columns:
            found = self._variance.values(["component", "explained_variance"], _own_rows(self._variance, number))
        return np.array([variance for _, variance in sorted(found)], float)

    def _features(self, number: int) -> set[str]:
        if not self._loadings.columns:
            return set()
        first_component = _own_rows(self._loadings, number, component=1)
        return {name for (name,) in self._loadings.values(["feature"], first_component)}

    def _has_these_loadings(self, number: int, rows: SideRows) -> bool:
        """By their names and a weighted sum, since there can be millions."""
        if self._features(number) != _features_of(rows):
            return False
        quote, loadings = self._loadings.dialect.quote, rows["loadings"]
        sums = f"COUNT(*), SUM({quote('loading')} * {quote('component')})"
        ((count, total),) = self._loadings.select(sums, self._loadings.matching({VERSION_COLUMN: number}))
        expected = sum(_numbers(batch["loading"]) @ _numbers(batch["component"]) for batch in loadings.to_batches())
        return bool(count == loadings.num_rows and np.isclose(float(total), expected, rtol=1e-4, atol=1e-4))


def _own_rows(table: Table, number: int, **values: int) -> Sql:
    """The rows of a version's own model, which with groups is the pooled one."""
    scope = {SCOPE_COLUMN: "pooled"} if SCOPE_COLUMN in table.columns else {}
    return table.matching({VERSION_COLUMN: number, **scope, **values})


def _variances_of(rows: SideRows) -> Array:
    return _numbers(rows["variance"]["explained_variance"].chunk(0))  # Any further batches are of groups.


def _features_of(rows: SideRows) -> set[str]:
    return set(rows["loadings"]["feature"].chunk(0).unique().to_pylist())


def _numbers(column: pa.Array) -> Array:
    return to_vector(column, pa.float64())
