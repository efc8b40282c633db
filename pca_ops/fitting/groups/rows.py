"""The groups' summaries, from passes over rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from pca_ops.errors import DataError
from pca_ops.fitting.calibrate import FOLDS, calibrate
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.calibrate import folds_of, held_out_frames, mean_and_variance
from pca_ops.fitting.groups.fitter import RunTasks
from pca_ops.linalg.categories import Level
from pca_ops.linalg.grouped import Gathering, Summaries, batches, matrix_shape, row_major
from pca_ops.linalg.rows import Array, Block, Dense, Derived, Rows, add_into, fold_some
from pca_ops.linalg.summary import Form, Moments
from pca_ops.model.grouping import GROUP, Slots
from pca_ops.model.groups import GroupedProjection, filled_by_group
from pca_ops.model.projection import Projection

MAX_GROUPS = 1_000_000


@dataclass(frozen=True)
class _Counts:
    """The rows in each group."""

    places: dict[Level, int]  # in `rows`
    rows: Array

    @classmethod
    def of(cls, block: Block) -> _Counts:
        found = block.categories[GROUP]
        rows = np.bincount(found.codes, minlength=len(found.levels))
        return cls({}, rows[:0])._with(compress(found.levels, rows.tolist()), rows[rows > 0])

    def merge(self, other: _Counts) -> _Counts:
        """May change this one."""
        return self._with(other.places, other.rows)

    def _with(self, labels: Iterable[Level], rows: Array) -> _Counts:
        places = self.places
        found = [places.setdefault(label, len(places)) for label in labels]
        if len(places) > MAX_GROUPS:
            raise DataError(
                f"Option 'group_by' makes more than {MAX_GROUPS:,} groups, which is the limit. If it names an id, move "
                "that to 'keys'."
            )
        totals = np.pad(self.rows, (0, len(places) - len(self.rows)))
        np.add.at(totals, np.array(found, np.intp), rows)
        return _Counts(places, totals)


@dataclass(frozen=True)
class _Numbered:
    """The step that puts each row's slot in place of its group, and fills its gaps."""

    slots: Slots
    means: Array | None
    keeps_others: bool

    def __call__(self, block: Block) -> Block:
        slots = self.slots.of_rows(block)
        block = replace(block, categories={GROUP: replace(block.categories[GROUP], codes=slots, levels=())})
        if self.means is not None:
            block = replace(block, values=filled_by_group(block, slots, self.means), has_gaps=False)
        return block if self.keeps_others else block.where(slots < len(self.slots))


@dataclass(frozen=True)
class RowGroups:
    """A `GroupSource` over rows from `Fitter.prepared`."""

    fitter: Fitter
    rows: Rows
    only_groups: Rows | None = None  # the same rows without their features, where those are quicker to count
    _means: dict[Level, Array] = field(default_factory=dict)  # what fills each group's gaps, once a pass has told

    @property
    def form(self) -> Form:
        return "factor" if self.fitter.options.solver == "svd" else "scatter"

    def sizes(self) -> dict[Level, int]:
        counts = fold_some(self.only_groups or self.rows, _Counts.of, _Counts.merge)
        return dict(zip(counts.places, counts.rows.tolist(), strict=True))

    def summaries(self, slots: Slots) -> Summaries:
        """The last is of all other rows."""
        if self.fitter.problem.fills_with_mean:
            self._means.update(zip(slots.labels, self._find_means(slots), strict=False))
        return self._gather(self._numbered(slots, keeps_others=True), len(slots) + 1, self.form)

    def factors(self, slots: Slots) -> Summaries:
        return self._gather(self._numbered(slots), len(slots), "factor")

    def pooled(self, fitter: Fitter, summaries: Summaries) -> Projection:
        model = _fit_total(fitter, summaries) or fitter.fit(self.rows)
        return calibrate(model, fitter, self.rows) if fitter.options.monitor else model

    def held_out(self, model: GroupedProjection, slots: Array, run: RunTasks) -> Array:
        rows = self._numbered(Slots([model.groups.labels[slot] for slot in slots]))
        rows = Derived(rows, folds_of(rows, len(slots)))
        form: Form = "factor" if model.groups.by_svd[slots].any() else "scatter"
        frames = held_out_frames(model, slots, self._gather(rows, FOLDS * len(slots), form), run)
        return mean_and_variance(fold_some(Dense(rows), frames.sums_of_rows, add_into))

    def _numbered(self, slots: Slots, keeps_others: bool = False) -> Rows:
        means = None
        if self.fitter.problem.fills_with_mean:
            # What fills the other rows does not matter: with gaps, the pooled model reads the rows itself.
            means = np.array([*(self._means[label] for label in slots.labels), np.zeros(self.fitter.schema.width)])
        return Derived(self.rows, _Numbered(slots, means, keeps_others))

    def _gather(self, numbered: Rows, count: int, form: Form) -> Summaries:
        footprint = 8 * count * math.prod(matrix_shape(self.fitter.problem.width, form))
        patience = min(3 * footprint, self.fitter.options.memory // 11)
        gather = partial(_gathering, count, form, patience)
        return fold_some(Dense(numbered), gather, Gathering.merge, footprint).settled()

    def _find_means(self, slots: Slots) -> Array:
        """Each group's own. Where it has no value in a column, that of all rows, which leaves the column constant."""
        rows = Derived(self.rows, _Numbered(slots, None, keeps_others=True))
        footprint = 24 * len(slots) * self.fitter.schema.width
        moments = fold_some(rows, partial(_means_by_group, len(slots) + 1), Moments.merge, footprint)
        weight = moments.weight.sum(axis=0)
        overall = (moments.weight * moments.mean).sum(axis=0) / np.where(weight > 0, weight, 1)
        return np.where(moments.weight > 0, moments.mean, overall)


def _fit_total(fitter: Fitter, summaries: Summaries) -> Projection | None:
    """The pooled model from the groups' summaries, where that is as accurate as one from the rows."""
    if summaries.form == "factor" or fitter.problem.fills_with_mean:
        return None
    total = summaries.total_scatter()
    return fitter.fit_summary_if_accurate(total) if (total.squares > 1e-280).all() else None


def _gathering(count: int, form: Form, patience: int, block: Block) -> Gathering:
    return Gathering(count, form, patience, row_major(block.values), block.categories[GROUP].codes, block.weights)


def _means_by_group(count: int, block: Block) -> Moments:
    """Without the squares. Each mean is found about one of its values, so that a constant's is exact."""
    values, width = row_major(block.values), block.values.shape[1]
    weights = np.ones(len(values)) if block.weights is None else block.weights
    weight, mean = np.zeros((count, width)), np.zeros((count, width))
    for groups, rows in batches(block.categories[GROUP].codes, width):
        own, own_weights = values[rows], weights[rows][:, None]
        origin = np.where(weight[groups] > 0, mean[groups], np.nan_to_num(np.fmax.reduce(own, axis=1)))
        weight[groups] += (own_weights @ np.isfinite(own))[:, 0]
        sums = (own_weights @ np.nan_to_num(own - origin[:, None]))[:, 0]
        mean[groups] = origin + sums / np.where(weight[groups] > 0, weight[groups], 1)
    return Moments(len(values), weight, mean, np.zeros(1))
