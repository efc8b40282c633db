"""Setting the monitor's limits on rows that a fit has not seen. Its own rows' residuals are too small."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from pca_ops.errors import DataError
from pca_ops.fitting.fitter import Fitter
from pca_ops.fitting.monitor import cached_slices
from pca_ops.fitting.routes import forms_to_try
from pca_ops.fitting.sparse_monitor import SparseResiduals
from pca_ops.fitting.tails import Tails
from pca_ops.linalg.mixed import summarize_block
from pca_ops.linalg.rows import Array, Block, Derived, Rows, count_by_reading, fold_some, merge_optional
from pca_ops.linalg.summary import Form, Summary
from pca_ops.model.calibration import Calibration, Distribution
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Fill, Scale

FOLDS = 5


@dataclass(frozen=True)
class _HeldOut:
    """What some held-out rows showed."""

    sums: Array  # of the weights, and weighted, of the squared residual and of its square
    t2: Distribution | None
    spe: Distribution | None
    rows: int

    def merge(self, other: _HeldOut) -> _HeldOut:
        t2 = merge_optional(Distribution.merge, self.t2, other.t2)
        spe = merge_optional(Distribution.merge, self.spe, other.spe)
        return _HeldOut(self.sums + other.sums, t2, spe, self.rows + other.rows)

    def calibration(self) -> Calibration:
        weight, first, second = self.sums
        mean = first / weight
        return Calibration(float(mean), float(max(second / weight - mean**2, 0)), self.t2, self.spe, self.rows)


def fit_and_calibrate(fitter: Fitter, prepared: Rows) -> Projection:
    """A fit with its limits. The folds' summaries add up to the fit's, so one pass serves both where it can."""
    if not fitter.problem.fills_with_mean and "scatter" in _forms_of_folds(fitter, prepared):
        folds = _fold_summaries(prepared, fitter, "scatter")
        if model := fitter.fit_summary_if_accurate(reduce(Summary.merge, folds.values())):
            return _with_limits(model, _held_out_models(_for_folds(model, fitter), folds), prepared)
        del folds
    return calibrate(fitter.fit(prepared), fitter, prepared)


def calibrate(model: Projection, fitter: Fitter, prepared: Rows) -> Projection:
    """The model with limits from folds of its rows. They are contiguous, as a time series' neighbours are alike."""
    fitter = _for_folds(model, fitter)
    count, rows = count_by_reading(prepared), Derived(prepared, model.step(Fill).apply)
    if _forms_of_folds(fitter, rows):
        form: Form = "factor" if model.training.solver == "svd" else "scatter"
        models = _held_out_models(fitter, _fold_summaries(rows, fitter, form))
    else:
        models = {fold: fitter.fit(Derived(rows, partial(_without, count, fold))) for fold in range(FOLDS)}
    return _with_limits(model, models, rows)


def calibrate_on_summaries(
    model: Projection, fitter: Fitter, partitions: Iterable[tuple[Summary, Tails | None]], count: int
) -> Projection:
    """The same for a window, whose rows are gone. Summaries give each statistic's mean, and tails its shape."""
    folds: dict[int, Summary] = {}
    tails: dict[int, list[tuple[float, Tails]]] = {}
    for index, (summary, own_tails) in enumerate(partitions):
        fold = index * FOLDS // count
        folds = _merge_folds(folds, {fold: summary})
        if own_tails:
            tails.setdefault(fold, []).append((summary.weight, own_tails))
    models = _held_out_models(_for_folds(model, fitter), folds) if len(folds) > 1 else {0: model}
    parts = (
        _judge_summary(models[fold], _least_variance(model), summary, tails.get(fold, []))
        for fold, summary in folds.items()
    )
    return replace(model, calibration=reduce(_HeldOut.merge, parts).calibration())


def _forms_of_folds(fitter: Fitter, rows: Rows) -> list[Form]:
    """The fit's forms of summary; none where the budget cannot hold one for each fold."""
    if 3 * FOLDS * 8 * fitter.problem.width**2 > fitter.options.memory:
        return []
    return forms_to_try(rows, fitter.problem, fitter.wanted)


def _fold_summaries(rows: Rows, fitter: Fitter, form: Form) -> dict[int, Summary]:
    summarize = partial(_summarize_folds, count_by_reading(rows), form)
    return fold_some(rows, summarize, _merge_folds, 16 * fitter.problem.width**2)


def _with_limits(model: Projection, held_out_models: dict[int, Projection], rows: Rows) -> Projection:
    judge = partial(_judge_folds, count_by_reading(rows), held_out_models, _least_variance(model))
    return replace(model, calibration=fold_some(rows, judge, _HeldOut.merge).calibration())


def _for_folds(model: Projection, fitter: Fitter) -> Fitter:
    needed, training = 2 * (model.n_components + FOLDS), model.training
    rows = min(training.n_rows, training.total_weight)
    if rows < needed:
        counting = ", counting weights as frequencies" if rows < training.n_rows else ""
        raise DataError(
            f"Option 'monitor' needs at least {needed} rows to set limits for {model.n_components} components, but the "
            f"fit has {rows:g}{counting}."
        )
    # Limits hold for residuals in the model's own units, so each fold keeps its scale.
    scale = "keep" if model.options.scale else False
    changes: dict[str, object] = {"missing": "error", "prepare": {}, "monitor": None, "whiten": False, "scale": scale}
    changes["n_components"] = model.n_components
    return replace(fitter, options=fitter.options.model_copy(update=changes), previous=model)


def _least_variance(model: Projection) -> float:
    """A floor for the folds' variances: one that lacks a rare feature's rows may have none along a component."""
    return float(model.explained_variance.min()) / 4


def _held_out_models(fitter: Fitter, folds: dict[int, Summary]) -> dict[int, Projection]:
    if len(folds) < 2:
        raise DataError("Option 'monitor' needs complete rows in more than a fifth of the source to set its limits.")
    return {
        fold: fitter.fit_summary(reduce(Summary.merge, [folds[other] for other in folds if other != fold]))
        for fold in folds
    }


def _split(count: int, block: Block) -> Iterable[tuple[int, Block]]:
    folds = block.positions * FOLDS // count
    return ((int(fold), block.where(folds == fold)) for fold in range(folds[0], folds[-1] + 1) if fold in folds)


def _without(count: int, fold: int, block: Block) -> Block:
    return block.where(block.positions * FOLDS // count != fold)


def _summarize_folds(count: int, form: Form, block: Block) -> dict[int, Summary]:
    return {fold: summarize_block(part, form) for fold, part in _split(count, block)}


def _merge_folds(first: dict[int, Summary], second: dict[int, Summary]) -> dict[int, Summary]:
    return first | {fold: first[fold].absorb(part) if fold in first else part for fold, part in second.items()}


def _judge_folds(count: int, models: dict[int, Projection], least_variance: float, block: Block) -> _HeldOut:
    parts = (_judge_rows(models[fold], least_variance, part) for fold, part in _split(count, block))
    return reduce(_HeldOut.merge, parts)


def _judge_rows(model: Projection, least_variance: float, block: Block) -> _HeldOut:
    scale = model.step(Scale)

    def measure(part: Block) -> tuple[Array, Array]:
        t2, residuals = _t2_and_residuals(model, least_variance, scale.apply(part).values)
        return t2, np.einsum("ij,ij->i", residuals, residuals)

    if block.sparse:
        scores, spe = SparseResiduals(model).measure(block.sparse)
        t2 = _t2(model, least_variance, scores)
    else:
        t2, spe = map(np.concatenate, zip(*map(measure, cached_slices(block, len(model.features))), strict=True))
    weights = block.row_weights
    sums = np.array([weights.sum(), weights @ spe, weights @ spe**2])
    return _HeldOut(sums, Distribution.of(t2, weights), Distribution.of(spe, weights), len(spe))


def _judge_summary(
    model: Projection, least_variance: float, summary: Summary, tails: list[tuple[float, Tails]]
) -> _HeldOut:
    """The rows of a factor, with that of the mean, have the same sums of squares as the rows that are gone."""
    spread = summary.matrix / model.step(Scale).scale / np.sqrt(summary.weight)
    t2_of_spread, spread = _t2_and_residuals(model, least_variance, spread)
    mean = model.step(Scale).apply(Block.of(summary.mean[None])).values
    t2_of_mean, bias = _t2_and_residuals(model, least_variance, mean)
    t2_mean = t2_of_spread.sum() + t2_of_mean[0]
    spe_mean = np.square(spread).sum() + np.square(bias).sum()
    normal_variance = 2 * np.square(spread @ spread.T).sum() + 4 * np.square(spread @ bias[0]).sum()
    held_out = _HeldOut(summary.weight * np.array([1, spe_mean, normal_variance + spe_mean**2]), None, None, 0)
    for weight, shapes in tails:
        t2, spe = shapes.distributions(model, t2_mean, spe_mean, weight)
        held_out = held_out.merge(_HeldOut(np.zeros(3), t2, spe, shapes.rows))
    return held_out


def _t2_and_residuals(model: Projection, least_variance: float, standardised: Array) -> tuple[Array, Array]:
    """Overwrites the rows with their residuals."""
    scores = standardised @ model.components.T
    standardised -= scores @ model.components
    return _t2(model, least_variance, scores), standardised


def _t2(model: Projection, least_variance: float, scores: Array) -> Array:
    return np.asarray(np.square(scores) @ (1 / np.maximum(model.explained_variance, least_variance)))
