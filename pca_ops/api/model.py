"""A model, for use on tables in memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from pca_ops.api.frames import Frame
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.errors import DataError, listed, missing_extra
from pca_ops.linalg.rows import Array, Block
from pca_ops.model.features import FeatureSchema, ListColumn
from pca_ops.model.kernel import KernelMap
from pca_ops.model.steps import Scale
from pca_ops.model.version import Fit, Version
from pca_ops.spec.job import FitOptions


class Model:
    """A fitted projection, from `pca_ops.fit` or `pca_ops.load_model`.

    Tables bind to it by column name, and matrices by position.
    """

    def __init__(self, fit: Fit, labels: Mapping[str, Hashable] | None = None) -> None:
        """`labels` are the fitted frame's own column labels, by feature, where they are not text."""
        self._fit, self._projection, self._labels = fit, fit.projection, labels or {}

    def transform(self, data: Any) -> Any:
        """Score some rows.

        Args:
            data: A pandas, Polars or Arrow table that has the features, or a matrix with one column for each.

        Returns:
            The scores `pc_1…pc_k`, in the same kind of table. Under `missing="drop"`, a row with a gap scores NaN.
        """
        frame, schema = Frame(data, self.features), self._projection.schema
        if (values := frame.numbers(self.features)) is not None:
            selection = Selection(schema, values.dtype == np.float32, self._reading.missing)
        else:
            selection = frame.columns().select(self._reading, schema)
        scores = np.full((frame.length, self.n_components), np.nan, "f4" if selection.float32 else "f8", order="F")

        def score(block: Block) -> None:
            first, last = block.positions[0], block.positions[-1]
            rows = slice(first, last + 1) if last - first + 1 == len(block.values) else block.positions
            scores[rows] = self._projection.scores(block)

        for _ in frame.rows(selection, self._budget, values).each(score, self._budget.threads):
            pass
        return frame.like(scores, self._score_schema)

    def inverse_transform(self, scores: Any) -> Any:
        """Turn scores back into rows.

        Args:
            scores: A table with the columns `pc_1…pc_k` or the list column `pc`, or a matrix.

        Returns:
            The rows that the scores stand for, in the same kind of table, with the features' names and units.
        """
        frame, schema = Frame(scores, self._score_schema.names), self._score_schema
        if "pc" in frame.names:
            schema = FeatureSchema((ListColumn("pc", self.n_components),))
        if absent := [name for name in schema.columns if name not in frame.names]:
            raise DataError(f"The scores lack {listed(absent)}.")
        selection = frame.columns().select(FitOptions.parse({"features": schema.columns, "missing": "mean"}), None)
        if selection.list_columns:
            selection = selection.with_length("pc", self.n_components)
        if selection.width != self.n_components:
            raise DataError(f"Column 'pc' holds one number a row, where the model has {self.n_components} components.")
        blocks = frame.rows(selection, self._budget).each(lambda block: block.values, 1)
        values: Array = np.concatenate([np.empty((0, self.n_components), "f4"), *blocks])
        return frame.like(self._projection.restore(values), self._projection.schema, self._labels)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator that gives the same scores: a PCA, or a Pipeline that ends in one."""
        try:
            from pca_ops.export.sklearn import to_estimator
        except ImportError:
            raise missing_extra("to_sklearn()", "sklearn") from None
        return to_estimator(self._projection)

    @property
    def features(self) -> list[str]:
        """The features' names. Those of a list column are `name[0]`, `name[1]` and so on."""
        return self._projection.features

    @property
    def mean(self) -> Array:
        """What is subtracted from each feature; with a kernel, from each similarity."""
        return self._projection.step(Scale).mean

    @property
    def scale(self) -> Array:
        """What each is then divided by."""
        return self._projection.step(Scale).scale

    @property
    def components(self) -> Array:
        """The axes, one row for each component."""
        return self._projection.components

    @property
    def n_components(self) -> int:
        """The number of scores for each row."""
        return self._projection.n_components

    @property
    def explained_variance(self) -> Array:
        """Each score's variance, before whitening."""
        return self._projection.explained_variance

    @property
    def explained_variance_ratio(self) -> Array:
        """Each score's share of `total_variance`."""
        return self._projection.explained_variance_ratio

    @property
    def singular_values(self) -> Array:
        """Those of the centred and scaled training rows."""
        return self._projection.singular_values

    @property
    def total_variance(self) -> float:
        """The sum of the features' variances, after scaling."""
        return self._projection.training.total_variance

    @property
    def reconstruction_error(self) -> float:
        """The part of `total_variance` that the components leave out."""
        return self._projection.reconstruction_error

    @property
    def kernel(self) -> KernelMap | None:
        """With a kernel, its settings and its `landmarks`, which are rows of the training data."""
        return self._projection.kernel

    @property
    def n_rows(self) -> int:
        """How many rows it was fitted on."""
        return self._projection.training.n_rows

    @property
    def solver(self) -> str:
        """How it was solved: covariance, svd or randomized."""
        return self._projection.training.solver

    @property
    def options(self) -> dict[str, Any]:
        """The options of its fit."""
        return self._fit.options

    @property
    def alignment(self) -> dict[str, Any] | None:
        """After a refit, how it relates to the version before it."""
        return self._fit.alignment

    @property
    def window(self) -> dict[str, Any] | None:
        """With a window, the partitions that it was fitted on."""
        return self._fit.window

    @property
    def version(self) -> int | None:
        """Its number in its store, if it is from one."""
        return self._fit.number if isinstance(self._fit, Version) else None

    @property
    def as_of(self) -> datetime | None:
        """The date on which it takes effect, if it is from a store."""
        return self._fit.as_of if isinstance(self._fit, Version) else None

    def __repr__(self) -> str:
        kernel = self._projection.kernel
        name = f"PCA model version {self.version}" if self.version else "PCA model"
        sampled = f", holds {len(kernel.landmarks)} sampled rows" if kernel else ""
        return (
            f"<{name}: {len(self.features)} features to {self.n_components} components, "
            f"{self.explained_variance_ratio.sum():.1%} of the variance{sampled}>"
        )

    @cached_property
    def _score_schema(self) -> FeatureSchema:
        return FeatureSchema.of_numbers([f"pc_{index + 1}" for index in range(self.n_components)])

    @cached_property
    def _reading(self) -> FitOptions:
        return FitOptions.parse({"missing": self._projection.options.missing})

    @cached_property
    def _budget(self) -> Budget:
        return Budget.of(self._reading)
