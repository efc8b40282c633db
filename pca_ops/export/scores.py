"""The one walk through a model's steps, which the exports to ONNX and to SQL share.

Neither can raise an error, so a row that `transform` would refuse or drop scores NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, assert_never

import numpy as np

from pca_ops.data.scores import score_width
from pca_ops.errors import ModelError
from pca_ops.export.matrix import Matrix
from pca_ops.linalg.categories import Indicators
from pca_ops.linalg.rows import Array
from pca_ops.model.encode import Encode
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.kernel import KernelMap
from pca_ops.model.prepare import TRANSFORMS, UNIT, Prepare, Span
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Fill, Project, Scale, Step
from pca_ops.model.vocabulary import Vocabulary
from pca_ops.spec.job import Output
from pca_ops.spec.prepare import missing_by_column

LARGEST = 1e308  # Anything larger counts as infinite.


@dataclass(frozen=True)
class _Rows:
    """The rows between two steps."""

    numbers: Matrix | None  # None where every feature is a category
    gaps: Matrix | None  # tells a missing number from a refused one, as both are NaN
    codes: list[Matrix]  # one for each column of categories


def check_exportable(model: Projection, form: str) -> None:
    """Refuse what neither ONNX nor SQL is written for."""
    if isinstance(model, GroupedProjection):
        raise ModelError(
            f"A model with 'group_by' is exported to {form} one group at a time. Take model.groups[value] or "
            "model.pooled, or on the command line add --group VALUE or --pooled."
        )
    if model.vocabulary:
        raise ModelError(
            f"A model of sparse features ('pivot', a map or a vector) cannot be exported to {form}. "
            "Use to_sklearn(), or fit on columns or on a list."
        )


def source_columns(model: Projection) -> dict[str, str]:
    """For each of the model's columns, the column that it was read from at the fit."""
    rules = model.options.prepare
    return {name: (name in rules and rules[name].source) or name for name in model.schema.all_columns}


def takes_mean(model: Projection) -> Array:
    """For each feature that is a number, whether its gaps are filled with its mean."""
    options, schema = model.options, model.schema
    given = missing_by_column(options.prepare, schema.columns)
    by_column = np.array([given.get(name, options.missing) == "mean" for name in schema.columns], bool)
    is_filled = np.repeat(by_column, schema.widths)
    for prepare in (step for step in model.steps if isinstance(step, Prepare)):
        is_filled &= np.isnan(prepare.fills(schema.width))
    return is_filled


def scores(model: Projection, numbers: Matrix | None, codes: list[Matrix], output: Output) -> Matrix:
    """From the numbers as they were read, and the codes of `export.levels`."""
    rows = _Rows(None, None, codes)
    if numbers:
        rows = _Rows((abs(numbers) < LARGEST).where(numbers, math.nan), numbers.apply("IsNaN"), codes)
    for step in model.steps:
        rows = _after(step, rows, model)
    assert rows.numbers, "the last step gives the scores"
    kept = rows.numbers.columns(0, score_width(output, model.n_components))
    return _with_length_1(kept.computed_once()) if output.normalize else kept


def _after(step: Step, rows: _Rows, model: Projection) -> _Rows:
    match step:
        case Vocabulary():
            raise AssertionError("check_exportable refuses sparse features")
        case Prepare():
            return _prepared(step, rows)
        case Fill():
            return _filled(step, rows, model)
        case Encode():
            return rows  # The step that takes the indicators looks up what each code stands for.
        case KernelMap():
            return _Rows(_similarities(step, rows, model), None, [])
        case Scale():  # Its division is part of the product that follows.
            centred = rows.numbers and (rows.numbers - step.mean[: rows.numbers.width]).named()
            return replace(rows, numbers=centred)
        case Project():
            return _Rows(_projected(step, rows, model), None, [])
        case _:
            assert_never(step)


def _prepared(step: Prepare, rows: _Rows) -> _Rows:
    numbers, gaps = rows.numbers, rows.gaps
    if not (numbers and gaps):
        return rows
    numbers = numbers.filled(gaps, step.fills(numbers.width))
    parts, done = [], 0
    for span in step.spans:
        start, stop = span["start"], span["stop"]
        if done < start:
            parts.append(numbers.columns(done, start))
        parts.append(_prepared_span(span, numbers.columns(start, stop), gaps.columns(start, stop)))
        done = stop
    if done < numbers.width:
        parts.append(numbers.columns(done, numbers.width))
    return replace(rows, numbers=parts[0].beside(parts[1:]))


def _prepared_span(span: Span, values: Matrix, gaps: Matrix) -> Matrix:
    if span["low"] is not None:
        values = (values < span["low"]).where(span["low"], values)
    if span["high"] is not None:
        values = (values > span["high"]).where(span["high"], values)
    if span["transform"] == UNIT:
        present = values if span["fill"] is not None else gaps.where(0.0, values)
        length = _length(present).computed_once()
        return values / (length > 0).where(length, math.nan)
    if not span["transform"]:
        return values
    is_outside: Callable[[Any], Any] | None = TRANSFORMS[span["transform"]].is_outside
    transformed = _FUNCTIONS[span["transform"]](values)
    outside: Matrix | None = is_outside and is_outside(values)
    return outside.where(math.nan, transformed) if outside else transformed


def _log1p(values: Matrix) -> Matrix:
    """Kahan's formula, which makes up for the rounding of 1 + x."""
    rounded = (values + 1) - 1
    return (abs(rounded) > 0).where((values + 1).apply("Log") * (values / rounded), values)


def _asinh(values: Matrix) -> Matrix:
    """MySQL has no such function, and onnxruntime none in float64. The ends avoid cancellation and overflow."""
    size = abs(values)
    middle = (size + (size * size + 1).apply("Sqrt")).apply("Log")
    not_small = (size > 1e8).where(size.apply("Log") + math.log(2), middle)
    return (size < 1e-5).where(values, values.apply("Sign") * not_small)


_FUNCTIONS: dict[str, Callable[[Matrix], Matrix]] = {
    "log": lambda values: values.apply("Log"),
    "log1p": _log1p,
    "sqrt": lambda values: values.apply("Sqrt"),
    "asinh": _asinh,
}


def _filled(step: Fill, rows: _Rows, model: Projection) -> _Rows:
    """Only where the rule is the mean. `Prepare` has filled the columns whose rule is a number."""
    if not (rows.numbers and rows.gaps):
        return rows
    return replace(rows, numbers=rows.numbers.filled(rows.gaps, np.where(takes_mean(model), step.values, np.nan)))


def _similarities(kernel: KernelMap, rows: _Rows, model: Projection) -> Matrix:
    parts = [rows.numbers] if rows.numbers else []
    if model.encode:
        parts += [codes.rows_of(one.dense()) for codes, one in zip(rows.codes, _every_code(model.encode), strict=True)]
    points = (parts[0].beside(parts[1:]) - kernel.shift) / kernel.scale
    if kernel.type == "rbf":
        terms = kernel.rbf_terms
        exponents: Matrix = points.beside([(points * points).row_sums()]).times(terms[:-1]) + terms[-1]
        return exponents.apply("Exp")
    if kernel.type == "poly":
        return (points.times(kernel.anchors.T * kernel.gamma) + kernel.coef0).apply("Pow", kernel.degree)
    return _with_length_1(points).times(kernel.anchors.T)


def _projected(step: Project, rows: _Rows, model: Projection) -> Matrix:
    scale, count = model.step(Scale), rows.numbers.width if rows.numbers else 0
    weights = (step.matrix / scale.scale).T
    terms = [rows.numbers.times(weights[:count])] if rows.numbers else []
    if model.encode and rows.codes:
        by_column = model.encode.by_column(weights[count:].T)
        for codes, one, part in zip(rows.codes, _every_code(model.encode), by_column, strict=True):
            terms.append(codes.rows_of(one.times(part.T)))
    shift = step.matrix @ step.origin + scale.mean[count:] @ weights[count:]
    return _sum(terms).apply("Sub", shift) if shift.any() else _sum(terms)


def _every_code(encode: Encode) -> list[Indicators]:
    """For each column, a row for each of its codes."""
    return [Indicators(np.arange(len(shares) + 1, dtype=np.int32)[None], [shares]) for shares in encode.shares]


def _sum(terms: list[Matrix]) -> Matrix:
    """In halves, as databases limit the depth of an expression."""
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:]) if half else terms[0]


def _length(values: Matrix) -> Matrix:
    return (values * values).row_sums().apply("Sqrt")


def _with_length_1(values: Matrix) -> Matrix:
    """A row of zeros stays as it is."""
    length = _length(values).named()
    return values / (length <= 0).where(1.0, length)
