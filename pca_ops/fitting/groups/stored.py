"""The groups' summaries, from the stored partitions of a window."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pca_ops.fitting.calibrate import FOLDS
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.groups.calibrate import held_out_frames, mean_and_variance
from pca_ops.fitting.groups.fitter import RunTasks, check_size
from pca_ops.fitting.groups.rows import RowGroups
from pca_ops.linalg.categories import Level
from pca_ops.linalg.grouped import Summaries
from pca_ops.linalg.rows import Array, Rows
from pca_ops.linalg.summary import Form
from pca_ops.model.grouping import Grouping, Slots, in_label_order
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection


@dataclass(frozen=True)
class PartitionGroups:
    """A factor for every group of one partition, however small: over a window, its rows may add up to enough."""

    grouping: Grouping
    labels: list[Level]
    factors: Summaries

    @classmethod
    def of(cls, fitter: Fitter, grouping: Grouping, prepared: Rows) -> PartitionGroups:
        source, width = RowGroups(fitter, prepared), fitter.problem.width
        labels = in_label_order(source.sizes())
        check_size(len(labels), width, 0, "factor", fitter.options.memory)
        return cls(grouping, labels, source.factors(Slots(labels)))

    def regrouped(self, destinations: Array, width: int) -> PartitionGroups:
        return replace(self, factors=self.factors.regrouped(destinations, width))


@dataclass(frozen=True)
class StoredGroups:
    """A `GroupSource` over a window."""

    partitions: Callable[[], Iterator[PartitionGroups]]  # reads them anew, oldest first
    count: int
    width: int
    fit_pooled: Callable[[Fitter], Projection]
    form: Form = "factor"

    def sizes(self) -> Counter[Level]:
        sizes: Counter[Level] = Counter()
        for partition in self.partitions():
            sizes.update(dict(zip(partition.labels, partition.factors.rows.tolist(), strict=True)))
        return sizes

    def summaries(self, slots: Slots) -> Summaries:
        """The last is empty."""
        return self._merged(slots, folds=1)

    def factors(self, slots: Slots) -> Summaries:
        return self._merged(slots, folds=1)

    def pooled(self, fitter: Fitter, summaries: Summaries) -> Projection:
        return self.fit_pooled(fitter)

    def held_out(self, model: GroupedProjection, slots: Array, run: RunTasks) -> Array:
        folds = self._merged(Slots([model.groups.labels[slot] for slot in slots]), FOLDS).take(slice(-1))
        return mean_and_variance(held_out_frames(model, slots, folds, run).sums_of_factors(folds))

    def _merged(self, slots: Slots, folds: int) -> Summaries:
        merged = Summaries.empty(folds * len(slots) + 1, self.width, "factor")
        for index, partition in enumerate(self.partitions()):
            found = slots.of_labels(partition.labels)
            merged.add(np.where(found < len(slots), folds * found + index * folds // self.count, -1), partition.factors)
        return merged
