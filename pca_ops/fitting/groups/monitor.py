"""Outliers by the limits of each row's own group, and the groups that drifted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pca_ops.fitting.monitor import Limits, Outliers, RowStatistics
from pca_ops.linalg.grouped import batches
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.grouping import MOST_NAMED
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.steps import Project

_BY_CHANCE = 0.01  # how often a run may name any group that has not drifted


@dataclass(frozen=True)
class GroupOutliers(Outliers):
    by_group: Array  # (rows and outliers, slots)

    def merge(self, other: Outliers) -> GroupOutliers:
        assert isinstance(other, GroupOutliers), "one judge made both"
        return GroupOutliers(**vars(super().merge(other)), by_group=self.by_group + other.by_group)


def merge_outliers(first: Outliers, second: Outliers) -> Outliers:
    """Merges counts with or without groups."""
    return first.merge(second)


@dataclass(frozen=True)
class GroupLimits(Limits):
    """The pooled model's limits, which hold for rows whose group has no model, with those of each group."""

    model: GroupedProjection
    alpha: float

    @cached_property
    def by_slot(self) -> Array:
        """(slots, T² and squared residual). Each is a chi-square with the held-out rows' mean and variance."""
        from scipy.special import chdtri, fdtri

        model, groups, k = self.model, self.model.groups, self.model.n_components
        assert groups.held_out is not None, "the groups are calibrated with the pooled model"
        mean, variance = np.moveaxis(groups.held_out, 2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            limits = np.fmax(variance / (2 * mean) * chdtri(2 * mean**2 / variance, self.alpha), mean)
        n = groups.total_weight
        normal_t2 = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 1 - self.alpha)
        rounding = 1e-20 * (groups.total_variance + np.square(model.centres / model.scales)[:-1].sum(axis=1) * 1e-8)
        return np.vstack([np.maximum(limits, np.column_stack([normal_t2, rounding])), [self.t2, self.spe]])

    @cached_property
    def _precisions(self) -> Array:
        return np.linalg.inv(np.concatenate([self.model.groups.covariance, self.model.step(Project).covariance[None]]))

    def judge(self, block: Block) -> RowStatistics:
        model, slots = self.model, self.model.slots.of_rows(block)
        if self.positions is not None:
            block = replace(block, values=block.values[:, self.positions])
        t2, spe, squares = np.empty(len(slots)), np.empty(len(slots)), 0.0
        top_feature = np.empty(len(slots), np.intp)
        for part, values in model.completed(block, slots):
            for groups, rows in batches(slots[part], values.shape[1], model.n_components):
                standardised = (values.take(rows, axis=0) - model.centres[groups, None]) / model.scales[groups, None]
                squares += float(np.vdot(standardised, standardised))
                t2[part][rows], spe[part][rows], top_feature[part][rows] = self._statistics(groups, standardised)
        over_t2, over_spe = t2 > self.by_slot[slots, 0], spe > self.by_slot[slots, 1]
        is_outlier = over_t2 | over_spe
        outliers = GroupOutliers(
            rows=len(slots),
            over_t2=int(over_t2.sum()),
            over_spe=int(over_spe.sum()),
            by_feature=np.bincount(top_feature[is_outlier], minlength=len(self.names)),
            squares=squares,
            residual_squares=float(spe.sum()),
            unseen=model.encode.count_unseen(block) if model.encode else np.zeros(0, int),
            by_group=np.array([np.bincount(own, minlength=len(self.by_slot)) for own in (slots, slots[is_outlier])]),
        )
        return RowStatistics(t2, spe, is_outlier, top_feature, outliers)

    def count(self, block: Block) -> Outliers:
        return self.judge(block).outliers

    def _statistics(self, groups: Array, standardised: Array) -> tuple[Array, Array, Array]:
        """Each row's T², its squared residual, and what has the largest part in both, as shares of their limits."""
        model, limits = self.model, self.by_slot[groups]
        components = model.all_components[groups]
        scores = standardised @ components.swapaxes(1, 2)
        weighted = scores @ self._precisions[groups]
        shares = np.square(standardised - scores @ components)
        t2, spe = np.einsum("grk,grk->gr", scores, weighted), shares.sum(axis=2)
        shares += standardised * ((weighted * (limits[:, 1] / limits[:, 0])[:, None, None]) @ components)
        if model.encode:
            sizes = [*[1] * model.schema.width, *model.encode.sizes]
            shares = np.add.reduceat(shares, np.cumsum(sizes) - sizes, axis=2)
        return t2, spe, shares.argmax(axis=2)

    def drifted_groups(self, outliers: GroupOutliers, max_fraction: float) -> dict[str, Any]:
        """The groups with over `max_fraction` of outliers, unless they have so few rows that chance explains it."""
        from scipy.special import bdtrc

        rows, flagged = outliers.by_group[:, :-1]
        judged, shares = int(np.count_nonzero(rows)), flagged / rows.clip(1)
        # Limits that were set on n rows are themselves passed by about one row in n.
        usual_share = (2 * (self.alpha + 1 / self.model.groups.n_rows)).clip(max=1)
        by_chance = bdtrc(flagged - 1, rows, usual_share) * judged >= _BY_CHANCE
        drifted = np.flatnonzero((shares > max_fraction) & ~by_chance)
        worst = drifted[np.argsort(-shares[drifted], kind="stable")[:MOST_NAMED]]
        named = {self.model.grouping.name(self.model.groups.labels[slot]): float(shares[slot]) for slot in worst}
        return {"judged": judged, "drifted": len(drifted), "worst": named}
