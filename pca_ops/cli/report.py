"""`pca-ops report`: a stored model as one HTML page."""

from __future__ import annotations

from pathlib import Path

import click

from pca_ops.cli.models import load
from pca_ops.spec.job import ModelChoice

REPORT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("model")
@click.option("--version", help="A number or latest. Default: the version in force.")
@click.option("-o", "--output", type=REPORT_FILE, default="report.html", show_default=True, help="The file to write.")
def report(model: str, version: str | None, output: Path) -> None:
    """Write a stored model's report, as one self-contained HTML page."""
    from pca_ops.report import build, page

    page.write(build.of_model(load(model, version), ModelChoice.parse({"model": model}).model), output)
    click.echo(output)
