"""A fitted model: plain data, and the one transform that every solver's output goes through."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from pca_ops.errors import OptionError
from pca_ops.linalg.rows import Array
from pca_ops.model.kernel import KernelMap


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """With a kernel, `mean`, `scale` and `components` run over the landmarks, not the features."""

    features: list[str]
    list_column: str | None  # the column that holds all features, for embeddings
    options: dict[str, Any]
    solver: str
    n_rows: int
    total_weight: float
    mean: Array
    scale: Array
    components: Array  # (components, features)
    explained_variance: Array
    total_variance: float
    feature_mean: Array  # what fills a gap; unlike `mean`, it is not zero without centring
    feature_variance: Array
    score_covariance: Array | None = None  # only where a rotation has correlated the scores
    kernel: KernelMap | None = None
    spe_moments: Array | None = None  # mean and variance of held-out squared residuals, with `monitor`
    sample_scores: Array = field(default_factory=lambda: np.empty((0, 2)))  # for the report's scatter
    alignment: dict[str, Any] | None = None
    window: dict[str, Any] | None = None
    version: int | None = None
    as_of: datetime | None = None

    def __repr__(self) -> str:
        sampled = f", holds {len(self.kernel.landmarks)} sampled rows" if self.kernel else ""
        return (
            f"<PCA model{f' version {self.version}' if self.version else ''}: {len(self.features)} features to "
            f"{self.n_components} components, {self.explained_variance_ratio.sum():.1%} of the variance{sampled}>"
        )

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / self.total_variance

    @property
    def singular_values(self) -> Array:
        return np.asarray(np.sqrt(self.explained_variance * (self.total_weight - self.options["ddof"])))

    @property
    def reconstruction_error(self) -> float:
        """The training rows' squared distance to their reconstructions, after scaling, over n − ddof."""
        return max(0.0, self.total_variance - float(self.explained_variance.sum()))

    @property
    def feature_scale(self) -> Array:
        return self.kernel.scale if self.kernel else self.scale

    @property
    def axis_names(self) -> list[str]:
        """What each column of `components` stands for."""
        return [f"landmark_{n + 1}" for n in range(len(self.mean))] if self.kernel else self.features

    def scores(self, values: Array) -> Array:
        """(rows, features) to (rows, components), column-major and of the same float type."""
        if self.kernel:
            slices = self.kernel.slices(len(values), 2_000_000)  # small enough to stay in cache
            parts = [self._project(self.kernel.similarities(values[rows])) for rows in slices]
            return np.concatenate(parts).astype(values.dtype, order="F", copy=False)
        return self._project(values).astype(values.dtype, copy=False)

    def restore(self, scores: Array) -> Array:
        """(rows, components) back to (rows, features), in the features' own units."""
        if self.kernel:
            raise OptionError("A kernel model cannot turn scores back into features.")
        plain = (scores - self._score_shift) * self._score_scale
        restored = ((self.components * self.scale).T @ plain.T).T
        restored += self.mean
        return np.asarray(restored.astype(scores.dtype, copy=False))

    def _project(self, values: Array) -> Array:
        origin, matrix, shift = self._single if values.dtype == np.float32 else self._double
        centred = values if origin is None else values - origin
        scores = matrix @ centred.T
        scores += shift[:, None]
        return np.asarray(scores.T)

    @cached_property
    def _score_scale(self) -> Array:
        return np.sqrt(self.explained_variance) if self.options["whiten"] else np.ones(self.n_components)

    @cached_property
    def _matrix(self) -> Array:
        return np.asarray(self.components / self.scale / self._score_scale[:, None])

    @cached_property
    def _score_shift(self) -> Array:
        return np.zeros(self.n_components) if self.options["center_output"] else self._matrix @ self.mean

    @cached_property
    def _double(self) -> tuple[Array | None, Array, Array]:
        return self._terms(np.float64)

    @cached_property
    def _single(self) -> tuple[Array | None, Array, Array]:
        """Float32 arithmetic, unless a score is a small difference of large terms."""
        uncancelled = self.components**2 @ (self.feature_variance / self.scale**2)
        in_range = 1e-15 < self.scale.min() <= self.scale.max() < 1e15
        return (
            self._terms(np.float32)
            if in_range and (uncancelled <= 100 * self.explained_variance).all()
            else self._double
        )

    def _terms(self, dtype: type[np.floating[Any]]) -> tuple[Array | None, Array, Array]:
        # Subtracting the mean after the product saves a copy, and is safe while the mean is small beside the spread.
        small_mean = not self.kernel and (self.mean**2 <= 16 * self.feature_variance).all()
        origin = None if small_mean else self.mean.astype(dtype)
        shift = self._score_shift - self._matrix @ (self.mean if origin is None else self.mean - origin)
        return origin, self._matrix.astype(dtype), shift.astype(dtype)

    def same_fit(self, other: Projection) -> bool:
        """Whether both came from the same options and rows, up to the rounding that another row order brings."""
        if (self.features, self.options, self.n_rows) != (other.features, other.options, other.n_rows):
            return False
        if self.components.shape != other.components.shape or (self.spe_moments is None) > (other.spe_moments is None):
            return False
        rough = "randomized" in self.solver
        tolerance = 2e-6 if self.options["float32"] else 1e-10
        spread = np.sqrt(self.feature_variance)
        probe = np.cos(np.arange(len(self.mean)))
        mine, theirs = self._covariance_times(probe), other._covariance_times(probe)
        return bool(
            (
                np.abs(self.feature_mean - other.feature_mean) <= tolerance * spread + 1e-15 * np.abs(self.feature_mean)
            ).all()
            and np.allclose(spread, np.sqrt(other.feature_variance), rtol=tolerance, atol=0)
            and np.linalg.norm(mine - theirs) <= (1e-2 if rough else 100 * tolerance) * np.linalg.norm(mine)
        )

    @property
    def covariance(self) -> Array:
        """Of the scores, before whitening."""
        return np.diag(self.explained_variance) if self.score_covariance is None else self.score_covariance

    def _covariance_times(self, vector: Array) -> Array:
        """The kept part of the features' covariance times a vector: unchanged by signs, order and rotation."""
        return np.asarray(self.components.T @ (self.covariance @ (self.components @ vector)))
