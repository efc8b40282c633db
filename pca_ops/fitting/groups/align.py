"""Making a column mean the same across groups, and across a group's refits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pca_ops.fitting.align import SAME_MEANING, align, matching, same_fit
from pca_ops.linalg.rows import Array
from pca_ops.model.features import positions
from pca_ops.model.groups import GroupedProjection, GroupModels
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit, Version

_ORTHOGONAL = 1e-8  # A smaller cosine could owe its sign to rounding.


def facing_pooled(model: GroupedProjection) -> GroupedProjection:
    """Give each group's components the signs that agree with the pooled model's. Changes them in place."""
    components = model.groups.components
    cosines = np.einsum("gkd,kd->gk", components, model.components)
    # At a right angle, the largest loading is made positive, as in a model without groups.
    undecided = np.abs(cosines) < _ORTHOGONAL
    axes = components[undecided]
    sizes = np.abs(axes)
    leading = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - _ORTHOGONAL)).argmax(axis=1)
    cosines[undecided] = axes[np.arange(len(axes)), leading]
    components *= np.where(cosines < 0, -1.0, 1.0)[:, :, None]
    return model


def align_with_groups(fit: Fit, previous: Version, method: str) -> Fit:
    """As `align`. Each group then follows its own predecessor, or without one takes the pooled model's signs."""
    fit = align(fit, previous, method)
    model, old = fit.projection, previous.projection
    if not isinstance(model, GroupedProjection):
        return fit
    model = facing_pooled(replace(model, groups=replace(model.groups, components=model.groups.components.copy())))
    figures: dict[str, Any] = {"compared": 0, "changed": 0, "most_changed": []}
    shared = sorted(set(old.features) & set(model.features))
    if isinstance(old, GroupedProjection) and old.grouping.columns == model.grouping.columns and shared:
        model, figures = _follow(model, old, shared, method)
    return replace(fit, projection=model, alignment={**(fit.alignment or {}), "groups": figures})


def _follow(
    model: GroupedProjection, old: GroupedProjection, features: list[str], method: str
) -> tuple[GroupedProjection, dict[str, Any]]:
    groups, old_slots = model.groups, old.slots.of_labels(model.groups.labels)
    slots = np.flatnonzero(old_slots < len(old.slots))
    shared = min(old.n_components, model.n_components)
    before = _unit_rows(old.groups.components[old_slots[slots], :shared][:, :, positions(old.features, features)])
    columns = positions(model.features, features)
    if method != "none" and len(slots):
        cosines = before @ _unit_rows(groups.components[slots][:, :, columns]).swapaxes(1, 2)
        mixing = np.array([matching(own) for own in cosines])
        if method == "procrustes":
            left, _, right = np.linalg.svd(cosines @ mixing[:, :shared].swapaxes(1, 2))
            mixing[:, :shared] = left @ right @ mixing[:, :shared]
        groups = _mixed(groups, slots, mixing, keeps_covariance=method == "procrustes")
    after = _unit_rows(groups.components[slots, :shared][:, :, columns])
    similarity = np.einsum("gkd,gkd->gk", before, after).min(axis=1)
    changed = slots[np.argsort(similarity, kind="stable")[: np.count_nonzero(similarity < SAME_MEANING)]]
    names = model.grouping.first_names(groups.labels[slot] for slot in changed)
    return replace(model, groups=groups), {"compared": len(slots), "changed": len(changed), "most_changed": names}


def _mixed(groups: GroupModels, slots: Array, mixing: Array, keeps_covariance: bool) -> GroupModels:
    """Changes the components in place."""
    covariance = groups.covariance
    covariance[slots] = mixing @ covariance[slots] @ mixing.swapaxes(1, 2)
    groups.components[slots] = mixing @ groups.components[slots]
    variances = covariance.diagonal(axis1=1, axis2=2).copy()
    return replace(groups, explained_variance=variances, score_covariance=covariance if keeps_covariance else None)


def _unit_rows(axes: Array) -> Array:
    return np.asarray(axes / np.linalg.norm(axes, axis=2, keepdims=True).clip(1e-300))


def same_fit_with_groups(stored: Projection, new: Projection) -> bool:
    """As `same_fit`. Rows that only moved between groups leave the pooled model as it was."""
    if not same_fit(stored, new):
        return False
    if not isinstance(stored, GroupedProjection) or not isinstance(new, GroupedProjection):
        return True
    first, second = stored.groups, new.groups
    if (first.labels, stored.left_out) != (second.labels, new.left_out) or (first.n_rows != second.n_rows).any():
        return False
    tolerance = 2e-6 if stored.training.float32 else 1e-10
    spread = np.sqrt(first.feature_variance)
    if (np.abs(first.feature_mean - second.feature_mean) > tolerance * spread + 1e-15 * abs(first.feature_mean)).any():
        return False
    if not np.allclose(spread, np.sqrt(second.feature_variance), rtol=tolerance, atol=0):
        return False
    mine, theirs = _fingerprints(first), _fingerprints(second)
    return bool((np.linalg.norm(mine - theirs, axis=1) <= 100 * tolerance * np.linalg.norm(mine, axis=1)).all())


def _fingerprints(groups: GroupModels) -> Array:
    """The kept part of each group's covariance times a fixed vector: unchanged by signs, order and rotation."""
    probe = np.cos(np.arange(groups.components.shape[2]))
    return np.asarray(((groups.components @ probe)[:, None] @ groups.covariance @ groups.components)[:, 0])
