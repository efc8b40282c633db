"""The first step: filling with a number, clipping and transforming, by column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, TypedDict

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array, Block, gaps_in
from pca_ops.linalg.sparse import SparseRows


class Span(TypedDict):
    """Neighbouring features that are prepared alike: some columns of numbers, one list column or a sparse one."""

    columns: list[str]
    start: int
    stop: int
    fill: float | None
    low: float | None
    high: float | None
    transform: str | None


@dataclass(frozen=True)
class Transform:
    """A function of each value, and its inverse."""

    forward: np.ufunc
    inverse: Callable[[Array], Array]
    domain: str = ""
    is_outside: Callable[[Array], Array] | None = None


TRANSFORMS = {
    "log": Transform(np.log, np.exp, "above 0", lambda values: values <= 0),
    "log1p": Transform(np.log1p, np.expm1, "above -1", lambda values: values <= -1),
    "sqrt": Transform(np.sqrt, lambda roots: np.square(roots.clip(0)), "of 0 or more", lambda values: values < 0),
    "asinh": Transform(np.arcsinh, np.sinh),
}
UNIT = "unit"  # scales a whole list, and so is no function of each value


@dataclass(frozen=True)
class Prepare:
    """Gaps that it has no number for stay, to be filled with the mean of the transformed values."""

    kind: ClassVar[str] = "prepare"
    spans: list[Span]

    def apply(self, block: Block) -> Block:
        if block.sparse:
            return replace(block, sparse=self._apply_to_stored(block.sparse, block.positions))
        values, has_gaps = block.values.copy(order="K"), block.has_gaps
        if has_gaps:
            rows, features = gaps_in(values)
            values[rows, features] = fills = self.fills(values.shape[1])[features]
            has_gaps = bool(np.isnan(fills).any())
        for span in self.spans:
            part = values[:, span["start"] : span["stop"]]
            if span["low"] is not None or span["high"] is not None:
                np.clip(part, span["low"], span["high"], out=part)
            if span["transform"] == UNIT:
                _to_unit_length(part, span, block.positions)
            elif span["transform"]:
                _transform(part, span, block.positions)
        return replace(block, values=values, has_gaps=has_gaps)

    def invert(self, values: Array) -> Array:
        """May overwrite its input. What was clipped, and a list's length, are gone for good."""
        for span in self.spans:
            if span["transform"] in TRANSFORMS:
                part = values[:, span["start"] : span["stop"]]
                part[:] = TRANSFORMS[span["transform"]].inverse(part)
        return values

    def _apply_to_stored(self, rows: SparseRows, positions: Array) -> SparseRows:
        """Each rule keeps 0 as 0, and the gaps were filled as they were read. A row of zeros keeps its length of 0."""
        values = rows.values.copy()
        for span in self.spans:
            places: slice | Array = slice(None)
            if span["stop"] - span["start"] < rows.width:
                places = np.flatnonzero((rows.columns >= span["start"]) & (rows.columns < span["stop"]))
            part = values[places]
            if span["low"] is not None or span["high"] is not None:
                np.clip(part, span["low"], span["high"], out=part)
            if span["transform"] == UNIT:
                squares = np.zeros(len(values))
                squares[places] = np.square(part, dtype=float)
                lengths = np.sqrt(rows.row_sums(squares))
                part /= np.repeat(np.where(lengths > 0, lengths, 1), rows.lengths)[places]
            elif span["transform"]:
                if (outside := _outside(part, span)) is not None:
                    place = np.arange(len(values))[places][outside.argmax()]
                    row, feature = rows.row_numbers()[place], rows.columns[place] - span["start"]
                    raise _out_of_domain(span, feature, values[place], positions[row])
                TRANSFORMS[span["transform"]].forward(part, out=part)
            values[places] = part
        return rows.with_values(values)

    def fills(self, width: int) -> Array:
        """The number that fills each feature's gaps, or NaN."""
        fills = np.full(width, np.nan)
        for span in self.spans:
            if span["fill"] is not None:
                fills[span["start"] : span["stop"]] = span["fill"]
        return fills


def _transform(part: Array, span: Span, positions: Array) -> None:
    if (outside := _outside(part, span)) is not None:
        row, feature = np.argwhere(outside)[0]
        raise _out_of_domain(span, int(feature), part[row, feature], positions[row])
    TRANSFORMS[str(span["transform"])].forward(part, out=part)


def _outside(values: Array, span: Span) -> Array | None:
    """Which values the span's transform does not take; None if it takes all."""
    is_outside = TRANSFORMS[str(span["transform"])].is_outside
    if is_outside and (outside := is_outside(values)).any():
        return outside
    return None


def _out_of_domain(span: Span, feature: int, value: float, position: int) -> DataError:
    column, name = span["columns"][min(feature, len(span["columns"]) - 1)], str(span["transform"])
    return DataError(
        f"Column {column!r} holds {value:g} in row {position + 1:,}, and its transform {name!r} takes only values "
        f"{TRANSFORMS[name].domain}. Give it a 'clip', or use 'asinh'."
    )


def _to_unit_length(part: Array, span: Span, positions: Array) -> None:
    lengths = np.sqrt(np.einsum("ij,ij->i", part, part, dtype=float))
    for row in np.flatnonzero(np.isnan(lengths)):  # A list with gaps is measured without them.
        lengths[row] = np.nan if np.isnan(part[row]).all() else np.sqrt(np.nansum(np.square(part[row], dtype=float)))
    if (lengths == 0).any():
        raise DataError(
            f"Column {span['columns'][0]!r} is all zeros in row {positions[(lengths == 0).argmax()] + 1:,}, and its "
            "transform 'unit' cannot scale that to length 1. Make such a list NULL, and set 'missing'."
        )
    part /= lengths[:, None].astype(part.dtype)
