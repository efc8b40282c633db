"""A model as one SELECT over a table of its features."""

from __future__ import annotations

from collections import Counter
from datetime import datetime, time

import numpy as np

from pca_ops.connectors.sql.text import name_parts
from pca_ops.data.scores import score_names
from pca_ops.errors import ModelError, OptionError, listed
from pca_ops.export.levels import LevelCodes
from pca_ops.export.matrix import Matrix
from pca_ops.export.scores import check_exportable, scores, source_columns, takes_mean
from pca_ops.export.sql_dialects import INVALID, SqlDialect, dialect_named
from pca_ops.export.sql_query import SOURCE, Expressions, Query, case
from pca_ops.linalg.rows import Array
from pca_ops.model.features import ListColumn
from pca_ops.model.prepare import TRANSFORMS, Prepare
from pca_ops.model.projection import Projection
from pca_ops.spec.job import Output, SqlExport

_MOST_WEIGHTS = 250_000
_FLOAT_TYPES = "('real', 'doub', 'floa', 'nume', 'deci', 'bign')"  # how their names start


def to_sql(model: Projection, export: SqlExport) -> str:
    """It gives the keys, then the scores."""
    dialect, names = dialect_named(export.dialect), score_names(export.output, model.n_components)
    _check(model, export.output, [*export.keys, *names])
    dialect.check_distinct([*export.keys, *source_columns(model).values()])
    dialect.check_distinct([*export.keys, *names])
    table = name_parts(export.table)
    if not 0 < len(table) <= 3 or not all(table):
        raise OptionError(f'Cannot read the table name {export.table!r}. Write name, schema.name or schema."a.name".')
    has_room = len(export.keys) + len(model.schema.categories) + model.schema.width <= dialect.most_columns
    query = Query(dialect, ".".join(map(dialect.name, table)), dialect.most_columns if has_room else len(names))
    keys = [query.read(f"{SOURCE}.{dialect.name(key)}") for key in export.keys]
    columns = {name: f"{SOURCE}.{dialect.name(source)}" for name, source in source_columns(model).items()}

    codes: list[Matrix] = []
    for index, name in enumerate(model.schema.categories):
        assert model.encode
        code = _code(dialect, columns[name], name, LevelCodes.of(model.encode, index))
        codes.append(Expressions(query, [query.read(code)]))
    result = scores(model, _numbers(query, model, columns), codes, export.output)
    assert isinstance(result, Expressions)
    return query.select(dict(zip([*export.keys, *names], [*keys, *result.texts], strict=True)))


def _check(model: Projection, output: Output, selected: list[str]) -> None:
    check_exportable(model, "SQL")
    if model.kernel:
        raise ModelError("A model with a 'kernel' cannot be exported to SQL. Export it to ONNX.")
    if (weights := len(model.features) * (output.first or model.n_components)) > _MOST_WEIGHTS:
        raise ModelError(
            f"This model's features times its components come to {weights:,}, and the limit in SQL is "
            f"{_MOST_WEIGHTS:,}. Take fewer with 'first' in 'output', or export it to ONNX."
        )
    if output.dtype not in (None, "float64"):
        raise OptionError("Option 'output': the scores are float64 in SQL, so it takes no other 'dtype'.")
    if twice := [name for name, count in Counter(selected).items() if count > 1]:
        raise OptionError(f"Option 'keys' names {listed(twice)}, and so are scores called. Give 'output' a 'prefix'.")


def _numbers(query: Query, model: Projection, columns: dict[str, str]) -> Matrix | None:
    dialect = query.dialect
    flags = set() if dialect.casts_booleans else _possible_booleans(model)
    texts = []
    for part in model.schema.parts:
        if isinstance(part, ListColumn):
            texts += _elements(query, columns[part.column], part.widths[0])
            continue
        for name in part.columns:
            value = columns[name]
            if name in flags:
                text = dialect.as_text.format(value)
                value = case(text, {"'true'": "'1'", "'false'": "'0'"}, text)
            texts.append(query.read(_float(dialect, value)))
    if not texts:
        return None
    return Expressions(query, texts).computed_once() if model.schema.lists else Expressions(query, texts)


def _possible_booleans(model: Projection) -> set[str]:
    """The columns that vary as 0 and 1 do. A model knows no types, so they are read in a slower way that takes any."""
    schema, training = model.schema, model.training
    mean, variance = training.feature_mean[: schema.width], training.feature_variance[: schema.width]
    false, true, fill = _prepared_booleans(model)
    if training.gap_shares is None:
        had_gaps = ~np.isnan(fill) | takes_mean(model)
    else:
        had_gaps = np.repeat(training.gap_shares > 0, schema.widths)

    expected, rounding = (mean - false) * (true - mean), 1e-12
    has_two_values = (0.4 * expected <= variance + rounding) & (variance <= 2 * expected + rounding)
    lies_between = (np.fmin(false, fill) - rounding <= mean) & (mean <= np.fmax(true, fill) + rounding)
    is_possible = np.where(had_gaps, lies_between, has_two_values)
    return {name for name, possible in zip(schema.names, is_possible, strict=True) if possible}


def _prepared_booleans(model: Projection) -> Array:
    """What `prepare` makes of false, of true and of a gap in each feature, or NaN."""
    values = np.repeat([[0.0], [1.0], [np.nan]], model.schema.width, axis=1)
    for span in (span for step in model.steps if isinstance(step, Prepare) for span in step.spans):
        part = values[:, span["start"] : span["stop"]]
        if span["fill"] is not None:
            part[2] = span["fill"]
        if span["low"] is not None or span["high"] is not None:
            np.clip(part, span["low"], span["high"], out=part)
        if transform := TRANSFORMS.get(span["transform"] or ""):
            if transform.is_outside:
                part[transform.is_outside(part)] = np.nan
            transform.forward(part, out=part)
    return values


def _elements(query: Query, column: str, length: int) -> list[str]:
    dialect = query.dialect
    values = query.read(dialect.as_list.format(column), is_costly=True)
    first, *rest = (_float(dialect, dialect.element.format(values, index, index + 1)) for index in range(length))
    wrong_length = f"{dialect.list_length.format(values)} <> {length}"
    return [f"CASE WHEN {wrong_length} THEN {dialect.number(float(INVALID))} ELSE {first} END", *rest]


def _float(dialect: SqlDialect, value: str) -> str:
    return dialect.without_nan.format(dialect.as_float.format(value))


def _code(dialect: SqlDialect, column: str, name: str, codes: LevelCodes) -> str:
    """Values are compared as text, but floats and decimals by value: each database writes those in its own way."""
    text = dialect.as_text.format(column)
    levels = {dialect.text(level): code for level, code in codes.with_spellings(_spellings(name, codes)).items()}
    branches = [f"WHEN {column} IS NULL THEN {codes.null}"]
    if codes.numbers:
        # Through its text, the 0.1 of a float32 is that of a float64. SQLite has no float32, and rounds in text.
        number = _float(dialect, column if dialect.syntax == "sqlite" else text)
        by_value = {dialect.number(value): code for value, code in codes.numbers.items() if code != codes.unseen}
        is_float = f"LOWER(SUBSTR({dialect.type_name.format(column)}, 1, 4)) IN {_FLOAT_TYPES}"
        code = f"CASE WHEN {number} IS NULL THEN {codes.null} ELSE {case(number, by_value, codes.unseen)} END"
        branches.append(f"WHEN {is_float} THEN {code}")
    return f"CASE {' '.join(branches)} ELSE {case(dialect.exact.format(text), levels, codes.unseen)} END"


def _spellings(name: str, codes: LevelCodes) -> dict[str, int]:
    """How databases write the levels that are times."""
    times: dict[datetime | time, int] = dict([*codes.times.items(), *codes.times_of_day.items()])
    if any(value.tzinfo or value.microsecond for value in times):
        raise ModelError(
            f"The levels of {name!r} are times with a zone or with fractions of a second, which each database writes "
            "in its own way, so they cannot be exported to SQL. Fit on a date, or on text such as '2026-01-31 05:00'."
        )
    return {f"{value}{zeros}": code for value, code in times.items() for zeros in ("", ".000", ".000000")}
