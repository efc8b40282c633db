"""The drift gate: which model judges a run's rows, and what follows from its verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pca_ops.control import log
from pca_ops.engines.base import SourceRows
from pca_ops.errors import ModelError, listed
from pca_ops.fitting.drift import describe_drift, drift_figures
from pca_ops.fitting.groups.monitor import GroupLimits, GroupOutliers, merge_outliers
from pca_ops.fitting.monitor import Limits, Outliers
from pca_ops.linalg.rows import fold_some
from pca_ops.model.features import FeatureSchema
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.version import Fit, Version
from pca_ops.spec.job import Monitor

ACCEPTING = "If the change is real, accept it with mode='fit' or on_drift='warn'."


@dataclass(frozen=True)
class Verdict:
    """What a judge made of a run's rows."""

    drift: dict[str, Any]  # as in the result
    refused: bool

    @property
    def message(self) -> str:
        return describe_drift(self.drift)


@dataclass(frozen=True)
class Judge:
    """A model's limits, under a job's `monitor`."""

    fit: Fit
    limits: Limits
    monitor: Monitor

    def examine(self, rows: SourceRows) -> Verdict:
        """Judge the rows in a pass of their own, before anything is stored."""
        return self.verdict(rows, fold_some(rows, self.limits.count, merge_outliers), may_refuse=True)

    def verdict(self, rows: SourceRows, outliers: Outliers, may_refuse: bool) -> Verdict:
        """From the counts of a pass over the rows."""
        gaps = rows.tally.gaps(rows.selection.schema)
        drift = drift_figures(self.limits, outliers, gaps, self.monitor.max_fraction)
        drift["judged_by"] = self.fit.number if isinstance(self.fit, Version) else None
        if isinstance(self.limits, GroupLimits) and isinstance(outliers, GroupOutliers):
            drift["groups"] = groups = self.limits.drifted_groups(outliers, self.monitor.max_fraction)
            if groups["drifted"]:
                names = listed(list(groups["worst"]))
                log.warning("Drift in %d of %d groups; most of all in %s.", groups["drifted"], groups["judged"], names)
        if drift["drifted"] and not may_refuse:
            log.warning("%s", describe_drift(drift))
        return Verdict(drift, refused=drift["drifted"] and may_refuse)


def judge_of(fit: Fit, monitor: Monitor, read: FeatureSchema) -> Judge:
    """A judge of rows with the features `read`. Raises where the model cannot be one."""
    model = fit.projection
    name = f"Model version {fit.number}" if isinstance(fit, Version) else "The model"
    if not model.calibration:
        raise ModelError(
            f"{name} was fitted without 'monitor', so it has no limits. Refit it once with mode='fit' and monitor={{}}."
        )
    if absent := read.lacking(model.schema):
        raise ModelError(
            f"{name} cannot judge this run's rows for drift, as their features lack {listed(absent)}. {ACCEPTING}"
        )
    limits = Limits.of(model, model.calibration, monitor.alpha, read)
    if isinstance(model, GroupedProjection):
        limits = GroupLimits(**vars(limits), alpha=monitor.alpha)
    return Judge(fit, limits, monitor)


def can_judge(fit: Fit, read: FeatureSchema) -> bool:
    """Whether the model has limits, and finds all of its features among those `read`."""
    return fit.projection.calibration is not None and not read.lacking(fit.projection.schema)
