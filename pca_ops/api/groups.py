"""A model for each group, for use on tables in memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from pca_ops.api.frames import Frame
from pca_ops.api.model import Model
from pca_ops.data.group_output import labels_of
from pca_ops.data.groups import group_columns, no_model_for, to_groups
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, ModelError, listed
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.grouping import GROUP
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit


def model_of(fit: Fit, labels: Mapping[str, Hashable] | None = None) -> Model:
    """The public form of a fit."""
    if isinstance(fit.projection, GroupedProjection):
        return GroupedModel(fit, labels)
    return Model(fit, labels)


class GroupedModel(Model):
    """A model from `group_by`. It takes each row through the model of its group, so tables need the group's columns.

    Its figures, such as `components`, are those of the pooled model.
    """

    _projection: GroupedProjection

    @property
    def groups(self) -> Mapping[Any, Model]:
        return _Groups(self._projection, self._labels)

    @property
    def pooled(self) -> Model:
        return Model(Fit(self._projection.pooled), self._labels)

    def to_sklearn(self) -> NoReturn:
        raise ModelError("No estimator holds a model for each group. Export model.groups[value] or model.pooled.")

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} when pooled, and {len(self.groups):,} groups>"

    def _select(self, frame: Frame) -> tuple[Selection, Array | None]:
        self._require_groups(frame)
        return self._select_by_name(frame), None

    def _scores(self, block: Block) -> Array:
        slots = self._projection.slots.of_rows(block)
        return self._as_otherwise_says(self._projection.scores_by(block, slots), block, slots)

    def _restore(self, frame: Frame, scores: Array) -> Array:
        model = self._projection
        self._require_groups(frame)
        found = to_groups([column.combine_chunks() for column in frame.table(model.grouping.columns).columns])
        block = Block(scores, np.arange(len(scores)), categories={GROUP: found})
        slots = model.slots.of_rows(block)
        return self._as_otherwise_says(model.restore_by(scores, slots), block, slots)

    def _as_otherwise_says(self, values: Array, block: Block, slots: Array) -> Array:
        model = self._projection
        assert model.options.group_by, "the model was fitted with it"
        otherwise, is_pooled = model.options.group_by.otherwise, slots == len(model.slots)
        if otherwise == "error" and is_pooled.any():
            raise no_model_for(model, labels_of(model, block, is_pooled))
        if otherwise == "drop":
            values[is_pooled] = np.nan
        return values

    def _require_groups(self, frame: Frame) -> None:
        columns = self._projection.grouping.columns
        if frame.is_matrix or not set(columns) <= set(frame.names):
            raise DataError(
                f"This model routes each row by {listed(columns)}, so it needs a table that has them. For the rows of "
                "one group, use model.groups[value]."
            )


class _Groups(Mapping[Any, Model]):
    """Makes a group's model when it is asked for."""

    def __init__(self, model: GroupedProjection, labels: Mapping[str, Hashable]) -> None:
        self._model, self._labels = model, labels

    def __getitem__(self, value: Any) -> Model:
        return Model(Fit(group_model(self._model, value)), self._labels)

    def __iter__(self) -> Iterator[Any]:
        model = self._model
        columns = [column[:-1].to_pylist() for column in group_columns(model.grouping, model.groups.labels)]
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def __len__(self) -> int:
        return len(self._model.slots)


def _as_column(value: Any) -> pa.Array:
    is_whole = type(value) is int  # Its text is its level, and Arrow takes none over 2⁶³.
    return pa.array([str(value) if is_whole else value], from_pandas=True)


def group_model(model: GroupedProjection, value: Any) -> Projection:
    """The model of the group that has this value, or this tuple of them. Raises KeyError if there is none."""
    values = value if isinstance(value, tuple) else (value,)
    if len(values) != len(model.grouping.columns):
        raise KeyError(value)
    try:
        found = to_groups(list(map(_as_column, values)))
    except pa.ArrowException:
        raise KeyError(value) from None
    slot = model.slots.numbers.get(model.spellings.as_fitted(found.levels[found.codes[0]]))
    if slot is None:
        raise KeyError(value)
    return model.of_group(slot)
