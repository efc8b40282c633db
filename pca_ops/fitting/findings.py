"""What the log says of a fit: the things that most likely were not meant."""

from __future__ import annotations

from typing import Any

import numpy as np

from pca_ops.control import log
from pca_ops.errors import listed
from pca_ops.fitting.align import SAME_MEANING
from pca_ops.model.groups import REASONS, GroupedProjection
from pca_ops.model.projection import Projection


def log_findings(model: Projection) -> None:
    """Warn of a width that no longer reaches its fraction, of constant features, and of one that swamps the rest."""
    asked, explained = model.options.n_components, model.explained_variance_ratio.sum()
    if isinstance(model, GroupedProjection):
        _log_left_out(model)
        if model.groups.labels:
            explained = np.average(model.groups.explained, weights=model.groups.total_weight)
    if isinstance(asked, float) and explained < asked - 1e-9:
        log.warning(
            "The refit keeps the previous width, %d, which explains %.1f%% where n_components=%g. To choose the width "
            "anew, change that option.",
            model.n_components,
            100 * explained,
            asked,
        )
    if asked == "auto":
        log.info(
            "n_components='auto' keeps %d of %d components, which explain %.1f%%. A refit keeps that width.",
            model.n_components,
            len(model.features),
            100 * explained,
        )
    variances = model.training.feature_variance / model.feature_scale**2
    if constant := [model.features[index] for index in np.flatnonzero(variances == 0)]:
        log.warning("Constant, and so left with scale 1 and loading 0: %s.", listed(constant))
    share = variances.max() / variances.sum()
    if share > 0.9 and len(variances) > 1 and not model.options.scale:
        log.warning(
            "Column %r holds %.1f%% of the variance, so pc_1 is little else. If it is an id, move it to 'keys'; "
            "if the units differ, set scale=True.",
            model.features[variances.argmax()],
            100 * share,
        )


def _log_left_out(model: GroupedProjection) -> None:
    for reason, labels in model.left_out.items():
        if labels:
            names = listed(model.grouping.first_names(labels))
            log.warning(
                "Groups that get no model because they %s: %s, such as %s.", REASONS[reason], f"{len(labels):,}", names
            )


def log_alignment(alignment: dict[str, Any], n_components: int) -> None:
    """Warn of what a refit changed for those who consume its scores."""
    version, width = alignment["previous_version"], alignment["previous_n_components"]
    if alignment["features_added"] or alignment["features_removed"] or width != n_components:
        log.warning(
            "Since version %d, %d features were added and %d removed, and the width went from %d to %d. "
            "Only what the two share is aligned.",
            version,
            alignment["features_added"],
            alignment["features_removed"],
            width,
            n_components,
        )
    if alignment["changed"]:
        log.warning(
            "No longer what they meant in version %d (similarity under %g): %s. Retrain what consumes them.",
            version,
            SAME_MEANING,
            listed(alignment["changed"]),
        )
    if (groups := alignment.get("groups")) and groups["changed"]:
        log.warning(
            "In %d of %d groups, a component no longer means what it did in version %d; most of all in %s.",
            *(groups["changed"], groups["compared"], version, listed(groups["most_changed"])),
        )
