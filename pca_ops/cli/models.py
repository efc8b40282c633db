"""`pca-ops models`: look at stored versions, and tag, copy, retire or prune them."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from pca_ops.errors import ModelError, listed
from pca_ops.result import describe_groups, variance_table
from pca_ops.spec.job import ModelChoice, Saving, Upkeep

if TYPE_CHECKING:
    from pca_ops.model.projection import Projection
    from pca_ops.model.version import Version
    from pca_ops.store.versions import ModelStore

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
version_flag = click.option("--version", help="A number, a tag or latest. Default: the version in force.")
group_flag = click.option(
    "--group", multiple=True, metavar="VALUE", help="Take this group's model. Repeat it for each column."
)


@click.group()
def models() -> None:
    """Look after a stored model. MODEL is a folder, or JSON such as '{"url": "...", "name": "customers"}'."""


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
        tags = f"  tags: {', '.join(row['tags'])}" if row["tags"] else ""
        click.echo(f"{row['version']:>7}  {row['as_of'][:19].replace('T', ' ')}  {figures}{state}{tags}")


@models.command()
@click.argument("model")
@click.argument("number", required=False, metavar="[VERSION]")
@version_flag
@group_flag
@_json_flag
def show(model: str, number: str | None, version: str | None, group: tuple[str, ...], as_json: bool) -> None:
    """Show one version: its options, variances and strongest loadings."""
    from pca_ops.model.groups import GroupedProjection
    from pca_ops.pipeline.groups import group_figures

    stored = load(model, number or version)
    if group:
        stored = replace(stored, projection=model_of_group(stored, group), alignment=None)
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

    def change(store: ModelStore) -> None:
        store.retire(version, retired=not undo)
        click.echo(f"{'Restored' if undo else 'Retired'} version {version}. {_what_is_in_force(store)}")
        if not undo and (tags := store.tags.of_version(version)):
            click.echo(f"Runs that follow {listed(tags)} still use it. Move the tag with 'pca-ops models tag'.")

    use_store(model, change)


@models.command()
@click.argument("model")
@click.argument("name")
@click.argument("version", required=False)
@click.option("--delete", is_flag=True, help="Remove the tag. Its version stays.")
def tag(model: str, name: str, version: str | None, delete: bool) -> None:
    """Point the tag NAME at VERSION, which is a number, another tag or latest."""
    if delete == (version is not None):
        raise click.UsageError("Give either VERSION or --delete.")
    if not Upkeep.parse({"tag": name}).tag:
        raise click.UsageError(f"{name!r} cannot name a tag.")
    if delete:
        was_there = use_store(model, lambda store: store.tags.delete(name))
        click.echo(f"Removed the tag {name}." if was_there else f"There is no tag {name}.")
        return
    number = load(model, version).number

    def move(store: ModelStore) -> None:
        store.tag(name, number)
        click.echo(f"The tag {name} is now version {number}.")
        if any(entry.retired for entry in store.entries() if entry.number == number):
            click.echo("That version is retired, but runs that follow the tag will use it.")

    use_store(model, move)


@models.command()
@click.argument("model")
@click.argument("other")
@version_flag
@click.option("--as-of", metavar="DATE", help="When the copy takes effect. Default: the version's own date.")
@click.option("--tag", metavar="NAME", help="Move this tag of OTHER to the copy.")
def copy(model: str, other: str, version: str | None, as_of: str | None, tag: str | None) -> None:
    """Add a version to the store OTHER, unless it is there already."""
    from pca_ops.store.saving import save

    saving, original = Saving.parse({"model": other, "as_of": as_of, "tag": tag}), load(model, version)

    def add(store: ModelStore) -> None:
        stored, is_new = save(store, original, saving)
        outcome = "is now" if is_new else "was already"
        click.echo(
            f"Version {original.number} {outcome} version {stored.number} of {store.blobs}, as of "
            f"{stored.as_of:%Y-%m-%d %H:%M}. {_what_is_in_force(store)}"
        )

    use_store(other, add, must_exist=False)


@models.command()
@click.argument("model")
@click.option("--before", required=True, metavar="DATE", help="The cut. Runs from this date on keep what they need.")
@click.option("-y", "--yes", is_flag=True, help="Remove them. Without this, the command only shows what would go.")
@_json_flag
def prune(model: str, before: str, yes: bool, as_json: bool) -> None:
    """Remove old versions and summaries, but none that is tagged or needed after the cut."""
    from pca_ops.store import pruning

    if not (cut := Upkeep.parse({"before": before}).before):
        raise click.UsageError("Give --before a date, such as 2026-01-31.")
    action = pruning.prune if yes else pruning.plan_pruning
    found = use_store(model, lambda store: action(store, cut))
    numbers, names = [entry.number for entry in found.versions], [entry.name for entry in found.summaries]
    if as_json:
        click.echo(json.dumps({**vars(found), "versions": numbers, "summaries": names, "removed": yes}, indent=2))
        return
    verb = "Removed" if yes else "Would remove"
    for entry in found.versions:
        click.echo(f"{verb} version {entry.number}, as of {entry.as_of:%Y-%m-%d %H:%M}")
    for name in names:
        click.echo(f"{verb} the summary of {name}")
    for number, reason in found.kept_versions.items():
        click.echo(f"Version {number} stays: {reason}")
    if found.kept_summaries:
        click.echo(f"Summaries that stay for the windows after the cut: {found.kept_summaries:,}")
    if not numbers and not names:
        click.echo("There is nothing to remove.")
    elif not yes:
        click.echo("Nothing was removed. To go ahead, add --yes.")


def use_store[T](model: str, use: Callable[[ModelStore], T], must_exist: bool = True) -> T:
    from pca_ops.connectors.connections import Connections
    from pca_ops.control import Control
    from pca_ops.store.versions import read_store

    return read_store(ModelChoice.parse({"model": model}).model, Connections(Control()), use, must_exist)


def load(model: str, version: str | None) -> Version:
    choice = ModelChoice.parse({"model": model, "version": version})
    return use_store(model, lambda store: store.require(choice.version))


def model_of_group(version: Version, values: tuple[str, ...]) -> Projection:
    """One group's model. The values are text, with NULL for none."""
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


def _what_is_in_force(store: ModelStore) -> str:
    from pca_ops.store.versions import in_force

    if not (entry := in_force(store.history(), None)):
        return "None is in force: mode='auto' will fit anew."
    if entry.pruned:
        return f"Version {entry.number} would be in force, but was pruned: runs will fail until you fit or pin another."
    return f"Version {entry.number} is in force."


def _versions(store: ModelStore) -> list[dict[str, Any]]:
    from pca_ops.store.versions import in_force

    entries = store.entries()
    if not entries:
        store.require(None)
    current, tags, versions = in_force(store.history(), None), store.tags.all(), []
    for entry in entries:
        try:
            row = _headline(store.load(entry.number))
        except ModelError as error:
            row = {"version": entry.number, "as_of": entry.as_of.isoformat(), "error": str(error)}
        names = [name for name, number in tags.items() if number == entry.number]
        versions.append({**row, "retired": entry.retired, "in_force": entry == current, "tags": names})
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
