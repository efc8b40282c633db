"""A fit: choose a route, fold the rows, solve, and check the answer."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from pca_ops.errors import DataError, OptionError, listed
from pca_ops.linalg import krylov
from pca_ops.linalg.rows import Array, Block, Derived, Rows, T, require_memory
from pca_ops.linalg.sample import Sample
from pca_ops.linalg.solvers import ROUNDOFF, ROUNDOFF_32, Spectrum, signs, solve, top_eigen
from pca_ops.linalg.summary import Form, Moments, Summary
from pca_ops.model.kernel import KernelMap
from pca_ops.model.projection import Projection
from pca_ops.spec.job import FitOptions, Kernel

log = logging.getLogger("pca_ops")

EXACT_UP_TO = 4096  # features
_DUAL_UP_TO = 1000  # rows, where an iteration is allowed instead
_WELL_CONDITIONED = 1e-4  # A scatter whose correlations have no smaller eigenvalue is accurate in every direction.


class NoRowsError(DataError):
    """Nothing is left to fit."""


@dataclass(frozen=True)
class Fitter:
    """Fits one set of features under one set of options."""

    options: FitOptions
    features: list[str]
    list_column: str | None
    float32: bool  # whether every feature is
    previous: Projection | None = None

    @property
    def wanted(self) -> int | float:
        asked = self.options.n_components
        if asked is None:
            raise OptionError("Option 'n_components' is required to fit: a count, or a fraction such as 0.95.")
        if self.previous and self.previous.options["n_components"] == asked:
            return self.previous.n_components
        return asked

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.float32 else 1e-9

    def fit(self, rows: Rows) -> Projection:
        if not self.options.kernel:
            self._check_count(len(self.features), "features")
        rows = self.prepared(rows)
        if self.options.kernel:
            return self._fit_kernel(rows, self.options.kernel)
        forms = self.forms(rows)
        if not forms:
            return self._fit_wide(rows)
        for form in forms:
            model, spectrum = self.solve(self.summarize(rows, form))
            if spectrum.within(self.tolerance):
                break
        return self._checked(model, spectrum)

    def fit_summary(self, summary: Summary) -> Projection:
        self._check_count(len(self.features), "features")
        return self._checked(*self.solve(summary))

    def prepared(self, rows: Rows) -> Rows:
        """The rows that count, with their gaps filled."""
        if self.options.weight:
            rows = Derived(rows, lambda block: block.where(np.asarray(block.weights) > 0))
        if self.options.missing != "mean":
            return rows
        moments = _some(rows.fold(Moments.of, Moments.merge))
        if empty := [self.features[index] for index in np.flatnonzero(moments.weight == 0)]:
            raise DataError(f"No value to take a mean of in {listed(empty)}. Leave such columns out with 'exclude'.")
        return Derived(rows, partial(Block.filled, fill=moments.mean))

    def forms(self, rows: Rows) -> list[Form]:
        """The forms of summary to try in turn; none where the fit iterates instead."""
        solver, width = self.options.solver, len(self.features)
        if solver != "auto":
            return {"svd": ["factor"], "covariance": ["scatter"], "randomized": []}[solver]  # type: ignore[return-value]
        if width > EXACT_UP_TO:
            few = rows.count() <= _DUAL_UP_TO and self._needs(rows, "factor") <= self.options.memory
            return ["factor"] if few else []
        if width > 256 and 3 * rows.count() < width:
            return ["factor"]
        # On few features, decoding outweighs the products, and a failed check would cost more than float32 saves.
        return ["scatter32", "scatter", "factor"] if self.float32 and width > 128 else ["scatter", "factor"]

    def summarize(self, rows: Rows, form: Form) -> Summary:
        needed = self._needs(rows, form)
        work = f"An exact fit of {len(self.features):,} features"
        require_memory(needed, self.options.memory, work, "use solver='randomized'")
        return _some(rows.fold(partial(Summary.of, form=form), Summary.merge, needed // 3))

    def summarize_exactly(self, rows: Rows) -> Summary:
        """A summary that keeps the accuracy promise whatever is later asked of it."""
        rows = self.prepared(rows)
        if self._needs(rows, "scatter") <= self._needs(rows, "factor") <= self.options.memory:
            factored, correlations = self.summarize(rows, "scatter").factored()
            if correlations.min(initial=1) > _WELL_CONDITIONED:
                return factored
        return self.summarize(rows, "factor")

    def _needs(self, rows: Rows, form: Form) -> int:
        width = len(self.features)
        if form != "factor":
            return 3 * 8 * width**2
        return 8 * 8 * width * (min(width, rows.count()) if width > 256 else width)

    def solve(self, summary: Summary) -> tuple[Projection, Spectrum]:
        moments = Moments(summary.rows, np.array([summary.weight]), summary.mean, summary.squares)
        self._check_rows(moments)
        scale = self._scale(moments)
        decomposed = summary if self.options.center else summary.about_zero()
        spectrum = solve(decomposed, scale, self.wanted, self.tolerance)
        return self._model(moments, scale, spectrum), spectrum

    def _fit_wide(self, rows: Rows) -> Projection:
        wanted, memory = self.wanted, self.options.memory
        needed = krylov.needed_memory(len(self.features), int(wanted))
        require_memory(needed, memory, f"A fit of {len(self.features):,} features", "ask for fewer components")
        moments = _some(rows.fold(Moments.of, Moments.merge))
        self._check_rows(moments)
        scale = self._scale(moments)
        mean = moments.mean if self.options.center else np.zeros(len(scale))
        diagonal = self._squares(moments) / scale**2
        spectrum = krylov.solve_iteratively(rows, mean, scale, diagonal, wanted, self.float32, memory)
        return self._checked(self._model(moments, scale, spectrum), spectrum)

    def _fit_kernel(self, rows: Rows, kernel: Kernel) -> Projection:
        size = min(kernel.landmarks, rows.count())
        needed = 8 * size * (8 * size + 3 * len(self.features))
        require_memory(needed, self.options.memory, f"A kernel with {size:,} landmarks", "use fewer landmarks")
        moments, sample = _some(
            rows.fold(
                lambda block: (Moments.of(block), Sample.by_value(block, size)),
                lambda first, second: (first[0].merge(second[0]), first[1].merge(second[1])),
            )
        )
        self._check_rows(moments)
        # Distances do not depend on the origin, and lose fewer digits near it.
        shift = moments.mean if self.options.scale or kernel.type == "rbf" else np.zeros(len(self.features))
        gamma = kernel.gamma or 1 / len(self.features)
        mapping = KernelMap(kernel.type, gamma, kernel.degree, kernel.coef0, shift, self._scale(moments), sample.values)
        summary = _some(rows.fold(partial(_summarize_similarities, mapping), Summary.merge, needed // 6))
        basis = mapping.basis()
        self._check_count(basis.shape[1], "independent directions among the kernel's landmarks")

        # The map is linear in the similarities, so it is applied once to their scatter, not to every row.
        scatter = basis.T @ summary.matrix @ basis
        total = float(scatter.trace())
        squares, axes = top_eigen(scatter, self.wanted)
        model = self._model(moments, mapping.scale, Spectrum(squares, axes @ basis.T, 0 * squares, "covariance"))
        total_variance = total / (summary.weight - self.options.ddof)
        scale = np.ones(len(basis))
        return replace(model, kernel=mapping, mean=summary.mean, scale=scale, total_variance=total_variance)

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
        return moments.squares if self.options.center else moments.squares + moments.weight * moments.mean**2

    def _constant(self, moments: Moments) -> Array:
        """Which features vary by no more than the rounding of their own values."""
        return np.asarray(np.sqrt(self._squares(moments) / moments.weight) <= 4 * ROUNDOFF * np.abs(moments.mean))

    def _scale(self, moments: Moments) -> Array:
        if not self.options.scale:
            return np.ones(len(self.features))
        deviations = np.sqrt(self._squares(moments) / (moments.weight - self.options.ddof))
        scale = np.where(self._constant(moments), 1.0, deviations)
        if self.options.scale == "keep" and self.previous and self.previous.options["scale"]:
            # A feature that was constant had no scale to keep.
            known = zip(
                self.previous.features, self.previous.feature_scale, self.previous.feature_variance, strict=True
            )
            kept = {name: value for name, value, variance in known if variance > 0}
            return np.array([kept.get(name, value) for name, value in zip(self.features, scale, strict=True)])
        return scale

    def _model(self, moments: Moments, scale: Array, spectrum: Spectrum) -> Projection:
        weight = float(moments.weight[0])
        divisor = weight - self.options.ddof
        constant = self._constant(moments)
        axes = spectrum.axes * signs(spectrum.axes, self.tolerance)[:, None]
        if not self.options.kernel:
            axes[np.ix_(np.abs(axes[:, constant]).max(axis=1, initial=0) < 1e-12, constant)] = 0.0
        return Projection(
            features=self.features,
            list_column=self.list_column,
            options={**self.options.remembered(), "float32": self.float32},
            solver=spectrum.solver,
            n_rows=moments.rows,
            total_weight=weight,
            mean=moments.mean if self.options.center else np.zeros(len(scale)),
            scale=scale,
            components=axes,
            explained_variance=spectrum.squares / divisor,
            total_variance=float((self._squares(moments) / scale**2).sum() / divisor),
            feature_mean=moments.mean,
            feature_variance=np.where(constant, 0.0, self._squares(moments) / divisor),
        )

    def _checked(self, model: Projection, spectrum: Spectrum) -> Projection:
        """Refuse to divide by a variance that is only rounding error."""
        if self.options.whiten or self.options.monitor:
            magnitudes = (model.mean**2 + model.feature_variance) / model.scale**2
            rounding = (2 * (ROUNDOFF_32 if self.float32 else ROUNDOFF)) ** 2 * (model.components**2 @ magnitudes)
            noise = np.maximum(rounding * model.total_weight, 1e-26 * spectrum.squares[0]) + spectrum.errors
            if (rank := int((spectrum.squares > noise).sum())) < model.n_components:
                raise DataError(
                    f"The features have rank {rank}, so component {rank + 1} has no variance for "
                    f"{'whiten' if self.options.whiten else 'monitor'!r} to divide by. Set n_components={rank} or less."
                )
        return model


def log_findings(model: Projection) -> None:
    """Point out what most likely was not meant."""
    asked, explained = model.options["n_components"], model.explained_variance_ratio.sum()
    if isinstance(asked, float) and explained < asked - 1e-9:
        log.warning(
            "The refit keeps the previous width, %d, which explains %.1f%% where n_components=%g. To choose the width "
            "anew, change that option.",
            *(model.n_components, 100 * explained, asked),
        )
    variances = model.feature_variance / model.feature_scale**2
    if constant := [model.features[index] for index in np.flatnonzero(variances == 0)]:
        log.warning("Constant, and so left with scale 1 and loading 0: %s.", listed(constant))
    share = variances.max() / variances.sum()
    if share > 0.9 and len(variances) > 1 and not model.options["scale"]:
        log.warning(
            "Column %r holds %.1f%% of the variance, so pc_1 is little else. If it is an id, move it to 'keys'; "
            "if the units differ, set scale=True.",
            model.features[variances.argmax()],
            100 * share,
        )


def _summarize_similarities(mapping: KernelMap, block: Block) -> Summary:
    def part(rows: slice) -> Summary:
        weights = None if block.weights is None else block.weights[rows]
        return Summary.of(Block(mapping.similarities(block.values[rows]), block.positions[rows], weights), "scatter")

    size = min(32_000_000, 8 * 4 * len(mapping.landmarks) ** 2 + 2_000_000)  # Rows enough to outweigh a merge.
    return reduce(Summary.merge, map(part, mapping.slices(len(block.values), size)))


def _some(folded: T | None) -> T:
    if folded is None:
        raise NoRowsError("There are no rows to fit.")
    return folded
