"""A fit: prepare the rows, have a route decompose them, and make a model of the answer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pca_ops.errors import DataError, OptionError, listed
from pca_ops.fitting import routes
from pca_ops.fitting.kernel import fit_kernel, kernel_memory
from pca_ops.fitting.preparation import count_levels, prepare_step
from pca_ops.fitting.routes import Decomposition, Problem, Wanted
from pca_ops.fitting.vocabulary import learn_vocabulary
from pca_ops.linalg.rounding import ROUNDOFF, ROUNDOFF_32
from pca_ops.linalg.rows import Array, Dense, Derived, Rows, count_by_reading, fold_some, require_memory
from pca_ops.linalg.sample import Sample
from pca_ops.linalg.solvers import Spectrum, signs
from pca_ops.linalg.summary import Moments, Summary
from pca_ops.model.encode import Encode
from pca_ops.model.features import FeatureSchema
from pca_ops.model.kernel import KernelMap
from pca_ops.model.prepare import Prepare
from pca_ops.model.projection import Projection, Training
from pca_ops.model.steps import Fill, Project, Scale, Step
from pca_ops.model.vocabulary import Vocabulary
from pca_ops.spec.job import FitOptions
from pca_ops.spec.model_options import Kernel, ModelOptions


def wanted_components(options: ModelOptions, previous: Projection | None) -> Wanted:
    """What the options ask for. A refit keeps the width that the same fraction, or "auto", gave before."""
    asked = options.n_components
    if asked is None:
        raise OptionError("Option 'n_components' is required to fit: a count, a fraction such as 0.95, or 'auto'.")
    if previous and previous.options.n_components == asked != "all":
        return previous.n_components
    return asked


@dataclass(frozen=True)
class Fitter:
    """Fits one set of features under one set of options."""

    options: FitOptions
    schema: FeatureSchema
    float32: bool  # whether every number is
    previous: Projection | None = None
    encode: Encode | None = None  # With categories, `learn_levels` sets it.
    vocabulary: Vocabulary | None = None  # And this, with a sparse column.
    is_sparse: bool = False  # whether the rows come as a sparse matrix

    @property
    def wanted(self) -> Wanted:
        return wanted_components(self.options, self.previous)

    @cached_property
    def problem(self) -> Problem:
        names = self._numbers
        if self.encode:
            names = names + self.encode.names
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise DataError(f"Two features would be called {listed(twice)}. Rename one of their columns.")
        fills_with_mean = self.options.fills_with_mean and self.schema.width > 0
        is_sparse = self.is_sparse or self.schema.sparse is not None
        return Problem(self.options, names, self.float32, len(self.schema.categories), fills_with_mean, is_sparse)

    def learn_levels(self, rows: Rows, pools: bool = True) -> Self:
        """This fitter, knowing the rows' levels, which takes a pass if there are categories or labels."""
        if sparse := self.schema.sparse:
            return replace(self, vocabulary=learn_vocabulary(self._that_count(rows), sparse, self.options.pivot))
        if not self.schema.categories:
            return self
        counts = count_levels(self._that_count(rows), self.schema.categories)
        return replace(self, encode=counts.encode_step(self.options.prepare, pools))

    def prepared(self, rows: Rows) -> Rows:
        """The rows that count, prepared and encoded. Gaps that take the mean are still open."""
        rows = self._that_count(rows)
        for step in filter(None, [self.vocabulary, self._prepare, self.encode]):
            rows = Derived(rows, step.apply)
        return rows

    def fit(self, prepared: Rows) -> Projection:
        """Fit on rows from `prepared`."""
        if self.options.kernel:
            return self._fit_kernel(Dense(routes.filled(prepared, self.problem)), self.options.kernel)
        self._check_count(self.problem.width, "features")
        return self._linear_model(routes.decompose(prepared, self.problem, self._scaling, self.wanted))

    def fit_summary(self, summary: Summary) -> Projection:
        """Fit on rows that have been summarised already."""
        self._check_count(self.problem.width, "features")
        return self._linear_model(routes.decompose_summary(summary, self.problem, self._scaling, self.wanted))

    def fit_summary_if_accurate(self, summary: Summary) -> Projection | None:
        """The same, or None where that summary cannot keep the accuracy promise."""
        self._check_count(self.problem.width, "features")
        found = routes.decompose_summary(summary, self.problem, self._scaling, self.wanted)
        return self._linear_model(found) if found.spectrum.within(self.problem.tolerance) else None

    @cached_property
    def _prepare(self) -> Prepare | None:
        return prepare_step(self.options.prepare, self.schema, self.problem.width if self.problem.is_sparse else None)

    @property
    def _numbers(self) -> list[str]:
        """The features that are not indicators."""
        return self.vocabulary.names if self.vocabulary else self.schema.names

    def _that_count(self, rows: Rows) -> Rows:
        if not self.options.weight:
            return rows
        return Derived(rows, lambda block: block.where(np.asarray(block.weights) > 0))

    def _fit_kernel(self, rows: Rows, kernel: Kernel) -> Projection:
        size, width, wanted = min(kernel.landmarks, count_by_reading(rows)), self.problem.width, self.wanted
        assert not isinstance(wanted, str), "the options refuse 'auto' and 'all' with a kernel"
        needed = kernel_memory(size, width)
        require_memory(needed, self.options.memory, f"A kernel with {size:,} landmarks", "use fewer landmarks")
        moments, sample = fold_some(
            rows, lambda block: (Moments.of(block), Sample.by_value(block, size)), routes.merge_pairs
        )
        divisors = self._scaling(moments).scale
        # Distances do not depend on the origin, and lose fewer digits near it.
        shift = moments.mean if self.options.scale or kernel.type == "rbf" else np.zeros(width)
        gamma = kernel.gamma or 1 / width
        mapping = KernelMap(kernel.type, gamma, kernel.degree, kernel.coef0, shift, divisors, sample.values)
        mean, spectrum, total_squares = fit_kernel(rows, mapping, wanted)
        return self._model(Decomposition(moments, Scale(mean, np.ones(len(mean))), spectrum), total_squares, mapping)

    def _check_count(self, available: int, what: str) -> None:
        if isinstance(self.wanted, int) and self.wanted > available:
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

    def _centre(self, moments: Moments) -> Array:
        """The point that the axes pass through."""
        return moments.mean if self.options.center else np.zeros(len(moments.mean))

    def _squares(self, moments: Moments) -> Array:
        return moments.squares_about(self._centre(moments))

    def _constant(self, moments: Moments) -> Array:
        """Which features vary by no more than the rounding of their own values."""
        return np.asarray(np.sqrt(self._squares(moments) / moments.weight) <= 4 * ROUNDOFF * np.abs(moments.mean))

    def _scaling(self, moments: Moments) -> Scale:
        self._check_rows(moments)
        if not self.options.scale:
            return Scale(self._centre(moments), np.ones(self.problem.width))
        # An indicator is divided by the root of its level's share, as in the factor analysis of mixed data.
        is_indicator = np.arange(self.problem.width) >= len(self._numbers)
        squares = np.where(is_indicator, moments.weight * moments.mean, self._squares(moments))
        divisors = np.where(self._constant(moments), 1.0, np.sqrt(squares / (moments.weight - self.options.ddof)))
        if self.options.scale == "keep" and self.previous:
            kept = _scales_to_keep(self.previous)
            divisors = np.array([kept.get(name, own) for name, own in zip(self.problem.names, divisors, strict=True)])
        return Scale(self._centre(moments), divisors)

    def _linear_model(self, found: Decomposition) -> Projection:
        axes, constant = found.spectrum.axes.copy(), self._constant(found.moments)
        only_rounding = np.abs(axes[:, constant]).max(axis=1, initial=0) < 1e-12
        axes[np.ix_(only_rounding, constant)] = 0.0
        total_squares = float((self._squares(found.moments) / found.scale.scale**2).sum())
        model = self._model(replace(found, spectrum=replace(found.spectrum, axes=axes)), total_squares)
        self._check_divisors(model, found.spectrum)
        return model

    def _model(self, found: Decomposition, total_squares: float, kernel: KernelMap | None = None) -> Projection:
        moments, scale, spectrum = found.moments, found.scale, found.spectrum
        weight = float(moments.weight[0])
        divisor = weight - self.options.ddof
        axes = spectrum.axes * signs(spectrum.axes, self.problem.tolerance)[:, None]
        origin = np.zeros(len(scale.mean)) if self.options.center_output else -scale.mean / scale.scale
        project = Project(axes, spectrum.squares / divisor, self.options.whiten, origin)
        fill = Fill(moments.mean[: len(self._numbers)])
        steps: list[Step | None] = [self.vocabulary, self._prepare, fill, self.encode, kernel, scale, project]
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
        return Projection(self.schema, self.options.of_model(), tuple(filter(None, steps)), training)

    def _check_divisors(self, model: Projection, spectrum: Spectrum) -> None:
        """Refuse to divide by a variance that is only rounding error."""
        if not (self.options.whiten or self.options.monitor):
            return
        scale = model.step(Scale)
        magnitudes = (scale.mean**2 + model.training.feature_variance) / scale.scale**2
        roundoff = ROUNDOFF_32 if self.float32 else ROUNDOFF
        rounding = (2 * roundoff) ** 2 * (model.components**2 @ magnitudes)
        noise = np.maximum(rounding * model.training.total_weight, 1e-26 * spectrum.squares[0]) + spectrum.errors
        rank = int((spectrum.squares > noise).sum())
        if self.encode and self.options.center:
            rank = min(rank, self.problem.width - len(self.encode.columns))
        if rank < model.n_components:
            option = "whiten" if self.options.whiten else "monitor"
            raise DataError(
                f"The features have rank {rank}, so component {rank + 1} has no variance for {option!r} to divide "
                f"by. Set n_components={rank} or less."
            )


def _scales_to_keep(previous: Projection) -> dict[str, float]:
    """A feature that has been constant in every fit so far has scale 1 for want of any other, and none to keep."""
    if not previous.options.scale:
        return {}
    known = zip(previous.features, previous.feature_scale, previous.training.feature_variance, strict=True)
    return {name: scale for name, scale, variance in known if variance > 0 or scale != 1}
