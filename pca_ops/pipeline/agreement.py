"""A fit option that a job gives is never ignored: it agrees with the stored model, or the run stops."""

from __future__ import annotations

from pca_ops.data.selection import Columns
from pca_ops.errors import ModelError, listed
from pca_ops.model.projection import Projection
from pca_ops.spec.job import MODEL_OPTIONS, Job

_WAY_OUT = "To refit with it, run once with mode='fit_transform'; to use the stored model, remove the option."


def check_options(job: Job, model: Projection) -> None:
    given = job.remembered()
    # An option also agrees with what it came to: a fraction with its count, auto with its solver.
    outcomes: dict[str, list[object]] = {"n_components": [model.n_components], "solver": [model.solver, "auto"]}
    outcomes["scale"] = [True, "keep"] if model.options["scale"] else []
    for name in MODEL_OPTIONS:
        stored = model.options[name]
        checked = name in job.model_fields_set and name not in ("features", "exclude")
        if checked and given[name] not in [stored, *outcomes.get(name, [])]:
            raise ModelError(
                f"Option {name}={given[name]!r} disagrees with model version {model.version}, which was fitted with "
                f"{name}={stored!r}. {_WAY_OUT}"
            )


def check_features(job: Job, model: Projection, columns: Columns) -> None:
    """The fit's own patterns always agree, even if they now match more columns."""
    patterns = {name: model.options[name] for name in ("features", "exclude")}
    given = {name: getattr(job, name) for name in patterns if name in job.model_fields_set}
    if patterns | given == patterns:
        return
    stored = [model.list_column] if model.list_column else model.features
    features = given.get("features", stored)
    excluded = given.get("exclude", [])
    asked = job.model_copy(update={"features": features, "exclude": excluded, "weight": model.options["weight"]})
    names = set(columns.match(asked, {*job.keys, *job.partition} - set(stored)))
    if names != set(stored):
        raise ModelError(
            f"Option 'features' disagrees with model version {model.version}: it adds "
            f"{listed(sorted(names - set(stored)))} and leaves out {listed(sorted(set(stored) - names))}. {_WAY_OUT}"
        )
