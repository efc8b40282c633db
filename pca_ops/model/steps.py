"""The steps that take a row to its scores. Each is plain data, with one `apply` and one `invert`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pca_ops.linalg.rows import Array, Block
from pca_ops.model.encode import Encode
from pca_ops.model.kernel import KernelMap
from pca_ops.model.prepare import Prepare
from pca_ops.model.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Fill:
    """Puts each feature's training mean in its gaps."""

    kind: ClassVar[str] = "fill"
    values: Array

    def apply(self, block: Block) -> Block:
        return block.filled(self.values)

    def invert(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class Scale:
    """Subtracts `mean`, and divides by `scale`."""

    kind: ClassVar[str] = "scale"
    mean: Array
    scale: Array

    @cached_property
    def only_shifts(self) -> bool:
        return bool((self.scale == 1).all())

    def apply(self, block: Block) -> Block:
        standardised = np.subtract(block.dense().values, self.mean, order="C")
        if not self.only_shifts:
            standardised /= self.scale
        return replace(block, values=standardised, indicators=None, sparse=None)

    def invert(self, values: Array) -> Array:
        """May overwrite its input."""
        if not self.only_shifts:
            values *= self.scale
        values += self.mean
        return values


@dataclass(frozen=True, eq=False)
class Project:
    """Measures each standardised row along the components."""

    kind: ClassVar[str] = "project"
    components: Array  # (components, features)
    explained_variance: Array
    whiten: bool
    origin: Array  # the standardised row whose scores are 0; all zeros unless center_output=False
    score_covariance: Array | None = None  # only where a rotation has correlated the scores

    @property
    def covariance(self) -> Array:
        """Of the scores, before whitening."""
        if self.score_covariance is None:
            return np.diag(self.explained_variance)
        return self.score_covariance

    @cached_property
    def matrix(self) -> Array:
        """The components, with any whitening: scores are `matrix @ (row - origin)`."""
        return np.asarray(self.components / self._score_unit[:, None])

    def apply(self, block: Block) -> Block:
        scores = self.matrix @ block.values.T
        scores -= (self.matrix @ self.origin)[:, None]
        return replace(block, values=scores.T)

    def invert(self, values: Array) -> Array:
        centred = (values + self.matrix @ self.origin) * self._score_unit
        return np.asarray((self.components.T @ centred.T).T)

    @property
    def _score_unit(self) -> Array:
        return np.sqrt(self.explained_variance) if self.whiten else np.ones(len(self.components))


Step = Vocabulary | Prepare | Fill | Encode | KernelMap | Scale | Project
