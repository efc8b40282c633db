"""Drift: too many outliers, more gaps than the fit saw, or many levels that it never saw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_ops.errors import listed
from pca_ops.fitting.monitor import Limits, Outliers
from pca_ops.linalg.rows import Array
from pca_ops.model.features import FeatureSchema
from pca_ops.model.projection import Projection

_MOST_NAMED = 5
_UNKNOWN_SHARE = 0.5  # stands for the gaps of a fit that allowed them, and did not count them


@dataclass(frozen=True)
class Gaps:
    """The NULLs and NaNs in some rows' features, whether they were then filled or their rows dropped."""

    schema: FeatureSchema
    rows: int
    dropped: int
    by_column: Array

    @property
    def shares(self) -> Array:
        """Of each source column's values."""
        return np.asarray(self.by_column / (self.schema.widths * self.rows))

    def shares_of(self, columns: list[str]) -> Array:
        """Those of some of the columns."""
        share = dict(zip(self.schema.columns, self.shares, strict=True))
        return np.array([share[column] for column in columns])


def with_gap_shares(model: Projection, counts: list[Gaps]) -> Projection:
    """The model, with the share of gaps in the rows that it was fitted on, as far as they were counted."""
    if not counts:
        return model
    rows = sum(gaps.rows for gaps in counts)
    shares = sum(gaps.shares_of(model.schema.columns) * (gaps.rows / rows) for gaps in counts)
    dropped_share = sum(gaps.dropped for gaps in counts) / rows
    return replace(model, training=replace(model.training, gap_shares=np.asarray(shares), dropped_share=dropped_share))


def drift_figures(limits: Limits, outliers: Outliers, gaps: Gaps, max_fraction: float) -> dict[str, Any]:
    """What a result says of drift."""
    model, flagged = limits.model, int(outliers.by_feature.sum())
    by_feature = largest(limits.names, outliers.by_feature, _MOST_NAMED)
    gappy = _gaps_beyond_training(model, gaps, max_fraction)
    unseen_shares = outliers.unseen / outliers.rows
    unseen = largest(model.level_columns, np.where(unseen_shares > max_fraction, unseen_shares, 0), _MOST_NAMED)
    return {
        "fraction": flagged / outliers.rows,
        "drifted": flagged / outliers.rows > max_fraction or bool(gappy or unseen),
        "outliers": flagged,
        "top_features": list(by_feature),
        "outliers_by_feature": by_feature,
        "gaps": gappy,
        "unseen_levels": unseen,
        "explained": 1 - outliers.residual_squares / outliers.squares if outliers.squares else 1.0,
        "max_fraction": max_fraction,
        "t2_fraction": outliers.over_t2 / outliers.rows,
        "spe_fraction": outliers.over_spe / outliers.rows,
        "t2_limit": limits.t2,
        "spe_limit": limits.spe,
    }


def describe_drift(drift: dict[str, Any]) -> str:
    """Why a run has drifted, in a sentence or two."""
    sentences = []
    if drift["fraction"] > drift["max_fraction"]:
        sentences.append(
            f"{drift['fraction']:.1%} of the rows are outliers, above max_fraction={drift['max_fraction']:g}; most of "
            f"all in {listed(drift['top_features'])}."
        )
    if drift["gaps"]:
        sentences.append(f"Far more values are missing than at the fit; most of all in {_shares(drift['gaps'])}.")
    if drift["unseen_levels"]:
        sentences.append(f"Many rows have levels that the fit never saw, in {_shares(drift['unseen_levels'])}.")
    return f"Drift: {' '.join(sentences)}"


def _shares(by_column: dict[str, float]) -> str:
    return ", ".join(f"{column!r} ({share:.1%})" for column, share in by_column.items())


def _gaps_beyond_training(model: Projection, gaps: Gaps, max_fraction: float) -> dict[str, float]:
    """The columns to blame, with their shares of gaps, if those or the dropped rows rose by over `max_fraction`."""
    training = model.training
    unknown = 0.0 if model.options.missing == "error" else _UNKNOWN_SHARE
    shares = gaps.shares_of(model.schema.columns)
    rises = shares - (unknown if training.gap_shares is None else training.gap_shares)
    dropped_then = unknown if training.dropped_share is None else training.dropped_share
    if gaps.dropped / gaps.rows - dropped_then > max_fraction:
        return largest(gaps.schema.columns, gaps.shares, _MOST_NAMED)
    return largest(model.schema.columns, np.where(rises > max_fraction, shares, 0), _MOST_NAMED)


def largest(names: Sequence[str], amounts: Array, count: int) -> dict[str, Any]:
    """The largest amounts that are not 0, by name."""
    leading = np.argsort(-amounts, kind="stable")[:count]
    return {names[index]: amounts[index].item() for index in leading if amounts[index]}
