"""Kernel PCA: the same fit, on each row's similarities to the landmarks."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from pca_ops.errors import DataError
from pca_ops.linalg.rows import Array, Block, Rows, count_by_reading, fold_some
from pca_ops.linalg.solvers import Spectrum, top_eigen
from pca_ops.linalg.summary import Summary
from pca_ops.model.kernel import KernelMap


def kernel_memory(landmarks: int, width: int) -> int:
    """The bytes that a fit needs."""
    return 8 * landmarks * (8 * landmarks + 3 * width)


def fit_kernel(rows: Rows, mapping: KernelMap, wanted: int | float) -> tuple[Array, Spectrum, float]:
    """The mean similarities, the spectrum with its axes over the landmarks, and the sum of all squares."""
    basis = mapping.basis()
    if wanted > basis.shape[1]:
        raise DataError(
            f"Option 'n_components' asks for {wanted}, but there are only {basis.shape[1]} independent directions "
            "among the kernel's landmarks."
        )
    footprint = kernel_memory(*mapping.landmarks.shape) // 6
    summary = fold_some(rows, partial(_summarize, mapping), Summary.merge, footprint)
    # The map is linear in the similarities, so it is applied once to their scatter, not to every row.
    scatter = basis.T @ summary.matrix @ basis
    if count_by_reading(rows) <= len(mapping.landmarks):
        # That squares the kernel's condition number. So few rows are as quick to map one by one.
        scatter = fold_some(rows, partial(_summarize_mapped, mapping, summary.mean, basis), Summary.merge).matrix
    total_squares = float(scatter.trace())
    squares, axes, next_squares = top_eigen(scatter, wanted)
    spectrum = Spectrum(squares, axes @ basis.T, np.zeros(len(squares)), "covariance", next_squares)
    return summary.mean, spectrum, total_squares


def _summarize(mapping: KernelMap, block: Block) -> Summary:
    size = min(32_000_000, 8 * 4 * len(mapping.landmarks) ** 2 + 2_000_000)  # Rows enough to outweigh a merge.
    parts = (mapping.apply(block.part(rows)) for rows in mapping.slices(len(block.values), size))
    return reduce(Summary.merge, (Summary.of(part, "scatter") for part in parts))


def _summarize_mapped(mapping: KernelMap, mean: Array, basis: Array, block: Block) -> Summary:
    return Summary.of(replace(block, values=(mapping.similarities(block.values) - mean) @ basis), "scatter")
