"""From rows to a spectrum, by the fastest route that keeps the accuracy promise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from pca_ops.errors import DataError, OptionError, listed
from pca_ops.linalg import krylov
from pca_ops.linalg.mixed import summarize_block
from pca_ops.linalg.rank import count_above_noise
from pca_ops.linalg.rows import Dense, Derived, Rows, count_by_reading, fold_some, require_memory
from pca_ops.linalg.sample import Sample
from pca_ops.linalg.solvers import Spectrum, solve
from pca_ops.linalg.summary import Form, Moments, Summary
from pca_ops.model.steps import Fill, Scale
from pca_ops.spec.job import FitOptions

EXACT_UP_TO = 4096  # features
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

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.float32 else 1e-9


@dataclass(frozen=True)
class Decomposition:
    """A route's answer. The moments are those of the rows with their gaps filled."""

    moments: Moments
    scale: Scale
    spectrum: Spectrum


Scaling = Callable[[Moments], Scale]  # also refuses rows that cannot be fitted


def decompose(rows: Rows, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    """Try each route in turn, until one's error is within the tolerance."""
    rows = filled(rows, problem)
    forms = forms_to_try(rows, problem, wanted)
    if not forms:
        return _iterate(Dense(rows), problem, scaling, wanted)
    for form in forms:
        found = decompose_summary(_summarize(rows, problem, form), problem, scaling, wanted)
        if found.spectrum.within(problem.tolerance):
            break
    return found


def decompose_summary(summary: Summary, problem: Problem, scaling: Scaling, wanted: Wanted) -> Decomposition:
    """The same, for rows that have been summarised already."""
    moments = Moments(summary.rows, np.array([summary.weight]), summary.mean, summary.squares)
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
    moments = fold_some(rows, Moments.of, Moments.merge)
    if empty := [problem.names[index] for index in np.flatnonzero(moments.weight == 0)]:
        raise DataError(f"No value to take a mean of in {listed(empty)}. Leave such columns out with 'exclude'.")
    return Derived(rows, Fill(moments.mean).apply)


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
    if problem.float32 and width > 128 and not problem.category_columns and wanted != "auto":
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
    return fold_some(rows, partial(summarize_block, form=form), Summary.merge, _footprint(rows, problem, form))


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
    needed = krylov.needed_memory(problem.width, int(_count(problem, wanted, most_rows)))
    require_memory(needed, memory, f"A fit of {problem.width:,} features", "ask for fewer components")
    moments = fold_some(rows, Moments.of, Moments.merge)
    scale = scaling(moments)
    diagonal = moments.squares_about(scale.mean) / scale.scale**2
    count = _count(problem, wanted, moments.rows)
    spectrum = krylov.solve_iteratively(rows, scale.mean, scale.scale, diagonal, count, problem.float32, memory)
    return Decomposition(moments, scale, spectrum)
