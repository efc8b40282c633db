"""The option `output`: how scores are named, cut, normalised and rounded."""

from __future__ import annotations

import numpy as np

from pca_ops.errors import DataError, OptionError
from pca_ops.linalg.rows import Array
from pca_ops.spec.job import Output


def score_width(output: Output, n_components: int) -> int:
    """How many scores a row gets."""
    if output.first and output.first > n_components:
        raise OptionError(f"Option 'output' asks for the first {output.first} of only {n_components} components.")
    return output.first or n_components


def score_names(output: Output, n_components: int) -> list[str]:
    """The columns of the scores."""
    return [f"{output.prefix}{index + 1}" for index in range(score_width(output, n_components))]


def finished(values: Array, output: Output) -> Array:
    """Scores or reconstructions, normalised and in their type. A row of zeros has no direction, and stays as it is."""
    if output.normalize:
        lengths = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=float))
        values = values / np.where(lengths > 0, lengths, 1).astype(values.dtype)[:, None]
    if output.dtype in (None, values.dtype.name):
        return values
    with np.errstate(over="ignore"):
        rounded = values.astype(output.dtype)
    if np.isinf(rounded).any():
        raise DataError(
            f"A value of {np.nanmax(np.abs(values)):g} is too large for the output's dtype, {output.dtype}. Choose a "
            "wider one, or set scale=True."
        )
    return rounded
