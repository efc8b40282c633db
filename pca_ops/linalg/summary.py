"""The mergeable summary of rows: their count, mean and centred scatter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array, Block, gaps_in

# From fastest to most accurate: the scatter from float32 products, from float64 products, or its triangular factor.
Form = Literal["scatter32", "scatter", "factor"]
_ORIGIN_SAMPLE = 128
_CACHED_VALUES = 2**17
_PROBES = 32
_SAFE_SQUARES = {np.dtype("float32"): (1e-25, 1e35), np.dtype("float64"): (1e-280, 1e290)}


@dataclass(frozen=True)
class Summary:
    """All that PCA needs to know of some rows.

    The mean is held as `origin + offset`. Near 1.7e9, one float64 is too coarse to subtract two means accurately.
    """

    rows: int
    weight: float
    origin: Array
    offset: Array
    matrix: Array  # the scatter (features, features), or a factor F with FᵀF = scatter (any rows, features)
    form: Form
    probe: Summary | None = None  # with float32 products: a few features' summary in float64, which shows their error

    @classmethod
    def of(cls, block: Block, form: Form) -> Self:
        """Of one block, which has no gaps."""
        summary = cls._near_the_mean(block, form)
        if form != "scatter32":
            return summary
        probed = block.values[:, probed_features(block.values.shape[1])]
        return replace(summary, probe=cls._near_the_mean(replace(block, values=probed), "scatter"))

    @classmethod
    def _near_the_mean(cls, block: Block, form: Form) -> Self:
        values = block.values
        dtype = values.dtype if form == "scatter32" else np.dtype("float64")
        with np.errstate(over="ignore", invalid="ignore"):
            origin = _origin(values, dtype)
            for _ in range(3):
                summary = cls._about(origin, block, form)
                squares = summary.squares
                # An origin far from the mean costs digits. The nearest one that the type can hold never is.
                far = 4 * summary.weight * summary.offset**2 > squares
                nearest = summary.mean.astype(dtype)
                if (nearest == origin)[far].all():
                    break
                origin = nearest

        low, high = _SAFE_SQUARES[dtype]
        tiny = values[:, squares < low]
        if (squares < high).all() and (tiny == tiny[0]).all():
            return summary
        if dtype == np.float32:
            return replace(cls._near_the_mean(block, "scatter"), form=form)
        raise DataError("A feature varies by over 1e140 or under 1e-140, so its variance has no float64. Rescale it.")

    @classmethod
    def _about(cls, origin: Array, block: Block, form: Form) -> Self:
        centred = np.subtract(block.values, origin, dtype=origin.dtype)
        roots = np.ones(len(centred), origin.dtype)
        weight = float(len(centred) if block.weights is None else block.weights.sum())
        if block.weights is not None:
            roots = np.sqrt(block.weights).astype(origin.dtype)
            centred *= roots[:, None]
        offset = roots @ centred / weight
        if form == "factor":
            centred -= offset if block.weights is None else np.outer(roots, offset)
            matrix = _shortened(centred)
        else:
            shift = offset * weight**0.5
            matrix = centred.T @ centred
            add_outer(matrix, -shift, shift)
        return cls(len(centred), weight, origin.astype(float), offset.astype(float), matrix, form)

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def squares(self) -> Array:
        """Each feature's sum of squares about its mean."""
        if self.form == "factor":
            return np.asarray(np.einsum("ij,ij->j", self.matrix, self.matrix))
        return self.matrix.diagonal().astype(float)

    @property
    def moments(self) -> Moments:
        """What it tells of each feature alone."""
        return Moments(self.rows, np.full(len(self.origin), self.weight), self.mean, self.squares)

    def merge(self, other: Summary) -> Summary:
        """The summary of both sets of rows (Chan, Golub and LeVeque)."""
        return replace(self, matrix=self.matrix.astype(float)).absorb(other)

    def absorb(self, other: Summary) -> Summary:
        """As `merge`, in this summary's own memory, so that it must not be used again."""
        weight = self.weight + other.weight
        shift = (other.origin - self.origin) + (other.offset - self.offset)
        between = shift * np.sqrt(self.weight * other.weight / weight)
        offset = self.offset + shift * (other.weight / weight)
        # Moving the origin to the mean keeps the offset, and so its rounding, small.
        origin = self.origin + offset
        offset -= origin - self.origin
        if self.form == "factor":
            matrix = _shortened(np.vstack([self.matrix, other.matrix, between]))
        else:
            matrix = np.require(self.matrix, float, "W")
            matrix += other.matrix
            add_outer(matrix, between, between)
        probe = self.probe.merge(other.probe) if self.probe and other.probe else None
        return Summary(self.rows + other.rows, weight, origin, offset, matrix, self.form, probe)

    def about_zero(self) -> Summary:
        """The same rows, decomposed without centring."""
        shift = self.mean * np.sqrt(self.weight)
        matrix = np.vstack([self.matrix, shift]) if self.form == "factor" else self.matrix + np.outer(shift, shift)
        probe = self.probe.about_zero() if self.probe else None
        return replace(self, origin=np.zeros_like(shift), offset=np.zeros_like(shift), matrix=matrix, probe=probe)

    def regrouped(self, destinations: Array, width: int) -> Summary:
        """A summary in factor form, with each feature added to the one that `destinations` gives, or left out for -1.

        A feature that none goes to is 0 in every row, as is the indicator of a level that these rows lack.
        """
        kept = np.flatnonzero(destinations >= 0)
        stacked = np.vstack([self.origin, self.offset, self.matrix]).T
        sums = np.zeros((width, stacked.shape[1]))
        np.add.at(sums, destinations[kept], stacked[kept])
        return replace(self, origin=sums[:, 0].copy(), offset=sums[:, 1].copy(), matrix=sums[:, 2:].T)

    def factored(self) -> tuple[Summary, Array]:
        """A scatter in factor form, and the eigenvalues of its correlation matrix, which tell how accurate that is.

        Factoring the correlations keeps each feature's error relative to its own size, not to the largest feature's.
        """
        lengths = np.sqrt(self.squares)
        varying = np.flatnonzero(lengths)
        kept = lengths[varying]
        eigenvalues, vectors = np.linalg.eigh(self.matrix[np.ix_(varying, varying)] / np.outer(kept, kept))
        factor = np.zeros(self.matrix.shape)
        factor[: len(varying), varying] = (vectors * np.sqrt(eigenvalues.clip(0))).T * kept
        return replace(self, matrix=factor, form="factor", probe=None), eigenvalues


@dataclass(frozen=True)
class Moments:
    """Each feature's own weight, mean and sum of squares, with gaps left out."""

    rows: int
    weight: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, block: Block) -> Self:
        rows, width = block.values.shape
        weights = np.ones(rows) if block.weights is None else block.weights
        step = max(16, _CACHED_VALUES // rows)
        parts = [_moments(block.values[:, at : at + step], weights, block.has_gaps) for at in range(0, width, step)]
        return cls(rows, *np.hstack(parts))

    def squares_about(self, centre: Array) -> Array:
        """Each feature's sum of squares about another point than its mean."""
        return np.asarray(self.squares + self.weight * (self.mean - centre) ** 2)

    def merge(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1)
        shift = other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * self.weight * share
        return Moments(self.rows + other.rows, weight, self.mean + shift * share, squares)


@cache
def probed_features(width: int) -> Array:
    """One from each of some equal stretches, at uneven places, so that no repeating layout hides a kind of feature."""
    count = min(width, _PROBES)
    edges = np.arange(count + 1) * width // count
    return np.asarray(edges[:-1] + (np.arange(count) ** 2 * 0.618034 % 1 * np.diff(edges)).astype(int))


def add_outer(matrix: Array, left: Array, right: Array) -> None:
    """Add their outer product in place, a few rows at a time, to need no second matrix."""
    step = max(1, _CACHED_VALUES // 4 // max(len(right), 1))
    for start in range(0, len(left), step):
        matrix[start : start + step] += left[start : start + step, None] * right


def _moments(values: Array, weights: Array, has_gaps: bool) -> Array:
    """The weight, mean and sum of squares of a few columns."""
    origin = values[weights.argmax()].astype(float)
    if (lacking := np.isnan(origin)).any():
        origin[lacking] = np.nan_to_num(np.fmax.reduce(values[:, lacking]))
    centred = np.subtract(values, origin)
    weight = np.full(len(origin), weights.sum())
    if has_gaps:
        rows, columns = gaps_in(centred)
        centred[rows, columns] = 0.0
        weight -= np.bincount(columns, weights[rows], len(origin))
        weight[np.bincount(columns, minlength=len(origin)) == len(values)] = 0.0
    offset = weights @ centred / np.where(weight > 0, weight, 1)
    squares = weights @ np.square(centred, out=centred) - weight * offset**2
    return np.stack([weight, origin + offset, squares.clip(0)])


def _origin(values: Array, dtype: np.dtype[Any]) -> Array:
    """Roughly each column's mean. It is exact for a constant column, which so turns into exact zeros."""
    sample = values[:: max(1, len(values) // _ORIGIN_SAMPLE)]
    return np.asarray(sample[0] + np.subtract(sample, sample[0], dtype=dtype).mean(axis=0))


def _shortened(factor: Array) -> Array:
    """A factor with the same scatter and no more rows than columns."""
    return np.asarray(np.linalg.qr(factor, mode="r")) if len(factor) > factor.shape[1] else factor
