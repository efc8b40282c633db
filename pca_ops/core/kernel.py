"""Kernel PCA's feature map: a row becomes its similarity to each of some sampled rows (Nyström's method)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_ops.core.rows import Array
from pca_ops.core.solvers import ROUNDOFF

_SLICE_BYTES = 32_000_000


@dataclass(frozen=True)
class KernelMap:
    type: str
    gamma: float
    degree: int
    coef0: float
    shift: Array  # Rows are standardised as (row - shift) / scale.
    scale: Array
    landmarks: Array  # (landmarks, features): rows of the training data, as they were read

    def slices(self, rows: int) -> Iterator[slice]:
        """Row ranges whose similarities take little memory."""
        step = max(1, _SLICE_BYTES // (8 * len(self.landmarks)))
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def similarities(self, values: Array) -> Array:
        """(rows, landmarks)."""
        points = self._prepared(values)
        result: Array = points @ self._anchors.T
        if self.type == "rbf":
            result *= 2 * self.gamma
            result -= self.gamma * np.einsum("ij,ij->i", points, points)[:, None]
            result -= self.gamma * np.einsum("ij,ij->i", self._anchors, self._anchors)
            np.exp(result, out=result)
        elif self.type == "poly":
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
    def _anchors(self) -> Array:
        return self._prepared(self.landmarks)

    def _prepared(self, values: Array) -> Array:
        points = (values - self.shift) / self.scale
        if self.type == "cosine":
            lengths = np.linalg.norm(points, axis=1, keepdims=True)
            points /= np.where(lengths > 0, lengths, 1)
        return np.asarray(points)
