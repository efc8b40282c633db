"""A fit option that a job gives is never ignored: it agrees with the stored model, or the run stops."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pca_ops.control import log
from pca_ops.data.selection import Columns
from pca_ops.errors import ModelError, listed
from pca_ops.model.version import Version
from pca_ops.spec.job import Job

_WAY_OUT = "To refit with it, run once with mode='fit_transform'; to use the stored model, remove the option."
_CHECKED_APART = ("features", "exclude", "missing")


def check_options(job: Job, version: Version, others: Iterable[Version]) -> None:
    """Raise if the job's fit options are not the version's. `others` are read only then, to find one that fits."""
    if not (problem := _disagreement(job, version)):
        return
    for other in others:
        if not _disagreement(job, other):
            raise ModelError(
                f"{problem} Version {other.number}, which takes effect on {other.as_of:%Y-%m-%d}, fits these options. "
                f"To use it, set model_version={other.number}; to use version {version.number}, remove the option."
            )
    raise ModelError(f"{problem} {_WAY_OUT}")


def check_features(job: Job, version: Version, columns: Columns) -> None:
    """Raise if the job names other features. The fit's own patterns always agree, even if they now match more."""
    options, stored = version.projection.options, version.projection.schema.columns
    reserved = {*job.keys, *job.partition} - set(stored)
    given: dict[str, Any] = {
        name: getattr(job, name) for name in ("features", "exclude") if name in job.model_fields_set
    }
    if all(value == getattr(options, name) for name, value in given.items()):
        known = {*stored, *reserved, options.weight, *columns.among(options.exclude)}
        if new := [name for name in columns.among(options.features or []) if name not in known]:
            log.warning(
                "Left out: %s, which 'features' matches, but model version %d was fitted without. Refit to use them.",
                listed(new),
                version.number,
            )
        return
    asked = options.model_copy(update={"features": stored, "exclude": [], **given})
    names = set(columns.match(asked, reserved))
    if names != set(stored):
        raise ModelError(
            f"Option 'features' disagrees with model version {version.number}: it adds "
            f"{listed(sorted(names - set(stored)))} and leaves out {listed(sorted(set(stored) - names))}. {_WAY_OUT}"
        )


def _disagreement(job: Job, version: Version) -> str | None:
    model = version.projection
    given, stored = job.stored() | {"window": job.window}, version.options
    # An option also agrees with what it came to: a fraction with its count, auto with its solver.
    outcomes: dict[str, list[object]] = {
        "n_components": [model.n_components],
        "solver": [model.training.solver, "auto"],
        "scale": [True, "keep"] if model.options.scale else [],
    }
    for name, value in given.items():
        is_checked = name in job.model_fields_set and name not in _CHECKED_APART
        if is_checked and value not in [stored[name], *outcomes.get(name, [])]:
            return (
                f"Option {name}={value!r} disagrees with model version {version.number}, which was fitted with "
                f"{name}={stored[name]!r}."
            )
    return None
