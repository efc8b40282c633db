"""`pca-ops schema`: the JSON Schema of job files."""

from __future__ import annotations

import json

import click

from pca_ops.spec.schema import job_file_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of job files, for an editor or a linter."""
    click.echo(json.dumps(job_file_schema(), indent=2))
