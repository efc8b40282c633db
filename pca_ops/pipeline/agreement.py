"""A fit option that a job gives is never ignored: it agrees with the stored model, or the run stops."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pca_ops.control import log
from pca_ops.data.columns import Columns
from pca_ops.errors import ModelError, listed
from pca_ops.model.version import Version
from pca_ops.spec.job import Job
from pca_ops.spec.prepare import Rule, is_glob, rules_for

_WAY_OUT = "To refit with it, run once with mode='fit_transform'; to use the stored model, remove the option."
_PATTERNS = {"features", "exclude", "categorical"}
_CHECKED_APART = {*_PATTERNS, "prepare", "missing", "group_by", "pivot"}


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
    options, schema = version.projection.options, version.projection.schema
    stored = schema.all_columns
    reserved = {*job.keys, *job.partition_columns} - set(stored)
    columns = columns.renamed(columns.sources(job.prepare))
    given: dict[str, Any] = {name: getattr(job, name) for name in _PATTERNS & job.model_fields_set}
    if all(value == getattr(options, name) for name, value in given.items()):
        known = {*stored, *schema.groups, *reserved, options.weight, *columns.among(options.exclude)}
        patterns = [*(options.features or []), *options.categorical]
        if new := [name for name in columns.among(patterns) if name not in known and name not in patterns]:
            log.warning(
                "Left out: %s, which 'features' matches, but model version %d was fitted without. Refit to use them.",
                listed(new),
                version.number,
            )
        return
    unchanged = {"features": schema.columns, "categorical": list(schema.categories), "exclude": [], "prepare": {}}
    asked = columns.features(options.model_copy(update=unchanged | given), reserved)
    for option, names, held in (
        ("categorical", set(asked.categories), set(schema.categories)),
        ("features", set(asked.columns), set(schema.columns)),
    ):
        if names != held:
            raise ModelError(
                f"Option {option!r} disagrees with model version {version.number}: it adds "
                f"{listed(sorted(names - held))} and leaves out {listed(sorted(held - names))}. {_WAY_OUT}"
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
    return _pivot_disagreement(job, version) or _group_disagreement(job, version) or _rule_disagreement(job, version)


def _pivot_disagreement(job: Job, version: Version) -> str | None:
    """A job need not repeat `max_columns`."""
    given, stored = job.pivot, version.projection.options.pivot
    if not given or (
        stored
        and (given.columns, given.values) == (stored.columns, stored.values)
        and given.max_columns in (None, stored.max_columns)
    ):
        return None
    return (
        f"Option pivot={given.model_dump(exclude_unset=True)!r} disagrees with model version {version.number}, which "
        f"was fitted with pivot={version.options['pivot']!r}."
    )


def _group_disagreement(job: Job, version: Version) -> str | None:
    """A job may say anew what happens to rows without a model, but not which groups have one."""
    given, stored = job.group_by, version.projection.options.group_by
    if not given:
        return None
    if stored:
        same_minimum = "min_rows" not in given.model_fields_set or given.min_rows == stored.min_rows
        if same_minimum and _split(given.columns) == _split(stored.columns):
            return None
    return (
        f"Option group_by={given.model_dump(exclude_unset=True)!r} disagrees with model version {version.number}, "
        f"which was fitted with group_by={version.options['group_by']!r}."
    )


def _split(names: list[str]) -> list[str]:
    return [part.strip() for name in names for part in name.split(",")]


def _rule_disagreement(job: Job, version: Version) -> str | None:
    """A job may say anew where a column is and how its gaps are met, but not what is done to its values."""
    model = version.projection
    columns = model.schema.all_columns
    for name in job.prepare:
        if name not in columns and not is_glob(name):
            return f"Option 'prepare' names {name!r}, which is no feature of model version {version.number}."
    stored_rules = rules_for(model.options.prepare, columns)
    for column, rule in rules_for(job.prepare, columns).items():
        stored = stored_rules.get(column, Rule.model_construct())
        if column in model.schema.categories:
            agrees = "max_levels" not in rule.given() or rule.max_levels == stored.max_levels
        else:
            same_fill = rule.missing is None or rule.fill == stored.fill
            agrees = same_fill and rule.effects.items() <= stored.effects.items()
        if not agrees:
            return (
                f"Option 'prepare' gives {column!r} the rule {rule.given()}, which disagrees with model version "
                f"{version.number}, where it has {stored.given() or 'none'}."
            )
    return None
