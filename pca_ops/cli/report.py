"""`pca-ops report`: a stored model as one HTML page."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pca_ops.cli.models import use_store, version_flag
from pca_ops.spec.job import ModelChoice

if TYPE_CHECKING:
    from pca_ops.report.content import Report, Standing
    from pca_ops.store.versions import ModelStore

REPORT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("model")
@version_flag
@click.option("-o", "--output", type=REPORT_FILE, default="report.html", show_default=True, help="The file to write.")
def report(model: str, version: str | None, output: Path) -> None:
    """Write a stored model's report, as one self-contained HTML page."""
    from pca_ops.report import build, page

    choice = ModelChoice.parse({"model": model, "version": version})

    def describe(store: ModelStore) -> Report:
        chosen = store.require(choice.version)
        return build.of_model(chosen, choice.model, _standing(store, chosen.number))

    page.write(use_store(model, describe), output)
    click.echo(output)


def _standing(store: ModelStore, number: int) -> Standing:
    from pca_ops.store.versions import in_force

    entries = store.history()
    entry = next(entry for entry in entries if entry.number == number)
    if entry.retired:
        return "retired"
    return "in force" if entry == in_force(entries, None) else "not in force"
