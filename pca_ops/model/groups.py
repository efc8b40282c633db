"""A model for each group, beside the pooled model of all rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from pca_ops.linalg.categories import Level
from pca_ops.linalg.grouped import batches, row_major
from pca_ops.linalg.rows import Array, Block, gaps_in
from pca_ops.model.encode import Encode
from pca_ops.model.grouping import Grouping, Slots, Spellings
from pca_ops.model.prepare import Prepare
from pca_ops.model.projection import Projection, Training
from pca_ops.model.steps import Fill, Project, Scale

# Why a fit leaves groups without a model.
REASONS = {
    "too_small": "have too few rows",
    "constant": "are constant",
    "low_rank": "vary in fewer directions than there are components",
}


@dataclass(frozen=True, eq=False)
class GroupModels:
    """The first axis of each array runs over the groups that have a model."""

    labels: list[Level]
    n_rows: Array
    total_weight: Array
    total_variance: Array
    feature_mean: Array
    feature_variance: Array
    scale: Array
    components: Array
    explained_variance: Array
    by_svd: Array  # where the scatter was not accurate enough
    score_covariance: Array | None = None  # only where a rotation has correlated the scores
    held_out: Array | None = None  # only with `monitor`: (groups, T² and squared residual, mean and variance)

    def take(self, slots: Array) -> GroupModels:
        arrays: dict[str, Any] = {name: value[slots] for name, value in vars(self).items() if hasattr(value, "shape")}
        return GroupModels([self.labels[slot] for slot in slots], **arrays)

    @property
    def covariance(self) -> Array:
        """Of each group's scores, before whitening."""
        if self.score_covariance is None:
            return np.asarray(self.explained_variance[:, None] * np.eye(self.components.shape[1]))
        return self.score_covariance

    @property
    def explained(self) -> Array:
        """The share of each group's variance that its components explain."""
        return np.asarray((self.explained_variance.sum(axis=1) / self.total_variance).clip(0, 1))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupedProjection(Projection):
    """As a `Projection` it describes the pooled model, but it scores each row by the model of its group.

    All groups share `Prepare` and the levels of `Encode`. A row whose group has no model takes the last slot, the
    pooled model's.
    """

    grouping: Grouping
    groups: GroupModels
    left_out: dict[str, list[Level]]  # the training rows' groups that have no model, by reason

    @classmethod
    def of(
        cls, pooled: Projection, grouping: Grouping, groups: GroupModels, left_out: dict[str, list[Level]]
    ) -> GroupedProjection:
        return cls(**_plain_fields(pooled), grouping=grouping, groups=groups, left_out=left_out)

    @cached_property
    def pooled(self) -> Projection:
        """The model of all rows, which takes no notice of groups."""
        options = self.options.model_copy(update={"group_by": None})
        return replace(Projection(**_plain_fields(self)), schema=replace(self.schema, groups=()), options=options)

    @cached_property
    def slots(self) -> Slots:
        return Slots(self.groups.labels, self.spellings)

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.grouping, list(chain(self.groups.labels, *self.left_out.values())))

    def least_explained(self, count: int) -> dict[str, float]:
        """The groups whose models explain the smallest shares, by name."""
        explained = self.groups.explained
        worst = np.argsort(explained, kind="stable")[:count]
        return {self.grouping.name(self.groups.labels[slot]): float(explained[slot]) for slot in worst}

    def of_group(self, slot: int) -> Projection:
        """One group's model, by itself."""
        groups, options, numbers = self.groups, self.options, self.schema.width
        mean, scale, weight = groups.feature_mean[slot], groups.scale[slot], float(groups.total_weight[slot])
        centre = mean if options.center else np.zeros(len(mean))
        origin = np.zeros(len(mean)) if options.center_output else -centre / scale
        covariance = None if groups.score_covariance is None else groups.score_covariance[slot]
        model = self.pooled.with_step(Fill(mean[:numbers])).with_step(Scale(centre, scale))
        model = model.with_step(
            Project(groups.components[slot], groups.explained_variance[slot], options.whiten, origin, covariance)
        )
        if self.encode:
            model = model.with_step(replace(self.encode, weights=mean[numbers:] * weight))
        training = Training(
            solver="svd" if groups.by_svd[slot] else "covariance",
            float32=self.training.float32,
            n_rows=int(groups.n_rows[slot]),
            total_weight=weight,
            total_variance=float(groups.total_variance[slot]),
            feature_mean=mean,
            feature_variance=groups.feature_variance[slot],
        )
        return replace(model, training=training, calibration=None)

    def scores(self, block: Block) -> Array:
        return self.scores_by(block, self.slots.of_rows(block))

    def scores_by(self, block: Block, slots: Array) -> Array:
        """The same, given each row's slot."""
        scores = np.empty((len(slots), self.n_components))
        for part, values in self.completed(block, slots):
            for groups, rows in batches(slots[part], values.shape[1], self.n_components):
                centred = values.take(rows, axis=0)
                centred -= self._zero_rows[groups, None]
                scores[part][rows] = centred @ self._matrices[groups]
        return scores.astype(block.values.dtype, order="F")

    def restore_by(self, scores: Array, slots: Array) -> Array:
        """As `restore`, given each row's slot."""
        values = np.empty((len(slots), len(self.features)))
        for groups, rows in batches(slots, values.shape[1], self.n_components):
            centre = self.centres[groups, None]
            centred = scores[rows] - (centre - self._zero_rows[groups, None]) @ self._matrices[groups]
            standardised = (centred * self._score_units[groups, None]) @ self.all_components[groups]
            values[rows] = standardised * self.scales[groups, None] + centre
        if self._prepare:
            values = self._prepare.invert(values)
        return values.astype(scores.dtype, copy=False)

    def completed(self, block: Block, slots: Array) -> Iterator[tuple[slice, Array]]:
        """Some of the rows at a time, prepared, filled and encoded, as `row_major` gives them."""
        if self._prepare:
            block = self._prepare.apply(block)
        if self.encode:
            block = self.encode.apply(block)
        start = 0
        for part in block.dense_parts():
            rows = slice(start, start + len(part.values))
            values = row_major(filled_by_group(part, slots[rows], self.means))
            if self.encode:
                codes = block.part(rows).indicators.codes  # type: ignore[union-attr]
                self._put_means_for_unseen(self.encode, values, codes, slots[rows])
            yield rows, values
            start = rows.stop

    def _put_means_for_unseen(self, encode: Encode, values: Array, codes: Array, slots: Array) -> None:
        """A level that a row's own group never had counts as that group's mean."""
        start = self.schema.width
        for column, size in zip(codes, encode.sizes, strict=True):
            shares = self.means[:, start : start + size]
            unseen = np.flatnonzero((column == size) | (shares[slots, column.clip(max=size - 1)] == 0))
            values[unseen, start : start + size] = shares[slots[unseen]]
            start += size

    @cached_property
    def means(self) -> Array:
        """Each slot's mean row."""
        return np.vstack([self.groups.feature_mean, self.training.feature_mean])

    @cached_property
    def centres(self) -> Array:
        """The point that each slot's axes pass through."""
        return self.means if self.options.center else np.zeros(self.means.shape)

    @cached_property
    def scales(self) -> Array:
        return np.vstack([self.groups.scale, self.feature_scale])

    @cached_property
    def all_components(self) -> Array:
        return np.concatenate([self.groups.components, self.components[None]])

    @cached_property
    def _prepare(self) -> Prepare | None:
        return next((step for step in self.steps if isinstance(step, Prepare)), None)

    @cached_property
    def _zero_rows(self) -> Array:
        """For each slot, the row whose scores are 0."""
        return self.centres if self.options.center_output else np.zeros(self.means.shape)

    @cached_property
    def _score_units(self) -> Array:
        variances = np.vstack([self.groups.explained_variance, self.explained_variance])
        return np.sqrt(variances) if self.options.whiten else np.ones(variances.shape)

    @cached_property
    def _matrices(self) -> Array:
        """(slots, features, components), with the scaling and any whitening."""
        matrices = np.empty((*self.means.shape, self.n_components))
        matrices[:-1], matrices[-1] = self.groups.components.swapaxes(1, 2), self.components.T
        matrices /= self.scales[:, :, None]
        matrices /= self._score_units[:, None]
        return matrices


def filled_by_group(block: Block, slots: Array, means: Array) -> Array:
    """The block's values, with the mean of each row's group in its gaps."""
    if not block.has_gaps:
        return block.values
    values = block.values.copy(order="K")
    rows, columns = gaps_in(values)
    values[rows, columns] = means[slots[rows], columns]
    return values


def _plain_fields(model: Projection) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(Projection)}
