"""The steps that work by column, as scikit-learn's ColumnTransformer over functions of NumPy and pandas."""

from __future__ import annotations

import json
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

from pca_ops.linalg.categories import Indicators, Level
from pca_ops.model.encode import Encode
from pca_ops.model.features import ListColumn
from pca_ops.model.prepare import TRANSFORMS, UNIT, Prepare, Span
from pca_ops.model.projection import Projection

_NULL = -np.inf  # A missing value becomes this, since NaN is no key of a dict.


def assembler(model: Projection) -> ColumnTransformer:
    """From a pandas frame to one matrix of numbers, lists' values and indicators."""
    pieces: list[tuple[Any, str | list[str]]] = []
    example: dict[str, Any] = {}
    for part in model.schema.parts:
        if isinstance(part, ListColumn):
            pieces.append((FunctionTransformer(np.stack), part.column))
            example[part.column] = [np.ones(part.widths[0])]
        else:
            pieces.append((FunctionTransformer(partial(np.asarray, dtype=float)), part.columns))
            example |= {column: [1.0] for column in part.columns}
    for index, column in enumerate(model.schema.categories):
        assert model.encode
        pieces.append((_one_hot(model.encode, index), column))
        example[column] = [None]
    return _side_by_side(pieces).fit(pd.DataFrame(example))


def preparer(step: Prepare, width: int) -> ColumnTransformer:
    """From a matrix of this width to the same with its spans prepared."""
    pieces: list[tuple[Any, slice]] = []
    done = 0
    for span in step.spans:
        pieces += [("passthrough", slice(done, span["start"])), (_prepared(span), slice(span["start"], span["stop"]))]
        done = span["stop"]
    pieces.append(("passthrough", slice(done, width)))
    return _side_by_side([piece for piece in pieces if piece[1].start < piece[1].stop]).fit(np.ones((1, width)))


def _side_by_side(pieces: list[tuple[Any, Any]]) -> ColumnTransformer:
    return ColumnTransformer([(f"part_{index}", *piece) for index, piece in enumerate(pieces)])


def _prepared(span: Span) -> Any:
    steps = []
    if span["fill"] is not None:
        steps.append(SimpleImputer(strategy="constant", fill_value=span["fill"], keep_empty_features=True))
    if span["low"] is not None or span["high"] is not None:
        steps.append(FunctionTransformer(np.clip, kw_args={"a_min": span["low"], "a_max": span["high"]}))
    if span["transform"] == UNIT:
        steps.append(Normalizer())
    elif span["transform"]:
        steps.append(FunctionTransformer(TRANSFORMS[span["transform"]].forward))
    return make_pipeline(*steps)


def _one_hot(encode: Encode, index: int) -> Any:
    """Each value picks a row of a table. Row 0 is that of an unseen level, which OneHotEncoder would make all zeros."""
    shares = encode.shares[index]
    codes = np.array([[len(encode.levels[index]), *range(len(shares))]])
    rows: dict[object, int] = defaultdict(int)
    for level, code in encode.lookups[index].items():
        rows.update(dict.fromkeys(_values_of(level), code + 1))
    functions = [
        methodcaller("astype", object),
        methodcaller("fillna", _NULL),
        methodcaller("map", rows),
        partial(np.asarray, dtype=int),
        partial(np.take, Indicators(codes, [shares]).dense(), axis=0),
    ]
    return make_pipeline(*map(FunctionTransformer, functions))


def _values_of(level: Level) -> list[object]:
    """The text, and the number, boolean or time that has it as its level."""
    if level is None:
        return [_NULL]
    values: list[object] = [level]
    for parse in (json.loads, date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            if isinstance(value := parse(level), int | float | date):
                values.append(value)
    return values
