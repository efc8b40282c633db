"""How a refit relates to the version before it: whether it is the same, and how to make it mean the same."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pca_ops.linalg.rows import Array, Block
from pca_ops.linalg.solvers import thin_svd
from pca_ops.model.features import positions
from pca_ops.model.kernel import KernelMap
from pca_ops.model.projection import Projection
from pca_ops.model.steps import Project, Scale
from pca_ops.model.version import Fit, Version

SAME_MEANING = 0.9  # The cosine below which a component counts as changed.


def align(fit: Fit, previous: Version, method: str) -> Fit:
    """Reorder and flip (`match`) or rotate (`procrustes`) the components, and record how close they then are."""
    model = fit.projection
    axes = _comparable_axes(previous.projection, model)
    if axes is not None and method != "none":
        old, new = axes
        shared = min(len(old), len(new))
        cosines = old[:shared] @ new.T
        mixing = matching(cosines)
        if method == "procrustes":
            left, _, right = thin_svd(cosines @ mixing[:shared].T)
            mixing[:shared] = left @ right @ mixing[:shared]
        covariance = (mixing * model.explained_variance) @ mixing.T
        project = replace(
            model.step(Project),
            components=mixing @ model.components,
            explained_variance=covariance.diagonal().copy(),
            score_covariance=covariance if method == "procrustes" else None,
        )
        model = model.with_step(project)
    return replace(fit, projection=model, alignment={"method": method, **compare(previous, model)})


def compare(previous: Version, new: Projection) -> dict[str, Any]:
    """How each of `new`'s components relates to the one in the same place in the previous version."""
    old = previous.projection
    old_names, new_names = set(old.features), set(new.features)
    comparison: dict[str, Any] = {
        "previous_version": previous.number,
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


def same_fit(stored: Projection, new: Projection) -> bool:
    """Whether both came from the same options and rows, up to the rounding that another row order brings."""
    if _recipe(stored) != _recipe(new) or (new.calibration and not stored.calibration):
        return False
    first, second = stored.training, new.training
    tolerance = 2e-6 if first.float32 else 1e-10
    spread = np.sqrt(first.feature_variance)
    allowed_shift = tolerance * spread + 1e-15 * np.abs(first.feature_mean)
    if (np.abs(first.feature_mean - second.feature_mean) > allowed_shift).any():
        return False
    if not np.allclose(spread, np.sqrt(second.feature_variance), rtol=tolerance, atol=0):
        return False
    mine, theirs = _fingerprint(stored), _fingerprint(new)
    allowed = 1e-2 if first.solver == "randomized" else 100 * tolerance
    return bool(np.linalg.norm(mine - theirs) <= allowed * np.linalg.norm(mine))


def _recipe(model: Projection) -> tuple[object, ...]:
    return model.features, model.options.stored(), model.training.float32, model.training.n_rows, model.components.shape


def _fingerprint(model: Projection) -> Array:
    """The kept part of the features' covariance times a fixed vector: unchanged by signs, order and rotation."""
    project = model.step(Project)
    probe = np.cos(np.arange(project.components.shape[1]))
    return np.asarray(project.components.T @ (project.covariance @ (project.components @ probe)))


def _comparable_axes(old: Projection, new: Projection) -> tuple[Array, Array] | None:
    """Both models' components as unit rows in one space, or None where they share none."""
    if kernel := new.kernel or old.kernel:
        if old.schema.digest != new.schema.digest:
            return None
        # Landmarks differ between fits, so kernel components are compared by their scores on the same rows.
        names, points = (new if new.kernel else old).features, kernel.landmarks.astype(float)
        points = np.column_stack([points, np.zeros(len(points))])  # Position -1 is a level that these rows lack.
        scores = [_scores_of(points[:, positions(names, model.features)], model) for model in (old, new)]
        sides = [(side - side.mean(axis=0)).T for side in scores]
    else:
        shared = sorted(set(old.features) & set(new.features))
        if not shared:
            return None
        sides = [model.components[:, positions(model.features, shared)] for model in (old, new)]
    first, second = (side / np.linalg.norm(side, axis=1, keepdims=True).clip(1e-300) for side in sides)
    return first, second


def _scores_of(landmarks: Array, model: Projection) -> Array:
    """Landmarks are kept as they were after preparing and encoding, so only the later steps apply to them."""
    block = Block.of(landmarks)
    for step in model.steps:
        if isinstance(step, KernelMap | Scale | Project):
            block = step.apply(block)
    return block.values


def matching(cosines: Array) -> Array:
    """The signed permutation that best pairs new components (columns) with old ones (rows). Extra ones go last."""
    shared, count = cosines.shape
    order = np.abs(cosines).argmax(axis=1)
    if len(set(order)) < shared:  # Where every row's best is free, that is already the optimum.
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(np.abs(cosines), maximize=True)[1]
    mixing = np.eye(count)[[*order, *sorted(set(range(count)) - set(order))]]
    mixing[:shared] *= np.where(cosines[np.arange(shared), order] < 0, -1.0, 1.0)[:, None]
    return mixing
