"""How many components stand above the noise. It is a heuristic, and needs only a summary."""

from __future__ import annotations

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.summary import Summary

_DEPENDENT = 1e-10  # A feature with less of its variance unexplained by the others is a combination of them.


def count_above_noise(summary: Summary) -> int:
    """Gavish and Donoho's threshold, which takes the median singular value for noise. It may give 0.

    That rule needs noise of one size in every feature. So each is first divided by the part of it that the others
    cannot explain, where there are rows enough to tell.
    """
    varying = np.flatnonzero(summary.squares > 0)
    lengths = np.sqrt(summary.squares[varying])
    if summary.form == "factor":
        unit = summary.matrix[:, varying] / lengths
        correlations = unit.T @ unit
    else:
        correlations = summary.matrix[np.ix_(varying, varying)] / np.outer(lengths, lengths)
    independent = _independent(correlations)
    rows = min(summary.rows, summary.weight) if summary.weight >= 2 else summary.rows
    if rows <= 2 * len(independent):
        return _above_threshold(correlations, rows, len(independent))
    correlations = correlations[np.ix_(independent, independent)]
    inflation = np.sqrt(np.linalg.inv(correlations).diagonal())
    return _above_threshold(correlations * np.outer(inflation, inflation), rows, len(independent))


def _independent(correlations: Array) -> Array:
    """As many features as can be had without one being a combination of the rest, such as a column's last level."""
    from scipy.linalg.lapack import dpstrf

    _, pivots, rank, _ = dpstrf(correlations, tol=_DEPENDENT)
    return np.asarray(np.sort(pivots[:rank] - 1))


def _above_threshold(scatter: Array, rows: float, rank: int) -> int:
    values = np.sqrt(np.linalg.eigvalsh(scatter)[::-1][:rank].clip(0))
    aspect = min(rows, len(scatter)) / max(rows, len(scatter))
    multiple = 0.56 * aspect**3 - 0.95 * aspect**2 + 1.82 * aspect + 1.43
    return int((values > multiple * np.median(values)).sum())
