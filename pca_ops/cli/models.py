"""`pca-ops models`: look at stored versions, and roll one back."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pca_ops.errors import ModelError, listed
from pca_ops.result import describe_groups, variance_table
from pca_ops.spec.job import ModelChoice

if TYPE_CHECKING:
    from pca_ops.model.projection import Projection
    from pca_ops.model.version import Version
    from pca_ops.store.versions import ModelStore

T = TypeVar("T")
_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def models() -> None:
    """Inspect a stored model. MODEL is a folder, or JSON such as '{"url": "...", "name": "customers"}'."""


@models.command("list")
@click.argument("model")
@_json_flag
def list_versions(model: str, as_json: bool) -> None:
    """List the versions, in the order in which they take effect."""
    versions = use_store(model, _versions)
    if as_json:
        click.echo(json.dumps(versions, indent=2))
        return
    click.echo(f"{'version':>7}  {'as of (UTC)':<19}  {'rows':>13}  {'features':>8}  {'components':>10}  explained")
    for row in versions:
        figures = row.get("error") or "{n_rows:>13,}  {n_features:>8,}  {n_components:>10,}  {explained:>9.2%}".format(
            **row
        )
        state = "  retired" if row["retired"] else "  in force" if row["in_force"] else ""
        click.echo(f"{row['version']:>7}  {row['as_of'][:19].replace('T', ' ')}  {figures}{state}")


@models.command()
@click.argument("model")
@click.argument("number", required=False, metavar="[VERSION]")
@click.option("--version", help="A number or latest. Default: the version in force.")
@click.option("--group", multiple=True, metavar="VALUE", help="Show this group's model. Repeat it for each column.")
@_json_flag
def show(model: str, number: str | None, version: str | None, group: tuple[str, ...], as_json: bool) -> None:
    """Show one version: its options, variances and strongest loadings."""
    from pca_ops.model.groups import GroupedProjection
    from pca_ops.pipeline.groups import group_figures

    stored = load(model, number or version)
    if group:
        stored = replace(stored, projection=_group_model(stored, group), alignment=None)
    found = stored.projection
    groups = group_figures(found) if isinstance(found, GroupedProjection) else None
    details = {
        **_headline(stored),
        "features": found.features,
        "options": stored.options,
        "explained_variance": found.explained_variance.tolist(),
        "explained_variance_ratio": found.explained_variance_ratio.tolist(),
        "reconstruction_error": found.reconstruction_error,
        "sampled_rows": len(found.kernel.landmarks) if found.kernel else 0,
        "alignment": stored.alignment,
        "window": stored.window,
        "groups": groups,
    }
    if as_json:
        click.echo(json.dumps(details, indent=2))
        return
    options = ", ".join(f"{name}={value}" for name, value in stored.options.items() if value not in (None, []))
    click.echo("Version {version}, as of {as_of}: {n_rows:,} rows, solver {solver}.".format(**details))
    click.echo(f"Features: {listed(found.features)}\nOptions: {options:.600}\n")
    click.echo(variance_table(found.explained_variance.tolist(), found.explained_variance_ratio.tolist()) + "\n")
    if groups:
        click.echo(f"{describe_groups(groups)} To see one, add --group VALUE.\n")
    if found.kernel:
        click.echo(f"This model holds {details['sampled_rows']:,} sampled rows of its training data.")
        return
    for number_, axis in enumerate(found.components[:12], start=1):
        strongest = (f"{axis[index]:+.2f} {found.features[index]}" for index in (-abs(axis)).argsort()[:4])
        click.echo(f"{f'pc_{number_}':>9}  {'  '.join(strongest)}")


@models.command()
@click.argument("model")
@click.argument("old")
@click.argument("new", default="latest")
@_json_flag
def diff(model: str, old: str, new: str, as_json: bool) -> None:
    """Compare two versions, component by component."""
    from pca_ops.fitting.align import compare

    first, second = load(model, old), load(model, new)
    changed = {
        name: [value, second.options[name]] for name, value in first.options.items() if value != second.options[name]
    }
    found = {"version": second.number, **compare(first, second.projection), "options": changed}
    found["explained_variance_ratio"] = [side.projection.explained_variance_ratio.tolist() for side in (first, second)]
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    old_rows, new_rows = (side.projection.training.n_rows for side in (first, second))
    click.echo(f"Version {first.number} ({old_rows:,} rows) to version {second.number} ({new_rows:,} rows)")
    click.echo("Features: {features_shared} shared, {features_added} added, {features_removed} removed".format(**found))
    for name, (before, after) in changed.items():
        click.echo(f"Option {name}: {before} to {after}")
    if found["subspace_angle"] is not None:
        click.echo(f"Subspace angle: {found['subspace_angle']:.2f} degrees\n\ncomponent  similarity   before    after")
    rows = zip(found["similarity"], *found["explained_variance_ratio"], strict=False)
    for number, (similarity, before, after) in enumerate(rows, start=1):
        mark = "  changed" if f"pc_{number}" in found["changed"] else ""
        click.echo(f"{f'pc_{number}':>9}  {similarity:>10.4f}  {before:>7.2%}  {after:>7.2%}{mark}")


@models.command()
@click.argument("model")
@click.argument("version", type=click.IntRange(1))
@click.option("--undo", is_flag=True, help="Put a retired version back in force.")
def retire(model: str, version: int, undo: bool) -> None:
    """Take a version out of force without deleting it."""

    def change(store: ModelStore) -> Version | None:
        store.retire(version, retired=not undo)
        return store.find(None, None)

    current = use_store(model, change)
    state = f"Version {current.number} is in force." if current else "None is in force: mode='auto' will fit anew."
    click.echo(f"{'Restored' if undo else 'Retired'} version {version}. {state}")


def use_store(model: str, use: Callable[[ModelStore], T]) -> T:
    from pca_ops.connectors.connections import Connections
    from pca_ops.control import Control
    from pca_ops.store.versions import read_store

    return read_store(ModelChoice.parse({"model": model}).model, Connections(Control()), use)


def load(model: str, version: str | None) -> Version:
    choice = ModelChoice.parse({"model": model, "version": version})
    return use_store(model, lambda store: store.require(choice.version))


def _group_model(version: Version, values: tuple[str, ...]) -> Projection:
    """The values are text, with NULL for none."""
    from pca_ops.api.groups import group_model
    from pca_ops.model.groups import GroupedProjection

    if not isinstance(model := version.projection, GroupedProjection):
        raise ModelError(f"Version {version.number} was fitted without 'group_by', so it has no groups.")
    spellings = {"NULL": None, "true": True, "false": False}
    for value in (values, tuple(spellings.get(text, text) for text in values)):
        with suppress(KeyError):
            return group_model(model, value)
    first = listed(model.grouping.first_names(model.groups.labels))
    raise ModelError(
        f"Version {version.number} has no model for the group {listed(list(values))}. Give --group once for each of "
        f"{listed(model.grouping.columns)}. Its first groups: {first}."
    )


def _versions(store: ModelStore) -> list[dict[str, Any]]:
    from pca_ops.store.versions import in_force

    entries = store.entries()
    if not entries:
        store.require(None)
    current, versions = in_force(entries, None), []
    for entry in entries:
        try:
            row = _headline(store.load(entry.number))
        except ModelError as error:
            row = {"version": entry.number, "as_of": entry.as_of.isoformat(), "error": str(error)}
        versions.append({**row, "retired": entry.retired, "in_force": entry == current})
    return versions


def _headline(version: Version) -> dict[str, Any]:
    model = version.projection
    return {
        "version": version.number,
        "as_of": version.as_of.isoformat(),
        "solver": model.training.solver,
        "n_rows": model.training.n_rows,
        "n_features": len(model.features),
        "n_components": model.n_components,
        "explained": float(model.explained_variance_ratio.sum()),
    }
