"""A fit: choose a route, fold the rows, solve, and check the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pca_ops.errors import DataError, OptionError, listed
from pca_ops.fitting.kernel import fit_kernel, kernel_memory
from pca_ops.linalg import krylov
from pca_ops.linalg.rows import Array, Derived, Rows, count_by_reading, fold_some, require_memory
from pca_ops.linalg.sample import Sample
from pca_ops.linalg.solvers import ROUNDOFF, ROUNDOFF_32, Spectrum, signs, solve
from pca_ops.linalg.summary import Form, Moments, Summary
from pca_ops.model.features import FeatureSchema
from pca_ops.model.kernel import KernelMap
from pca_ops.model.projection import Projection, Training
from pca_ops.model.steps import Fill, Project, Scale
from pca_ops.spec.job import FitOptions
from pca_ops.spec.model_options import Kernel, ModelOptions

EXACT_UP_TO = 4096  # features
_DUAL_UP_TO = 1000  # rows, where an iteration is allowed instead
_WELL_CONDITIONED = 1e-4  # A scatter whose correlations have no smaller eigenvalue is accurate in every direction.
_FORMS_OF_SOLVER: dict[str, list[Form]] = {"svd": ["factor"], "covariance": ["scatter"], "randomized": []}


def wanted_components(options: ModelOptions, previous: Projection | None) -> int | float:
    """A count or a fraction. A refit keeps the width that the same fraction gave before."""
    if options.n_components is None:
        raise OptionError("Option 'n_components' is required to fit: a count, or a fraction such as 0.95.")
    if previous and previous.options.n_components == options.n_components:
        return previous.n_components
    return options.n_components


@dataclass(frozen=True)
class Fitter:
    """Fits one set of features under one set of options."""

    options: FitOptions
    schema: FeatureSchema
    float32: bool  # whether every feature is
    previous: Projection | None = None

    @property
    def wanted(self) -> int | float:
        return wanted_components(self.options, self.previous)

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.float32 else 1e-9

    def fit(self, rows: Rows) -> Projection:
        """Fit on rows, by the fastest route that keeps the accuracy promise."""
        if self.options.kernel:
            return self._fit_kernel(self.prepared(rows), self.options.kernel)
        self._check_count(self.schema.width, "features")
        rows = self.prepared(rows)
        forms = self.forms(rows)
        if not forms:
            return self._fit_wide(rows)
        for form in forms:
            model, spectrum = self._solve(self.summarize(rows, form))
            if spectrum.within(self.tolerance):
                break
        return self._checked(model, spectrum)

    def fit_summary(self, summary: Summary) -> Projection:
        """Fit on rows that have been summarised already."""
        self._check_count(self.schema.width, "features")
        return self._checked(*self._solve(summary))

    def prepared(self, rows: Rows) -> Rows:
        """The rows that count, with their gaps filled."""
        if self.options.weight:
            rows = Derived(rows, lambda block: block.where(np.asarray(block.weights) > 0))
        if self.options.missing != "mean":
            return rows
        moments = fold_some(rows, Moments.of, Moments.merge)
        if empty := [self.schema.names[index] for index in np.flatnonzero(moments.weight == 0)]:
            raise DataError(f"No value to take a mean of in {listed(empty)}. Leave such columns out with 'exclude'.")
        return Derived(rows, Fill(moments.mean).apply)

    def forms(self, rows: Rows) -> list[Form]:
        """The forms of summary to try in turn; none where the fit iterates instead."""
        width = self.schema.width
        if self.options.solver != "auto":
            return _FORMS_OF_SOLVER[self.options.solver]
        if width > EXACT_UP_TO:
            few = count_by_reading(rows) <= _DUAL_UP_TO and self._needs(rows, "factor") <= self.options.memory
            return ["factor"] if few else []
        if width > 256 and 3 * count_by_reading(rows) < width:
            return ["factor"]
        # On few features, decoding outweighs the products, and a failed check would cost more than float32 saves.
        if self.float32 and width > 128:
            return ["scatter32", "scatter", "factor"]
        return ["scatter", "factor"]

    def summarize(self, rows: Rows, form: Form) -> Summary:
        """One pass over prepared rows."""
        return fold_some(rows, partial(Summary.of, form=form), Summary.merge, self._footprint(rows, form))

    def summarize_exactly(self, rows: Rows, sample_size: int) -> tuple[Summary, Sample]:
        """A factor that keeps the accuracy promise whatever is later asked of it, and a sample of the rows."""
        rows = self.prepared(rows)
        scatter_pays = self._needs(rows, "scatter") <= self._needs(rows, "factor") <= self.options.memory
        form: Form = "scatter" if scatter_pays else "factor"
        summary, sample = fold_some(
            rows,
            lambda block: (Summary.of(block, form), Sample.by_position(block, sample_size)),
            _merge_pairs,
            self._footprint(rows, form),
        )
        if form == "factor":
            return summary, sample
        factored, correlations = summary.factored()
        if correlations.min(initial=1) > _WELL_CONDITIONED:
            return factored, sample
        return self.summarize(rows, "factor"), sample

    def _needs(self, rows: Rows, form: Form) -> int:
        width = self.schema.width
        if form != "factor":
            return 3 * 8 * width**2
        height = min(width, count_by_reading(rows)) if width > 256 else width
        return 8 * 8 * width * height

    def _footprint(self, rows: Rows, form: Form) -> int:
        """The bytes of one summary. Refuses a form that the budget cannot hold."""
        needed = self._needs(rows, form)
        work = f"An exact fit of {self.schema.width:,} features"
        require_memory(needed, self.options.memory, work, "use solver='randomized'")
        return needed // 3

    def _solve(self, summary: Summary) -> tuple[Projection, Spectrum]:
        moments = Moments(summary.rows, np.array([summary.weight]), summary.mean, summary.squares)
        self._check_rows(moments)
        scale = self._scale(moments)
        decomposed = summary if self.options.center else summary.about_zero()
        spectrum = solve(decomposed, scale.scale, self.wanted, self.tolerance)
        return self._linear_model(moments, scale, spectrum), spectrum

    def _fit_wide(self, rows: Rows) -> Projection:
        wanted, memory, width = self.wanted, self.options.memory, self.schema.width
        needed = krylov.needed_memory(width, int(wanted))
        require_memory(needed, memory, f"A fit of {width:,} features", "ask for fewer components")
        moments = fold_some(rows, Moments.of, Moments.merge)
        self._check_rows(moments)
        scale = self._scale(moments)
        diagonal = self._squares(moments) / scale.scale**2
        spectrum = krylov.solve_iteratively(rows, scale.mean, scale.scale, diagonal, wanted, self.float32, memory)
        return self._checked(self._linear_model(moments, scale, spectrum), spectrum)

    def _fit_kernel(self, rows: Rows, kernel: Kernel) -> Projection:
        size = min(kernel.landmarks, count_by_reading(rows))
        needed = kernel_memory(size, self.schema.width)
        require_memory(needed, self.options.memory, f"A kernel with {size:,} landmarks", "use fewer landmarks")
        moments, sample = fold_some(rows, lambda block: (Moments.of(block), Sample.by_value(block, size)), _merge_pairs)
        self._check_rows(moments)
        # Distances do not depend on the origin, and lose fewer digits near it.
        shift = moments.mean if self.options.scale or kernel.type == "rbf" else np.zeros(self.schema.width)
        gamma = kernel.gamma or 1 / self.schema.width
        divisors = self._scale(moments).scale
        mapping = KernelMap(kernel.type, gamma, kernel.degree, kernel.coef0, shift, divisors, sample.values)
        mean, spectrum, total_squares = fit_kernel(rows, mapping, self.wanted)
        model = self._model(moments, Scale(mean, np.ones(len(mean))), spectrum, total_squares)
        fill, *rest = model.steps
        return replace(model, steps=(fill, mapping, *rest))

    def _check_count(self, available: int, what: str) -> None:
        if self.wanted > available:
            raise DataError(f"Option 'n_components' asks for {self.wanted}, but there are only {available} {what}.")

    def _check_rows(self, moments: Moments) -> None:
        weight, ddof = float(moments.weight[0]), self.options.ddof
        if weight <= 1 and moments.rows == 1:
            raise DataError("There is only one row to fit, which has no variance. Fit on more rows.")
        if weight <= ddof:
            raise DataError(f"The rows count as {weight:g}, no more than ddof={ddof}. Weights are frequencies.")
        if self._constant(moments).all():
            raise DataError("Every feature is constant, so there is no variance to explain.")
        self._check_count(moments.rows, "rows")

    def _squares(self, moments: Moments) -> Array:
        """Each feature's sum of squares about the point that the axes pass through."""
        if self.options.center:
            return moments.squares
        return np.asarray(moments.squares + moments.weight * moments.mean**2)

    def _constant(self, moments: Moments) -> Array:
        """Which features vary by no more than the rounding of their own values."""
        return np.asarray(np.sqrt(self._squares(moments) / moments.weight) <= 4 * ROUNDOFF * np.abs(moments.mean))

    def _scale(self, moments: Moments) -> Scale:
        mean = moments.mean if self.options.center else np.zeros(self.schema.width)
        if not self.options.scale:
            return Scale(mean, np.ones(self.schema.width))
        deviations = np.sqrt(self._squares(moments) / (moments.weight - self.options.ddof))
        divisors = np.where(self._constant(moments), 1.0, deviations)
        if self.options.scale == "keep" and self.previous:
            kept = _scales_to_keep(self.previous)
            divisors = np.array([kept.get(name, own) for name, own in zip(self.schema.names, divisors, strict=True)])
        return Scale(mean, divisors)

    def _linear_model(self, moments: Moments, scale: Scale, spectrum: Spectrum) -> Projection:
        axes, constant = spectrum.axes.copy(), self._constant(moments)
        only_rounding = np.abs(axes[:, constant]).max(axis=1, initial=0) < 1e-12
        axes[np.ix_(only_rounding, constant)] = 0.0
        total_squares = float((self._squares(moments) / scale.scale**2).sum())
        return self._model(moments, scale, replace(spectrum, axes=axes), total_squares)

    def _model(self, moments: Moments, scale: Scale, spectrum: Spectrum, total_squares: float) -> Projection:
        weight = float(moments.weight[0])
        divisor = weight - self.options.ddof
        axes = spectrum.axes * signs(spectrum.axes, self.tolerance)[:, None]
        origin = np.zeros(len(scale.mean)) if self.options.center_output else -scale.mean / scale.scale
        project = Project(axes, spectrum.squares / divisor, self.options.whiten, origin)
        training = Training(
            solver=spectrum.solver,
            float32=self.float32,
            n_rows=moments.rows,
            total_weight=weight,
            total_variance=total_squares / divisor,
            feature_mean=moments.mean,
            feature_variance=np.where(self._constant(moments), 0.0, self._squares(moments) / divisor),
            next_variances=spectrum.next_squares / divisor,
        )
        options = ModelOptions.restored(self.options.stored())
        return Projection(self.schema, options, (Fill(moments.mean), scale, project), training)

    def _checked(self, model: Projection, spectrum: Spectrum) -> Projection:
        """Refuse to divide by a variance that is only rounding error."""
        if not (self.options.whiten or self.options.monitor):
            return model
        scale = model.step(Scale)
        magnitudes = (scale.mean**2 + model.training.feature_variance) / scale.scale**2
        roundoff = ROUNDOFF_32 if self.float32 else ROUNDOFF
        rounding = (2 * roundoff) ** 2 * (model.components**2 @ magnitudes)
        noise = np.maximum(rounding * model.training.total_weight, 1e-26 * spectrum.squares[0]) + spectrum.errors
        rank = int((spectrum.squares > noise).sum())
        if rank < model.n_components:
            option = "whiten" if self.options.whiten else "monitor"
            raise DataError(
                f"The features have rank {rank}, so component {rank + 1} has no variance for {option!r} to divide "
                f"by. Set n_components={rank} or less."
            )
        return model


def _scales_to_keep(previous: Projection) -> dict[str, float]:
    """A feature that has been constant in every fit so far has scale 1 for want of any other, and none to keep."""
    if not previous.options.scale:
        return {}
    known = zip(previous.features, previous.feature_scale, previous.training.feature_variance, strict=True)
    return {name: scale for name, scale, variance in known if variance > 0 or scale != 1}


def _merge_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0].merge(second[0]), first[1].merge(second[1])
