"""The summary of a block that may have indicators or sparse features, made from counts and sparse products."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from pca_ops.linalg.categories import Indicators
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.sparse import SparseRows
from pca_ops.linalg.summary import Form, Moments, Summary, add_outer

_DENSE_FROM = 0.1  # From this share of stored values on, a dense product is the faster.
_DENSE_VALUES = 1_000_000
_SAFE_VALUES = (1e-130, 1e130)


def summarize_block(block: Block, form: Form) -> Summary:
    """As `Summary.of`, with the indicators after the numbers."""
    if block.sparse:
        return _summarize_sparse(block, block.sparse, form)
    indicators = block.indicators
    if indicators is None:
        return Summary.of(block, form)
    if form == "factor":  # Only a fit whose scatter was not accurate enough comes here.
        return reduce(Summary.merge, (Summary.of(part, form) for part in block.dense_parts()))
    numbers = Summary.of(replace(block, indicators=None), "scatter")
    counts, shares, among = _among_indicators(indicators, block.weights)
    centred = block.values.copy(order="C").astype(float, copy=False)  # Doing both in one step is far slower.
    centred -= numbers.origin
    if block.weights is not None:
        centred *= block.weights[:, None]
    across = indicators.sums_of(centred) - np.outer(counts, numbers.offset)
    return replace(
        numbers,
        origin=np.concatenate([numbers.origin, shares]),
        offset=np.concatenate([numbers.offset, np.zeros(len(shares))]),
        matrix=np.block([[numbers.matrix, across.T], [across, among]]),
    )


def moments_of(block: Block) -> Moments:
    """As `Moments.of`, also for sparse features."""
    if not block.sparse:
        return Moments.of(block)
    weights, weight = block.row_weights, block.row_weights.sum()
    origin, rows = block.sparse.near_the_mean(weights)
    offset = rows.column_sums(rows.values, weights) / weight
    squares = rows.column_sums(rows.values**2, weights) - weight * offset**2
    return Moments(len(weights), np.full(rows.width, weight), origin + offset, squares.clip(0))


def _summarize_sparse(block: Block, rows: SparseRows, form: Form) -> Summary:
    weights, weight, sizes = block.row_weights, float(block.row_weights.sum()), np.abs(rows.values, dtype=float)
    is_extreme = ((sizes > 0) & (sizes < _SAFE_VALUES[0]) | (sizes > _SAFE_VALUES[1])).any()
    if form == "factor" or is_extreme or len(sizes) > _DENSE_FROM * len(weights) * rows.width:
        # No fewer rows than features at a time, or merging the summaries would cost more than making them.
        step = max(_DENSE_VALUES // rows.width, rows.width)
        parts = (block.part(slice(first, first + step)).dense() for first in range(0, len(weights), step))
        return reduce(Summary.absorb, (Summary.of(part, form) for part in parts))
    origin, rows = rows.near_the_mean(weights)
    offset = rows.column_sums(rows.values, weights) / weight
    weighted = rows.with_values(rows.values * np.repeat(np.sqrt(weights), rows.lengths)).matrix
    scatter = (weighted.T.tocsr() @ weighted).toarray()
    add_outer(scatter, -offset * weight**0.5, offset * weight**0.5)
    return Summary(len(weights), weight, origin, offset, scatter, "scatter")


def _among_indicators(indicators: Indicators, weights: Array | None) -> tuple[Array, Array, Array]:
    """Each indicator's weight and mean, and their centred scatter."""
    codes, sizes, starts = indicators.codes.astype(np.intp), indicators.sizes, indicators.starts
    by_column = [np.bincount(column, weights, size).astype(float) for column, size in zip(codes, sizes, strict=True)]
    counts = np.concatenate(by_column)
    shares = np.concatenate([column / column.sum() for column in by_column])  # so that a lone level has exactly 1
    together = np.diag(counts)
    pair = np.empty(codes.shape[1], np.intp)
    for first, size in enumerate(sizes):
        rows, strided = slice(*starts[first : first + 2]), codes[first] * max(sizes)
        for second in range(first + 1, len(sizes)):
            counted = np.bincount(np.add(strided, codes[second], out=pair), weights, size * max(sizes))
            table, columns = counted.reshape(size, -1)[:, : sizes[second]], slice(*starts[second : second + 2])
            together[rows, columns], together[columns, rows] = table, table.T
    together -= np.outer(counts, shares)
    return counts, shares, together
