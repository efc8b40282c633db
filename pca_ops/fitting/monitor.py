"""Outliers and drift: Hotelling's T² within the components, and the squared residual (SPE) outside them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from pca_ops.errors import DataError, ModelError
from pca_ops.fitting.fitter import Fitter
from pca_ops.linalg.rows import Array, Block, Derived, Rows, add_into
from pca_ops.linalg.summary import Form, Summary
from pca_ops.model.projection import Projection
from pca_ops.spec.job import Monitor

FOLDS = 5
_TOP_FEATURES = 5


def calibrate(model: Projection, fitter: Fitter, rows: Rows) -> Projection:
    """Measure the residuals of rows that a fit has not seen. Those of its own rows are too small, and so raise alarms.

    The folds are contiguous, because neighbouring rows of a time series resemble each other.
    """
    fitter = _for_folds(model, fitter)
    count = rows.count()
    fill = partial(Block.filled, fill=model.feature_mean)
    rows = Derived(fitter.prepared(rows), fill)
    forms = fitter.forms(rows)
    if forms and 3 * FOLDS * 8 * len(model.features) ** 2 <= fitter.options.memory:
        form: Form = "factor" if model.solver == "svd" else "scatter"
        summaries = rows.fold(partial(_summarize_folds, count, form), _merge_folds, 16 * len(model.features) ** 2)
        models = _held_out_models(fitter, summaries or {})
    else:
        models = {fold: fitter.fit(Derived(rows, partial(_without, count, fold))) for fold in range(FOLDS)}
    sums = np.asarray(rows.fold(partial(_residual_sums, count, models), add_into))
    return _with_moments(model, sums)


def calibrate_on_summaries(model: Projection, fitter: Fitter, partitions: Iterable[Summary], count: int) -> Projection:
    """The same for a window, whose rows are gone: folds are runs of partitions, and residuals are taken as normal."""
    folds: dict[int, Summary] = {}
    for index, summary in enumerate(partitions):
        folds = _merge_folds(folds, {index * FOLDS // count: summary})
    models = _held_out_models(_for_folds(model, fitter), folds) if len(folds) > 1 else {0: model}
    sums = np.zeros(3)
    for fold, summary in folds.items():
        held_out = models[fold]
        spread = _residuals(held_out, summary.matrix / held_out.scale) / np.sqrt(summary.weight)
        bias = _residuals(held_out, _standardised(held_out, summary.mean[None]))[0]
        mean = np.square(spread).sum() + bias @ bias
        variance = 2 * np.square(spread @ spread.T).sum() + 4 * np.square(spread @ bias).sum()
        sums += summary.weight * np.array([1, mean, variance + mean**2])
    return _with_moments(model, sums)


@dataclass(frozen=True)
class Verdicts:
    """One entry a row."""

    t2: Array
    spe: Array
    is_outlier: Array
    top_feature: Array  # an index into the model's features


@dataclass(frozen=True)
class Limits:
    """The thresholds of a model at one false alarm rate. They depend on the fit alone, never on the rows scored."""

    model: Projection
    t2: float
    spe: float
    precision: Array  # the inverse of the scores' covariance

    @classmethod
    def of(cls, model: Projection, alpha: float) -> Self:
        from scipy.special import chdtri, fdtri

        if model.spe_moments is None:
            raise ModelError(
                f"Model version {model.version} was fitted without 'monitor', so it has no limits. "
                "Refit it once with mode='fit' and monitor={}."
            )
        n, k = model.total_weight, model.n_components
        t2 = k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, 1 - alpha)
        mean, variance = model.spe_moments
        # Box's approximation: a chi-square, scaled to the same mean and variance.
        spe = variance / (2 * mean) * chdtri(2 * mean**2 / variance, alpha) if variance > 0 else mean
        rounding = 1e-20 * (model.total_variance + np.square(model.mean / model.scale).sum() * 1e-8)
        return cls(model, float(t2), float(max(spe, rounding)), np.linalg.inv(model.covariance))

    def judge(self, values: Array) -> Verdicts:
        standardised = _standardised(self.model, values)
        scores = standardised @ self.model.components.T
        weighted = scores @ self.precision
        t2 = np.einsum("ij,ij->i", scores, weighted)
        shares = np.square(standardised - scores @ self.model.components)
        spe = shares.sum(axis=1)
        # Each feature's part in the two statistics, each as a share of its limit.
        standardised *= (weighted * (self.spe / self.t2)) @ self.model.components
        shares += standardised
        return Verdicts(t2, spe, (t2 > self.t2) | (spe > self.spe), shares.argmax(axis=1))


@dataclass(frozen=True)
class Outliers:
    """Mergeable counts of flagged rows."""

    rows: int
    over_t2: int
    over_spe: int
    by_feature: Array

    @classmethod
    def of(cls, verdicts: Verdicts, limits: Limits) -> Self:
        by_feature = np.bincount(verdicts.top_feature[verdicts.is_outlier], minlength=len(limits.model.features))
        over_t2, over_spe = int((verdicts.t2 > limits.t2).sum()), int((verdicts.spe > limits.spe).sum())
        return cls(len(verdicts.t2), over_t2, over_spe, by_feature)

    def merge(self, other: Outliers) -> Outliers:
        over_t2, over_spe = self.over_t2 + other.over_t2, self.over_spe + other.over_spe
        return Outliers(self.rows + other.rows, over_t2, over_spe, self.by_feature + other.by_feature)

    def drift(self, limits: Limits, monitor: Monitor) -> dict[str, Any]:
        fraction = int(self.by_feature.sum()) / self.rows
        leading = np.argsort(-self.by_feature, kind="stable")[:_TOP_FEATURES]
        return {
            "fraction": fraction,
            "drifted": fraction > monitor.max_fraction,
            "top_features": [limits.model.features[index] for index in leading if self.by_feature[index]],
            "max_fraction": monitor.max_fraction,
            "t2_fraction": self.over_t2 / self.rows,
            "spe_fraction": self.over_spe / self.rows,
            "t2_limit": limits.t2,
            "spe_limit": limits.spe,
        }


def _for_folds(model: Projection, fitter: Fitter) -> Fitter:
    needed, rows = 2 * (model.n_components + FOLDS), min(model.n_rows, model.total_weight)
    if rows < needed:
        raise DataError(
            f"Option 'monitor' needs at least {needed} rows to set limits for {model.n_components} components, but the "
            f"fit has {rows:g}{', counting weights as frequencies' * (rows < model.n_rows)}."
        )
    # Limits hold for residuals in the model's own units, so each fold keeps its scale.
    changes = {"missing": "error", "monitor": None, "whiten": False, "scale": model.options["scale"] and "keep"}
    return replace(fitter, options=fitter.options.model_copy(update=changes), previous=model)


def _held_out_models(fitter: Fitter, folds: dict[int, Summary]) -> dict[int, Projection]:
    if len(folds) < 2:
        raise DataError("Option 'monitor' needs complete rows in more than a fifth of the source to set its limits.")
    return {
        fold: fitter.fit_summary(reduce(Summary.merge, [folds[other] for other in folds if other != fold]))
        for fold in folds
    }


def _with_moments(model: Projection, sums: Array) -> Projection:
    weight, first, second = sums
    return replace(model, spe_moments=np.array([first / weight, max(second / weight - (first / weight) ** 2, 0)]))


def _split(count: int, block: Block) -> Iterable[tuple[int, Block]]:
    folds = block.positions * FOLDS // count
    return ((int(fold), block.where(folds == fold)) for fold in np.unique(folds))


def _without(count: int, fold: int, block: Block) -> Block:
    return block.where(block.positions * FOLDS // count != fold)


def _summarize_folds(count: int, form: Form, block: Block) -> dict[int, Summary]:
    return {fold: Summary.of(part, form) for fold, part in _split(count, block)}


def _merge_folds(first: dict[int, Summary], second: dict[int, Summary]) -> dict[int, Summary]:
    return first | {fold: first[fold].merge(part) if fold in first else part for fold, part in second.items()}


def _residual_sums(count: int, models: dict[int, Projection], block: Block) -> Array:
    sums = np.zeros(3)
    for fold, part in _split(count, block):
        residuals = _residuals(models[fold], _standardised(models[fold], part.values))
        spe = np.einsum("ij,ij->i", residuals, residuals)
        weights = np.ones(len(spe)) if part.weights is None else part.weights
        sums += [weights.sum(), weights @ spe, weights @ spe**2]
    return sums


def _standardised(model: Projection, values: Array) -> Array:
    standardised: Array = np.subtract(values, model.mean, order="C")
    standardised /= model.scale
    return standardised


def _residuals(model: Projection, standardised: Array) -> Array:
    return np.asarray(standardised - (standardised @ model.components.T) @ model.components)
