"""The output's rows under a model for each group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from pca_ops.data.arrays import from_vector
from pca_ops.data.groups import Unmodelled, no_model_for, scope_column
from pca_ops.data.output import Findings, Scorer
from pca_ops.linalg.categories import Level
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.grouping import GROUP
from pca_ops.model.groups import GroupedProjection


@dataclass(frozen=True)
class GroupScorer(Scorer):
    """Scores each row by its group's model, and any other row as `otherwise` says."""

    model: GroupedProjection
    otherwise: str

    def __call__(self, block: Block, keys: pa.RecordBatch) -> tuple[pa.RecordBatch, Findings]:
        model, slots = self.model, self.model.slots.of_rows(block)
        is_pooled = slots == len(model.slots)
        labels = labels_of(model, block, is_pooled)
        if labels and self.otherwise == "error":
            raise no_model_for(model, labels)
        count = int(is_pooled.sum())
        unmodelled = Unmodelled(count, count if self.otherwise == "drop" else 0, set(labels) - self._left_out)
        if unmodelled.dropped:
            kept = np.flatnonzero(~is_pooled)
            if not len(kept):
                nothing = [pa.nulls(0, field.type) for field in self.schema]
                return pa.RecordBatch.from_arrays(nothing, schema=self.schema), Findings(None, None, unmodelled)
            block, keys, slots, is_pooled = block.part(kept), keys.take(from_vector(kept)), slots[kept], is_pooled[kept]
        values = self._value_columns(model.scores_by(block, slots), partial(model.restore_by, slots=slots))
        rows, findings = self._rows(block, keys, [*values, scope_column(is_pooled)])
        return rows, replace(findings, unmodelled=unmodelled)

    @cached_property
    def _left_out(self) -> set[Level]:
        return set(chain.from_iterable(self.model.left_out.values()))


def labels_of(model: GroupedProjection, block: Block, rows: Array) -> list[Level]:
    """The groups that the rows of this mask are in, as the model calls them."""
    found = block.categories[GROUP]
    return [model.spellings.as_fitted(found.levels[code]) for code in np.unique(found.codes[rows]).tolist()]
