"""Make a refit's components mean what the previous version's did."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pca_ops.linalg.rows import Array
from pca_ops.linalg.solvers import thin_svd
from pca_ops.model.projection import Projection

SAME_MEANING = 0.9  # The cosine below which a component counts as changed.


def align(model: Projection, previous: Projection, method: str) -> Projection:
    """Reorder and flip (`match`) or rotate (`procrustes`) the components, and record how close they then are."""
    axes = _comparable_axes(previous, model)
    if axes is not None and method != "none":
        old, new = axes
        shared = min(len(old), len(new))
        cosines = old[:shared] @ new.T
        mixing = _matching(cosines)
        if method == "procrustes":
            left, _, right = thin_svd(cosines @ mixing[:shared].T)
            mixing[:shared] = left @ right @ mixing[:shared]
        covariance = (mixing * model.explained_variance) @ mixing.T
        model = replace(
            model,
            components=mixing @ model.components,
            explained_variance=covariance.diagonal().copy(),
            score_covariance=covariance if method == "procrustes" else None,
        )
    return replace(model, alignment={"method": method, **compare(previous, model)})


def compare(old: Projection, new: Projection) -> dict[str, Any]:
    """How each of `new`'s components relates to the one in the same place in `old`."""
    old_names, new_names = set(old.features), set(new.features)
    comparison: dict[str, Any] = {
        "previous_version": old.version,
        "previous_n_components": old.n_components,
        "features_shared": len(old_names & new_names),
        "features_added": len(new_names - old_names),
        "features_removed": len(old_names - new_names),
        "similarity": [],
        "subspace_angle": None,
        "changed": [],
    }
    if (axes := _comparable_axes(old, new)) is not None:
        shared = min(old.n_components, new.n_components)
        similarity = np.einsum("ij,ij->i", axes[0][:shared], axes[1][:shared]).clip(-1, 1)
        first, second = (np.linalg.qr(side.T)[0] for side in axes)
        smallest_cosine = thin_svd(first.T @ second)[1].min()
        comparison["similarity"] = similarity.tolist()
        comparison["subspace_angle"] = float(np.degrees(np.arccos(min(smallest_cosine, 1))))
        comparison["changed"] = [f"pc_{index + 1}" for index in np.flatnonzero(similarity < SAME_MEANING)]
    return comparison


def _comparable_axes(old: Projection, new: Projection) -> tuple[Array, Array] | None:
    """Both models' components as unit rows in one space, or None where they share none."""
    if kernel_model := next((model for model in (new, old) if model.kernel), None):
        if set(old.features) != set(new.features) or kernel_model.kernel is None:
            return None
        # Landmarks differ between fits, so kernel components are compared by their scores on the same rows.
        points, names = kernel_model.kernel.landmarks.astype(float), kernel_model.features
        scores = [model.scores(points[:, _positions(names, model.features)]) for model in (old, new)]
        sides = [(side - side.mean(axis=0)).T for side in scores]
    else:
        shared = sorted(set(old.features) & set(new.features))
        if not shared:
            return None
        sides = [model.components[:, _positions(model.features, shared)] for model in (old, new)]
    first, second = (side / np.linalg.norm(side, axis=1, keepdims=True).clip(1e-300) for side in sides)
    return first, second


def _positions(names: list[str], wanted: list[str]) -> list[int]:
    position = {name: index for index, name in enumerate(names)}
    return [position[name] for name in wanted]


def _matching(cosines: Array) -> Array:
    """The signed permutation that best pairs new components (columns) with old ones (rows). Extra ones go last."""
    shared, count = cosines.shape
    order = np.abs(cosines).argmax(axis=1)
    if len(set(order)) < shared:  # Where every row's best is free, that is already the optimum.
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(np.abs(cosines), maximize=True)[1]
    mixing = np.eye(count)[[*order, *sorted(set(range(count)) - set(order))]]
    mixing[:shared] *= np.where(cosines[np.arange(shared), order] < 0, -1.0, 1.0)[:, None]
    return mixing
