"""Kernel PCA's feature map: a row becomes its similarity to each of some sampled rows (Nyström's method)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from pca_ops.errors import OptionError
from pca_ops.linalg.rounding import ROUNDOFF
from pca_ops.linalg.rows import Array, Block


@dataclass(frozen=True, eq=False)
class KernelMap:
    """The step that turns a row into its similarities to the landmarks."""

    kind: ClassVar[str] = "kernel"
    type: str
    gamma: float
    degree: int
    coef0: float
    shift: Array  # Rows are standardised as (row - shift) / scale.
    scale: Array
    landmarks: Array  # (landmarks, features): rows of the training data, as they were read

    def apply(self, block: Block) -> Block:
        return replace(block, values=self.similarities(block.dense().values), indicators=None)

    def invert(self, values: Array) -> Array:
        raise OptionError("A kernel model cannot turn scores back into features.")

    def slices(self, rows: int, size: int) -> Iterator[slice]:
        """Row ranges whose similarities take about this many bytes."""
        step = max(1, size // (8 * max(self.landmarks.shape)))
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def similarities(self, values: Array) -> Array:
        """(rows, landmarks)."""
        points = self._prepared(values)
        if self.type == "rbf":
            # Two more columns make one product give -gamma * |point - anchor|².
            lengths = np.einsum("ij,ij->i", points, points)
            exponents = np.column_stack([points, lengths, np.ones(len(points))]) @ self.rbf_terms
            return np.asarray(np.exp(exponents, out=exponents))
        result: Array = points @ self.anchors.T
        if self.type == "poly":
            base = result * self.gamma + self.coef0
            result = base.copy()
            for _ in range(self.degree - 1):  # Several times faster than a general power.
                result *= base
        return result

    def basis(self) -> Array:
        """(landmarks, rank): turns similarities into orthonormal coordinates in the landmarks' span."""
        gram = self.similarities(self.landmarks)
        noise = len(gram) * ROUNDOFF * np.abs(gram).max()
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(gram)
        kept = values > max(noise, 1e-10 * values[-1])
        vectors = vectors[:, kept]
        return np.asarray((vectors - vectors.mean(axis=0)) / np.sqrt(values[kept]))

    @cached_property
    def anchors(self) -> Array:
        """The landmarks, standardised as a row is."""
        return self._prepared(self.landmarks)

    @cached_property
    def rbf_terms(self) -> Array:
        """What a standardised row, its squared length and 1 are multiplied by, to give the exponents."""
        anchors = self.anchors.T * self.gamma
        return np.vstack([2 * anchors, np.full(len(self.landmarks), -self.gamma), -(anchors * self.anchors.T).sum(0)])

    def _prepared(self, values: Array) -> Array:
        points = (values - self.shift) / self.scale
        if self.type == "cosine":
            lengths = np.linalg.norm(points, axis=1, keepdims=True)
            points /= np.where(lengths > 0, lengths, 1)
        return np.asarray(points)
