"""A model for each group, by the rules that `Fitter` has for one, applied to a stack of summaries."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from pca_ops.errors import DataError
from pca_ops.fitting.calibrate import FOLDS
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.align import facing_pooled
from pca_ops.linalg.categories import Level
from pca_ops.linalg.grouped import Summaries, matrix_shape, portions
from pca_ops.linalg.grouped_solver import Spectra, all_squares, solve_each
from pca_ops.linalg.krylov import kept_count
from pca_ops.linalg.rank import count_above_noise
from pca_ops.linalg.rounding import ROUNDOFF, ROUNDOFF_32
from pca_ops.linalg.rows import Array, require_memory
from pca_ops.linalg.summary import Form
from pca_ops.model.features import positions
from pca_ops.model.grouping import Grouping, Slots, in_label_order
from pca_ops.model.groups import REASONS, GroupedProjection, GroupModels
from pca_ops.model.projection import Projection

MAX_ENTRIES = 250_000_000  # groups × features²
_MOST_CONSULTED = 301  # groups, for n_components="auto"
_FITTED = -1
_TOO_SMALL, _CONSTANT, _LOW_RANK = range(len(REASONS))

RunTasks = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]  # gives each task's result, in order


class GroupSource(Protocol):
    """A fit's rows, or the stored summaries that stand for them."""

    @property
    def form(self) -> Form:
        """That of `summaries`."""

    def sizes(self) -> Mapping[Level, int]:
        """The number of rows in each group."""

    def summaries(self, slots: Slots) -> Summaries:
        """One for each of these groups, in the fastest form, and a last one that only `pooled` knows the use of."""

    def factors(self, slots: Slots) -> Summaries:
        """One for each of these groups, in the most accurate form."""

    def pooled(self, fitter: Fitter, summaries: Summaries) -> Projection:
        """The model of all rows, with its limits if the options ask for them."""

    def held_out(self, model: GroupedProjection, slots: Array, run: RunTasks) -> Array:
        """`GroupModels.held_out`, for some of the model's groups."""


@dataclass(frozen=True)
class GroupFitter:
    """Fits every group under one set of options, and to one width."""

    fitter: Fitter
    grouping: Grouping
    source: GroupSource
    run: RunTasks

    def fit(self) -> GroupedProjection:
        options, sizes = self.fitter.options, self.source.sizes()
        assert options.group_by, "only a job with groups comes here"
        labels = in_label_order(label for label, rows in sizes.items() if rows >= options.group_by.min_rows)
        pooled, groups, states = self._fit_all(labels)
        left_out = {name: [labels[slot] for slot in np.flatnonzero(states == at)] for at, name in enumerate(REASONS)}
        left_out["too_small"] = in_label_order([*left_out["too_small"], *(sizes.keys() - set(labels))])
        if (states != _FITTED).any():
            groups = groups.take(np.flatnonzero(states == _FITTED))
        model = facing_pooled(GroupedProjection.of(pooled, self.grouping, groups, left_out))
        return self._with_limits(model) if options.monitor else model

    def _fit_all(self, labels: list[Level]) -> tuple[Projection, GroupModels, Array]:
        """The pooled model, one for each label, and for each the reason why it is of no use, if any."""
        options, wanted = self.fitter.options, self.fitter.wanted
        check_size(len(labels), self._width, wanted if isinstance(wanted, int) else 1, self.source.form, options.memory)
        with_rest = self.source.summaries(Slots(labels))
        summaries = with_rest.take(slice(len(labels)))
        if not (with_rest.squares < 1e290).all():
            raise DataError("A feature varies by over 1e140, so its variance has no float64. Rescale it.")
        groups, states = self._described(labels, summaries)
        chosen = self._shared_width(summaries, groups, np.flatnonzero(states == _FITTED))
        pooled_fitter = replace(self.fitter, options=options.model_copy(update={"n_components": chosen}))
        pooled = replace(self.source.pooled(pooled_fitter, with_rest), options=options.of_model())

        count = pooled.n_components
        check_size(len(labels), self._width, count, self.source.form, options.memory)
        if options.monitor:
            states[np.minimum(groups.n_rows, groups.total_weight) < 2 * (count + FOLDS)] = _TOO_SMALL
        states[(states == _FITTED) & (groups.n_rows < count + options.center)] = _LOW_RANK
        shape = len(labels), count
        groups = replace(groups, components=np.zeros((*shape, self._width)), explained_variance=np.zeros(shape))
        usable = np.flatnonzero(states == _FITTED)
        inexact = self._solve(summaries, usable, usable, groups, states)
        del summaries, with_rest
        if options.solver != "covariance":
            for turn in portions(len(inexact), 8 * self._width**2, options.memory // 3):
                slots = inexact[turn]
                factors = self.source.factors(Slots([labels[slot] for slot in slots]))
                self._solve(factors, np.arange(len(slots)), slots, groups, states)
        return pooled, groups, states

    @cached_property
    def _width(self) -> int:
        return self.fitter.problem.width

    def _described(self, labels: list[Level], summaries: Summaries) -> tuple[GroupModels, Array]:
        """Each group's model without its axes, and its state so far."""
        options, mean, weight = self.fitter.options, summaries.mean, summaries.weight[:, None]
        squares = summaries.squares if options.center else summaries.squares + weight * mean**2
        constant = np.sqrt(squares / weight) <= 4 * ROUNDOFF * np.abs(mean)
        too_light = summaries.weight <= options.ddof
        divisor = np.where(too_light[:, None], 1.0, weight - options.ddof)
        scale = np.ones(mean.shape)
        if options.scale:
            is_indicator = np.arange(self._width) >= self.fitter.schema.width
            scale = np.where(constant, 1.0, np.sqrt(np.where(is_indicator, weight * mean, squares) / divisor))
        if options.scale == "keep":
            self._keep_scales(labels, scale)
        groups = GroupModels(
            labels,
            n_rows=summaries.rows,
            total_weight=summaries.weight,
            total_variance=(squares / divisor / scale**2).sum(axis=1),
            feature_mean=mean,
            feature_variance=np.where(constant, 0.0, squares / divisor),
            scale=scale,
            components=np.empty(0),
            explained_variance=np.empty(0),
            by_svd=np.zeros(len(labels), bool),
        )
        return groups, np.select([too_light, constant.all(axis=1)], [_TOO_SMALL, _CONSTANT], _FITTED)

    def _keep_scales(self, labels: list[Level], scale: Array) -> None:
        """Put in each group's previous scales, for the features that have ever varied in it."""
        previous = self.fitter.previous
        if not isinstance(previous, GroupedProjection) or not previous.options.scale:
            return
        if previous.grouping.columns != self.grouping.columns:
            return
        slots = previous.slots.of_labels(labels)
        features = np.array(positions(previous.features, self.fitter.problem.names))
        here = np.ix_(slots < len(previous.slots), features >= 0)
        there = np.ix_(slots[slots < len(previous.slots)], features[features >= 0])
        old = previous.groups.scale[there]
        scale[here] = np.where((previous.groups.feature_variance[there] > 0) | (old != 1), old, scale[here])

    def _shared_width(self, summaries: Summaries, groups: GroupModels, usable: Array) -> int | float | str:
        """What a fraction or "auto" comes to for the groups together. Anything else is left to the pooled fit."""
        wanted = self.fitter.wanted
        if not len(usable) or isinstance(wanted, int) or wanted == "all":
            return wanted
        if wanted == "auto":
            # Evenly spaced over the rows, so that a group has a say in proportion to its weight.
            ends = np.cumsum(groups.total_weight[usable])
            spaced = (np.arange(_MOST_CONSULTED) + 0.5) * ends[-1] / _MOST_CONSULTED
            consulted, votes = np.unique(usable[np.searchsorted(ends, spaced)], return_counts=True)
            counts = [count_above_noise(self._centred(summaries, consulted[[at]]).one(0)) for at in range(len(votes))]
            return max(1, int(np.median(np.repeat(counts, votes))))

        def weighted_shares(slots: Array) -> Array:
            squares = all_squares(self._centred(summaries, slots), groups.scale[slots])
            return np.asarray(groups.total_weight[slots] @ (squares / squares.sum(axis=1, keepdims=True)))

        tasks = (partial(weighted_shares, usable[part]) for part in portions(len(usable), self._width**2))
        shares = np.sum(list(self.run(tasks)), axis=0)
        return kept_count(shares, wanted, float(shares.sum()))

    def _centred(self, summaries: Summaries, slots: Array) -> Summaries:
        chosen = summaries.take(slots)
        return chosen if self.fitter.options.center else chosen.about_zero()

    def _solve(self, summaries: Summaries, found_at: Array, slots: Array, groups: GroupModels, states: Array) -> Array:
        """Fill in the axes and the state of these slots. Gives those whose axes miss the accuracy promise."""

        def solve(part: slice) -> Array:
            own = slots[part]
            found = solve_each(self._centred(summaries, found_at[part]), groups.scale[own], groups.components.shape[1])
            is_rounding = (groups.feature_variance[own, None] == 0) & (np.abs(found.axes) < 1e-12)
            found.axes[is_rounding] = 0.0
            groups.components[own] = found.axes
            groups.explained_variance[own] = found.squares / (groups.total_weight[own, None] - self.fitter.options.ddof)
            groups.by_svd[own] = summaries.form == "factor"
            states[own] = np.where(self._has_full_rank(found, groups, own), _FITTED, _LOW_RANK)
            return np.asarray(own[~found.within(self.fitter.problem.tolerance)])

        tasks = (partial(solve, part) for part in portions(len(slots), self._width**2))
        return np.concatenate([slots[:0], *self.run(tasks)])

    def _has_full_rank(self, found: Spectra, groups: GroupModels, slots: Array) -> Array:
        """Whether each kept variance is more than rounding error. Otherwise its axis would point anywhere."""
        variance, roundoff = groups.feature_variance[slots], ROUNDOFF_32 if self.fitter.float32 else ROUNDOFF
        by_feature = (2 * roundoff) ** 2 * (groups.feature_mean[slots] ** 2 + variance)
        # At worst, all of a feature's variance is rounding. Scaling would make far more of a nearly constant one's.
        by_feature = np.where(variance > 0, np.minimum(by_feature, 2 * variance), by_feature)
        rounding = np.einsum("gkd,gd->gk", found.axes**2, by_feature / groups.scale[slots] ** 2)
        noise = np.maximum(rounding * groups.total_weight[slots, None], 1e-26 * found.squares[:, :1])
        return np.asarray((found.squares > noise + found.errors).all(axis=1))

    def _with_limits(self, model: GroupedProjection) -> GroupedProjection:
        """Each group has a summary and a model for each fold, so the groups may have to take turns."""
        bytes_each = 8 * FOLDS * self._width * (self._width + model.n_components + 4)
        turns = portions(len(model.slots), bytes_each, self.fitter.options.memory // 2)
        parts = [self.source.held_out(model, np.arange(turn.start, turn.stop), self.run) for turn in turns]
        return replace(model, groups=replace(model.groups, held_out=np.concatenate([np.empty((0, 2, 2)), *parts])))


def check_size(groups: int, width: int, components: int, form: Form, memory: int) -> None:
    """Refuse more groups and features than the limit, or than the budget holds."""
    work = f"A fit of {groups:,} groups with {width:,} features"
    if groups * width**2 > MAX_ENTRIES:
        raise DataError(f"{work} is over the limit of {MAX_ENTRIES:,} for groups × features². Use fewer of either.")
    held = 8 * groups * (math.prod(matrix_shape(width, form)) + width * (components + 4))
    require_memory(held * 3 // 2, memory, work, "use fewer groups or features")  # A third is for the rows in flight.
