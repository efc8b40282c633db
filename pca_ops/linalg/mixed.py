"""The summary of a block that may have indicators, made from counts and sparse products."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np

from pca_ops.linalg.categories import Indicators
from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.summary import Form, Summary


def summarize_block(block: Block, form: Form) -> Summary:
    """As `Summary.of`, with the indicators after the numbers."""
    indicators = block.indicators
    if indicators is None:
        return Summary.of(block, form)
    if form == "factor":  # Only a fit whose scatter was not accurate enough comes here.
        return reduce(Summary.merge, (Summary.of(part, form) for part in block.dense_parts()))
    numbers = Summary.of(replace(block, indicators=None), "scatter")
    counts, shares, among = _among_indicators(indicators, block.weights)
    centred = np.subtract(block.values, numbers.origin, order="C")
    if block.weights is not None:
        centred *= block.weights[:, None]
    across = indicators.sums_of(centred) - np.outer(counts, numbers.offset)
    return replace(
        numbers,
        origin=np.concatenate([numbers.origin, shares]),
        offset=np.concatenate([numbers.offset, np.zeros(len(shares))]),
        matrix=np.block([[numbers.matrix, across.T], [across, among]]),
    )


def _among_indicators(indicators: Indicators, weights: Array | None) -> tuple[Array, Array, Array]:
    """Each indicator's weight and mean, and their centred scatter."""
    codes, sizes, starts = indicators.codes, indicators.sizes, indicators.starts
    by_column = [np.bincount(column, weights, size).astype(float) for column, size in zip(codes, sizes, strict=True)]
    counts = np.concatenate(by_column)
    shares = np.concatenate([column / column.sum() for column in by_column])  # so that a lone level has exactly 1
    together = np.diag(counts)
    pair = np.empty(codes.shape[1], np.intp)
    for first, second in combinations(range(len(sizes)), 2):
        np.multiply(codes[first], sizes[second], out=pair)
        pair += codes[second]
        table = np.bincount(pair, weights, sizes[first] * sizes[second]).reshape(sizes[first], sizes[second])
        rows, columns = slice(*starts[first : first + 2]), slice(*starts[second : second + 2])
        together[rows, columns], together[columns, rows] = table, table.T
    together -= np.outer(counts, shares)
    return counts, shares, together
