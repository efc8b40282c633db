"""A model, for use on tables in memory."""

from __future__ import annotations

from dataclasses import fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pca_ops.api.frames import Frame
from pca_ops.data.selection import Selection
from pca_ops.data.source import Budget
from pca_ops.errors import DataError, listed, missing_extra
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.projection import Projection
from pca_ops.spec.job import FitOptions


class Model(Projection):
    """A fitted projection. Tables bind by column name, and matrices by position."""

    @classmethod
    def of(cls, projection: Projection) -> Self:
        return cls(**{field.name: getattr(projection, field.name) for field in fields(projection)})

    def transform(self, data: Any) -> Any:
        """Scores `pc_1…pc_k`, in the same kind of table. Under `missing="drop"`, a row with a gap scores NaN."""
        frame = Frame(data, self.features)
        if (values := frame.numbers(self.features)) is not None:
            single = values.dtype == np.float32
            selection = Selection(self.features, False, None, single, self._reading.missing)
        else:
            selection = frame.columns().select(self._reading, self)
        scores = np.full((frame.length, self.n_components), np.nan, "f4" if selection.float32 else "f8", order="F")

        def score(block: Block) -> None:
            first, last = block.positions[0], block.positions[-1]
            rows = slice(first, last + 1) if last - first + 1 == len(block.values) else block.positions
            scores[rows] = self.scores(block.filled(self.feature_mean).values)

        for _ in frame.rows(selection, self._budget, values).each(score, self._budget.threads):
            pass
        return frame.like(scores, self._score_names)

    def inverse_transform(self, scores: Any) -> Any:
        """The rows that these scores stand for, under the features' names and in their units."""
        frame = Frame(scores, self._score_names)
        names = ["pc"] if "pc" in frame.names else self._score_names
        if absent := [name for name in names if name not in frame.names]:
            raise DataError(f"The scores lack {listed(absent)}.")
        selection = frame.columns().select(FitOptions.parse({"features": names, "missing": "mean"}), None)
        selection = replace(selection, list_width=self.n_components)
        if selection.width != self.n_components:
            raise DataError(f"Column 'pc' holds one number a row, where the model has {self.n_components} components.")
        blocks = frame.rows(selection, self._budget).each(lambda block: block.values, 1)
        values: Array = np.concatenate([np.empty((0, self.n_components), "f4"), *blocks])
        return frame.like(self.restore(values), self.features, self.list_column)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator that gives the same scores: a PCA, or a Pipeline that ends in one."""
        try:
            from pca_ops.api.sklearn import to_estimator
        except ImportError:
            raise missing_extra("to_sklearn()", "sklearn") from None
        return to_estimator(self)

    @cached_property
    def _score_names(self) -> list[str]:
        return [f"pc_{index + 1}" for index in range(self.n_components)]

    @cached_property
    def _reading(self) -> FitOptions:
        return FitOptions.parse({"missing": self.options["missing"]})

    @cached_property
    def _budget(self) -> Budget:
        return Budget.of(self._reading)
