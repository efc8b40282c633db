"""The first step: filling with a number, clipping and transforming, by column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, TypedDict

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array, Block, gaps_in


class Span(TypedDict):
    """Neighbouring features that are prepared alike: some columns of numbers, or one list column."""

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
        values, has_gaps = block.values.copy(order="K"), block.has_gaps
        if has_gaps:
            rows, features = gaps_in(values)
            values[rows, features] = fills = self._fills(values.shape[1])[features]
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

    def _fills(self, width: int) -> Array:
        fills = np.full(width, np.nan)
        for span in self.spans:
            if span["fill"] is not None:
                fills[span["start"] : span["stop"]] = span["fill"]
        return fills


def _transform(part: Array, span: Span, positions: Array) -> None:
    transform = TRANSFORMS[str(span["transform"])]
    if transform.is_outside and (outside := transform.is_outside(part)).any():
        row, feature = np.argwhere(outside)[0]
        column = span["columns"][min(feature, len(span["columns"]) - 1)]
        raise DataError(
            f"Column {column!r} holds {part[row, feature]:g} in row {positions[row] + 1:,}, and its transform "
            f"{span['transform']!r} takes only values {transform.domain}. Give it a 'clip', or use 'asinh'."
        )
    transform.forward(part, out=part)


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
