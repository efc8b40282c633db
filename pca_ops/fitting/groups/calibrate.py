"""Each group's T² and squared residual on rows that its model has not seen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_ops.fitting.calibrate import FOLDS
from pca_ops.fitting.groups.fitter import RunTasks
from pca_ops.linalg.grouped import Summaries, batches, portions, row_major
from pca_ops.linalg.grouped_solver import solve_each
from pca_ops.linalg.rows import Array, Block, Rows, add_into, fold_some
from pca_ops.linalg.sample import position_hashes
from pca_ops.model.grouping import GROUP
from pca_ops.model.groups import GroupedProjection


@dataclass(frozen=True)
class Frames:
    """The model that judges each fold of each group. A fold's slot is `FOLDS × group + fold`."""

    centre: Array
    scale: Array
    components: Array
    variances: Array

    def sums_of_rows(self, block: Block) -> Array:
        """(slots, T² and squared residual, the weighted sums of its powers 0, 1 and 2)."""
        values, slots = row_major(block.values), block.categories[GROUP].codes
        statistics = np.empty((len(values), 2))
        for own, rows in batches(slots, values.shape[1], self.components.shape[1]):
            parts = self._split(own, values[rows] - self.centre[own, None])
            statistics[rows] = np.stack([np.square(part).sum(axis=2) for part in parts], axis=2)
        weights = np.ones(len(values)) if block.weights is None else block.weights
        sums = [
            np.bincount(slots, weights * own**power, len(self.centre)) for own in statistics.T for power in range(3)
        ]
        return np.array(sums).T.reshape(-1, 2, 3)

    def sums_of_factors(self, folds: Summaries) -> Array:
        """The same from summaries, which tell each statistic's variance only as it would be for normal rows."""
        sums = np.zeros((len(folds), 2, 3))
        held = np.flatnonzero(folds.rows)
        for own in (held[part] for part in portions(len(held), folds.width**2)):
            weight = folds.weight[own]
            spreads = self._split(own, folds.matrix[own] / np.sqrt(weight)[:, None, None])
            biases = self._split(own, (folds.origin[own] - self.centre[own] + folds.offset[own])[:, None])
            for index, (spread, bias) in enumerate(zip(spreads, biases, strict=True)):
                mean = _squares(spread) + _squares(bias)
                variance = 2 * _squares(spread @ spread.swapaxes(1, 2)) + 4 * _squares(spread @ bias.swapaxes(1, 2))
                sums[own, index] = np.column_stack([weight, weight * mean, weight * (variance + mean**2)])
        return sums

    def _split(self, slots: Array, centred: Array) -> Iterator[Array]:
        """The rows' scores in standard deviations, and their residuals."""
        standardised, components = centred / self.scale[slots, None], self.components[slots]
        scores = standardised @ components.swapaxes(1, 2)
        yield scores / np.sqrt(self.variances[slots, None])
        yield standardised - scores @ components


def held_out_frames(model: GroupedProjection, slots: Array, folds: Summaries, run: RunTasks) -> Frames:
    """For each fold of these groups, a model of the group's other folds, in the units of the group's own model."""
    groups, options, count = model.groups, model.options, model.n_components
    owners = np.repeat(slots, FOLDS)
    # Where the other folds have too few rows for a model, these stay the group's own.
    frames = Frames(model.centres[owners], groups.scale[owners], groups.components[owners], np.empty((len(owners), 0)))
    frames = replace(frames, variances=groups.explained_variance[owners])
    least_variance = frames.variances.min(axis=1, keepdims=True) / 4
    others_weight = groups.total_weight[owners] - folds.weight
    has_enough = np.minimum(groups.n_rows[owners] - folds.rows, others_weight - options.ddof) > count + 1
    judged = np.flatnonzero((folds.rows > 0) & has_enough)

    def fit(own: Array) -> None:
        others = Summaries.empty(len(own), folds.width, folds.form)
        for step in range(1, FOLDS):
            others.add(np.arange(len(own)), folds.take(own - own % FOLDS + (own + step) % FOLDS))
        if not options.center:
            others = others.about_zero()
        found = solve_each(others, frames.scale[own], count)
        frames.centre[own], frames.components[own] = others.mean, found.axes
        frames.variances[own] = np.maximum(found.squares / (others.weight[:, None] - options.ddof), least_variance[own])

    list(run(partial(fit, judged[part]) for part in portions(len(judged), folds.width**2)))
    return frames


def mean_and_variance(sums: Array) -> Array:
    """`GroupModels.held_out`, from the sums of each fold."""
    weight, first, second = np.moveaxis(sums.reshape(-1, FOLDS, 2, 3).sum(axis=1), 2, 0)
    mean = first / weight
    return np.stack([mean, (second / weight - mean**2).clip(0)], axis=2)


def folds_of(numbered: Rows, count: int) -> Callable[[Block], Block]:
    """The step that puts each row's fold in place of its group's slot.

    A group's folds are consecutive stretches of the source, as a time series' neighbours are alike. Where one stretch
    would hold most of the group's rows, they are dealt out at random instead.
    """
    ends = fold_some(numbered, partial(_ends, count), _outermost)
    in_stretches = _Folds(-ends[0], ends[0] + ends[1] + 1, np.zeros(count, bool))
    sizes = fold_some(numbered, in_stretches.sizes, add_into).reshape(count, FOLDS)
    return replace(in_stretches, at_random=2 * sizes.max(axis=1) > sizes.sum(axis=1)).apply


@dataclass(frozen=True)
class _Folds:
    first: Array  # each group's first position
    span: Array
    at_random: Array

    def apply(self, block: Block) -> Block:
        found = block.categories[GROUP]
        slots = found.codes
        stretches = (block.positions - self.first[slots]) * FOLDS // self.span[slots]
        folds = np.where(self.at_random[slots], (position_hashes(block) % FOLDS).astype(int), stretches)
        return replace(block, categories={GROUP: replace(found, codes=FOLDS * slots + folds)})

    def sizes(self, block: Block) -> Array:
        return np.bincount(self.apply(block).categories[GROUP].codes, minlength=FOLDS * len(self.first))


def _ends(count: int, block: Block) -> Array:
    """Minus each group's first position, and its last, so that both merge by their maximum."""
    ends = np.full((2, count), np.iinfo(np.int64).min)
    np.maximum.at(ends[0], block.categories[GROUP].codes, -block.positions)
    np.maximum.at(ends[1], block.categories[GROUP].codes, block.positions)
    return ends


def _outermost(first: Array, second: Array) -> Array:
    return np.asarray(np.maximum(first, second))


def _squares(matrices: Array) -> Array:
    return np.asarray(np.square(matrices).sum(axis=(1, 2)))
