"""What a report shows of a model for each group."""

from __future__ import annotations

import numpy as np

from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection
from pca_ops.report.content import MAX_NAMES, SPREAD_BARS, GroupFigures
from pca_ops.report.wording import storable
from pca_ops.result import Result


def group_figures(model: Projection, result: Result | None = None) -> GroupFigures | None:
    """Those of a stored model, with what a run found if there was one."""
    if not isinstance(model, GroupedProjection):
        return None
    explained = model.groups.explained
    without_model = {reason: len(labels) for reason, labels in model.left_out.items()}
    figures: dict[str, object] = {"with_model": len(explained)}
    if len(explained):
        figures["median"] = float(np.median(explained))
        figures["spread"] = (np.histogram(explained, SPREAD_BARS, (0, 1))[0] / len(explained)).round(6).tolist()
        figures["worst"] = [(storable(name), share) for name, share in model.least_explained(MAX_NAMES).items()]
    if result and result.groups and "new" in result.groups:
        without_model["new"] = result.groups["new"]["count"]
    if result and result.drift and (drift := result.drift.get("groups")):
        figures |= {"drift_judged": drift["judged"], "drifted": drift["drifted"]}
        figures["most_drifted"] = [(storable(name), share) for name, share in drift["worst"].items()]
    figures["without_model"] = [(reason.replace("_", " "), count) for reason, count in without_model.items() if count]
    return GroupFigures.model_validate(figures)
