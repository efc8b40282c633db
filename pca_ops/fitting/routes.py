"""From rows to a spectrum, by the fastest route that keeps the accuracy promise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pca_ops.errors import DataError, OptionError, listed
from pca_ops.linalg import iteration
from pca_ops.linalg.gaps import Split
from pca_ops.linalg.krylov import block_size
from pca_ops.linalg.mixed import moments_of, summarize_block
from pca_ops.linalg.rank import count_above_noise
from pca_ops.linalg.rounding import ROUNDOFF, Rounding
from pca_ops.linalg.rows import Array, Block, Dense, Derived, Rows, count_by_reading, fold_some, require_memory
from pca_ops.linalg.sample import Sample
from pca_ops.linalg.solvers import Spectrum, solve
from pca_ops.linalg.summary import Form, Moments, Summary
from pca_ops.model.steps import Fill, Scale
from pca_ops.spec.job import FitOptions, Job

EXACT_UP_TO = 4096  # features
_WIDE_TOLERANCE = 1e-4  # of the variances, beyond that
_SCATTER_OPERATIONS = 1.3  # for each value and feature, counting the merges
_USUAL_PASSES = 8  # of an iteration that reaches the exact routes' tolerance
_ITERATED_RANGE = 1e-10  # Below this share of the largest variance, rounding may exceed the wide tolerance.
_COARSE_MEAN = 1e10  # deviations from 0, beyond which a mean's rounding could show in an iterated variance
_DUAL_UP_TO = 1000  # rows, where an iteration is allowed instead
_WELL_CONDITIONED = 1e-4  # A scatter whose correlations have no smaller eigenvalue is accurate in every direction.
_FORMS_OF_SOLVER: dict[str, list[Form]] = {"svd": ["factor"], "covariance": ["scatter"], "randomized": []}

Wanted = int | float | Literal["auto", "all"]


@dataclass(frozen=True)
class Problem:
    """What a route needs to know of a fit."""

    options: FitOptions
    names: list[str]  # of the features, with any indicators last
    float32: bool
    category_columns: int  # Each one's indicators add up to 1, which takes one from the rank.
    fills_with_mean: bool  # whether blocks may have gaps
    is_sparse: bool = False

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def is_dense(self) -> bool:
        """Whether every feature is a column of a block's `values`."""
        return not self.category_columns and not self.is_sparse

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.float32 else 1e-9

    @property
    def is_local(self) -> bool:
        """Whether the rows are on this machine. On a cluster a pass costs far more, and no row may leave it."""
        return not isinstance(self.options, Job) or self.options.engine.type == "local"


@dataclass(frozen=True)
class Decomposition:
    """A route's answer. The moments are those of the rows with their gaps filled."""

    moments: Moments
    scale: Scale
    spectrum: Spectrum


Scaling = Callable[[Moments], Scale]  # also refuses rows that cannot be fitted


def decompose(rows: Rows, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    """Try each route in turn, until one's error is within the tolerance."""
    forms = forms_to_try(rows, problem, wanted)
    if not forms:
        return _iterate(rows, problem, scaling, wanted)
    if isinstance(wanted, int) and (iterated := _iterate_if_cheaper(rows, problem, scaling, wanted)):
        return iterated
    if problem.category_columns or not problem.is_local:  # Such rows cannot wait in memory for the means.
        rows, problem = filled(rows, problem), replace(problem, fills_with_mean=False)
    for form in forms:
        found = _decompose_in(form, rows, problem, scaling, wanted)
        if found.spectrum.within(problem.tolerance):
            break
    return found


def decompose_summary(summary: Summary, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    """The same, for rows that have been summarised already."""
    moments = summary.moments
    scale = scaling(moments)
    decomposed = summary if problem.options.center else summary.about_zero()
    count = max(1, count_above_noise(decomposed)) if wanted == "auto" else _count(problem, wanted, summary.rows)
    return Decomposition(moments, scale, solve(decomposed, scale.scale, count, problem.tolerance))


def summarize_exactly(rows: Rows, problem: Problem, sample_size: int) -> tuple[Summary, Sample]:
    """A factor that keeps the accuracy promise whatever is later asked of it, and a sample of the rows."""
    scatter_pays = _needs(rows, problem, "scatter") <= _needs(rows, problem, "factor") <= problem.options.memory
    form: Form = "scatter" if scatter_pays else "factor"
    summary, sample = fold_some(
        rows,
        lambda block: (summarize_block(block, form), Sample.by_position(block, sample_size)),
        merge_pairs,
        _footprint(rows, problem, form),
    )
    if form == "factor":
        return summary, sample
    factored, correlations = summary.factored()
    if correlations[problem.category_columns :].min(initial=1) > _WELL_CONDITIONED:
        return factored, sample
    return _summarize(rows, problem, "factor"), sample


def filled(rows: Rows, problem: Problem) -> Rows:
    """The rows with each gap filled by its feature's mean, which takes a pass to find."""
    if not problem.fills_with_mean:
        return rows
    return _filled_by(fold_some(rows, Moments.of, Moments.merge), rows, problem)


def forms_to_try(rows: Rows, problem: Problem, wanted: Wanted) -> list[Form]:
    """The forms of summary to try in turn; none where the fit iterates instead."""
    width, options = problem.width, problem.options
    if options.solver != "auto":
        return _FORMS_OF_SOLVER[options.solver]
    if width > EXACT_UP_TO:
        few = count_by_reading(rows) <= _DUAL_UP_TO and _needs(rows, problem, "factor") <= options.memory
        return ["factor"] if few and wanted != "auto" else []
    if width > 256 and 3 * count_by_reading(rows) < width:
        return ["factor"]
    # On few features, decoding outweighs the products, and a failed check would cost more than float32 saves.
    if problem.float32 and width > 128 and problem.is_dense and wanted != "auto":
        return ["scatter32", "scatter", "factor"]
    return ["scatter", "factor"]


def merge_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """Merges two results that one pass makes together."""
    return first[0].merge(second[0]), first[1].merge(second[1])


def _count(problem: Problem, wanted: Wanted, rows: int) -> int | float:
    if wanted == "auto":
        raise OptionError(
            f"Option n_components='auto' needs every variance, so it takes at most {EXACT_UP_TO:,} features, and "
            "not solver='randomized'. Give a count or a fraction."
        )
    if wanted != "all":
        return wanted
    if problem.options.center:
        return max(1, min(problem.width - problem.category_columns, rows - 1))
    return min(problem.width - max(problem.category_columns - 1, 0), rows)


def _summarize(rows: Rows, problem: Problem, form: Form) -> Summary:
    return fold_some(rows, partial(summarize_block, form=form), Summary.absorb, _footprint(rows, problem, form))


def _filled_by(present: Moments, rows: Rows, problem: Problem) -> Rows:
    if empty := [problem.names[index] for index in np.flatnonzero(present.weight == 0)]:
        raise DataError(f"No value to take a mean of in {listed(empty)}. Leave such columns out with 'exclude'.")
    return Derived(rows, Fill(present.mean).apply)


def _decompose_in(form: Form, rows: Rows, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    if problem.fills_with_mean:
        footprint, allowance = _footprint(rows, problem, form), problem.options.memory // 16
        split = fold_some(rows, partial(Split.of, form=form, allowance=allowance), Split.merge, footprint)
        rows, summary = _filled_by(split.moments, rows, problem), split.finish(rows, form, footprint)
    else:
        summary = _summarize(rows, problem, form)
    found = decompose_summary(summary, problem, scaling, wanted)
    if form == "scatter32" and not found.spectrum.within(problem.tolerance):
        return _refined(rows, summary, problem, found)
    return found


def _filled_with_moments(rows: Rows, problem: Problem) -> tuple[Rows, Moments]:
    """The rows with their gaps filled, and their moments. A gap at the mean adds weight, and nothing else."""

    def weighed(block: Block) -> tuple[Moments, float]:
        return moments_of(block), float(block.row_weights.sum())

    present, weight = fold_some(Dense(rows), weighed, _merge_with_total)
    if problem.fills_with_mean:
        rows = _filled_by(present, rows, problem)
    return rows, replace(present, weight=np.full(problem.width, weight))


def _sparse_moments(rows: Rows) -> tuple[Moments, float]:
    """The moments of sparse rows, and how many values the average one stores."""

    def counted(block: Block) -> tuple[Moments, float]:
        assert block.sparse
        return moments_of(block), len(block.sparse.values)

    moments, stored = fold_some(rows, counted, _merge_with_total)
    return moments, stored / moments.rows


def _merge_with_total(one: tuple[Moments, float], other: tuple[Moments, float]) -> tuple[Moments, float]:
    return one[0].merge(other[0]), one[1] + other[1]


def _refined(rows: Rows, summary: Summary, problem: Problem, rough: Decomposition) -> Decomposition:
    """A float32 fit, summed again in float64 within its leading axes. It is left as it is where that cannot mend it."""
    count, mean, scale = len(rough.spectrum.squares), rough.scale.mean, rough.scale.scale
    size = block_size(count, problem.width)
    if 3 * size > problem.width:  # The whole scatter costs no more.
        return rough
    summary = summary if problem.options.center else summary.about_zero()
    wider = solve(summary, scale, size, problem.tolerance)
    tilt = Rounding(summary, scale, wider.squares, wider.axes, wider.next_squares).errors_once_refined()[:count]
    if not replace(rough.spectrum, errors=tilt).within(problem.tolerance):
        return rough
    axes = wider.axes / scale

    def scores_of(block: Block) -> Block:
        parts = [axes @ np.subtract(part.values, mean).T for part in block.slices(2 * len(mean))]
        return replace(block, values=np.hstack(parts).T)

    scores = fold_some(Derived(rows, scores_of), partial(Summary.of, form="scatter"), Summary.absorb)
    within = solve(scores if problem.options.center else scores.about_zero(), np.ones(size), count, problem.tolerance)
    return replace(rough, spectrum=replace(within, axes=within.axes @ wider.axes, errors=within.errors + tilt))


def _needs(rows: Rows, problem: Problem, form: Form) -> int:
    width = problem.width
    if form != "factor":
        return 3 * 8 * width**2
    height = min(width, count_by_reading(rows)) if width > 256 else width
    return 8 * 8 * width * height


def _footprint(rows: Rows, problem: Problem, form: Form) -> int:
    """The bytes of one summary. Refuses a form that the budget cannot hold."""
    needed = _needs(rows, problem, form)
    work = f"An exact fit of {problem.width:,} features"
    require_memory(needed, problem.options.memory, work, "use solver='randomized'")
    return needed // 3


def _iterate(rows: Rows, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    memory, most_rows = problem.options.memory, count_by_reading(rows) if wanted == "all" else 0
    needed = iteration.needed_memory(problem.width, int(_count(problem, wanted, most_rows)))
    require_memory(needed, memory, f"A fit of {problem.width:,} features", "ask for fewer components")
    if problem.is_sparse:
        moments, stored = _sparse_moments(rows)
    else:
        (rows, moments), stored = _filled_with_moments(rows, problem), None
    if problem.category_columns:
        rows = Dense(rows)
    rows, near, origin = _near_zero(rows, moments, problem)
    moments = replace(near, mean=origin + near.mean)
    scale, count = scaling(moments), _count(problem, wanted, moments.rows)
    rounding = 0.3 * _WIDE_TOLERANCE if problem.float32 or problem.width > EXACT_UP_TO else 0
    goal = iteration.Goal(count, _WIDE_TOLERANCE - rounding, rounding, memory, np.inf, stored)
    centre = near.mean if problem.options.center else scale.mean
    if spectrum := iteration.solve_iteratively(rows, near, centre, scale.scale, goal):
        found = Decomposition(moments, scale, spectrum)
        _refuse_if_drowned(found, problem)
        return found
    raise DataError("The variances did not settle. Ask for fewer components, or solver='svd'.")


def _near_zero(rows: Rows, moments: Moments, problem: Problem) -> tuple[Rows, Moments, Array]:
    """The rows less any mean that one float64 holds too coarsely for its spread, their moments, and that origin."""
    deviations = np.sqrt(moments.squares / moments.weight)
    is_coarse = (deviations > 0) & (np.abs(moments.mean) > _COARSE_MEAN * deviations) & problem.options.center
    origin = np.where(is_coarse, moments.mean, 0.0)
    if not is_coarse.any():
        return rows, moments, origin

    def shifted(block: Block) -> Block:
        if block.sparse:
            return replace(block, sparse=block.sparse.minus(origin))
        return replace(block, values=block.values - origin)

    rows = Derived(rows, shifted)
    return rows, fold_some(rows, moments_of, Moments.merge), origin


def _refuse_if_drowned(found: Decomposition, problem: Problem) -> None:
    """A variance that an iteration cannot tell from 0 is taken for 0, unless most features are that small too."""
    squares = found.spectrum.squares
    by_feature = found.moments.squares_about(found.scale.mean) / found.scale.scale**2
    floor = _ITERATED_RANGE * squares[0]
    if squares[-1] < floor and np.median(by_feature[by_feature > 0]) < floor:
        raise DataError(
            f"Feature {problem.names[by_feature.argmax()]!r} is so much larger than most that rounding hides the "
            f"components after pc_{np.count_nonzero(squares >= floor)}. Leave it out, or set scale=True."
        )


def _iterate_if_cheaper(rows: Rows, problem: Problem, scaling: Scaling, count: int) -> Decomposition | None:
    """An iteration in the scatter's place. None unless it is as accurate, and costs less."""
    width, options, tolerance = problem.width, problem.options, problem.tolerance
    if options.solver != "auto" or width > EXACT_UP_TO or not problem.is_dense or not problem.is_local:
        return None
    operations = _SCATTER_OPERATIONS * width
    if _USUAL_PASSES * iteration.pass_operations(count, width) > operations:
        return None
    if iteration.needed_memory(width, count) > options.memory or 3 * count_by_reading(rows) < width:
        return None
    rows, moments = _filled_with_moments(rows, problem)
    scale, deviations = scaling(moments), np.sqrt(moments.squares / moments.weight)
    if (100 * ROUNDOFF * np.abs(moments.mean) > tolerance * deviations)[deviations > 0].any():
        return None  # Only a summary holds a mean finely enough for such offsets.
    goal = iteration.Goal(count, tolerance / 5, tolerance if problem.float32 else 0, options.memory, operations)
    spectrum = iteration.solve_iteratively(rows, moments, scale.mean, scale.scale, goal)
    if spectrum and spectrum.within(tolerance):
        return Decomposition(moments, scale, spectrum)
    return None
