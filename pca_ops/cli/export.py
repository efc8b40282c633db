"""`pca-ops export`: a stored model for a service or a database that does not have this package."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pca_ops.cli.flags import mapping_of
from pca_ops.cli.models import group_flag, load, model_of_group, version_flag
from pca_ops.errors import OptionError

_OWN_FLAGS = {"onnx": {"input_dtype"}, "sql": {"table", "dialect", "keys"}}


@click.command()
@click.argument("model")
@click.option("--format", "form", required=True, type=click.Choice(list(_OWN_FLAGS)), help="What to write.")
@click.option(
    "-o", "file", type=click.Path(dir_okay=False, path_type=Path), help="The file to write. SQL is printed without one."
)
@version_flag
@group_flag
@click.option("--pooled", is_flag=True, help="Of a model with groups, take the model of all rows.")
@click.option("--output", multiple=True, metavar="NAME=VALUE", help="The scores' prefix, dtype, first, normalize.")
@click.option("--table", help="For sql: the table that holds the features. Default: features.")
@click.option(
    "--dialect", help="For sql: postgres (the default), mysql, mariadb, sqlite, duckdb, snowflake, bigquery or spark."
)
@click.option("--keys", multiple=True, metavar="NAMES", help="For sql: columns to select beside the scores.")
@click.option("--input-dtype", help="For onnx: float64 (the default), float32 or float16.")
def export(
    model: str,
    form: str,
    file: Path | None,
    version: str | None,
    group: tuple[str, ...],
    pooled: bool,
    output: tuple[str, ...],
    **flags: Any,
) -> None:
    """Write a stored model as an ONNX file, or as one SELECT."""
    from pca_ops.api.model import Model
    from pca_ops.model.groups import GroupedProjection

    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if others := sorted(given.keys() - _OWN_FLAGS[form]):
        raise click.UsageError(f"--{others[0].replace('_', '-')} has no meaning with --format {form}.")
    if form == "onnx" and not file:
        raise click.UsageError("Name the file to write, with -o.")
    if group and pooled:
        raise click.UsageError("Give either --group or --pooled.")

    stored = load(model, version)
    if group:
        stored = replace(stored, projection=model_of_group(stored, group))
    elif pooled and isinstance(stored.projection, GroupedProjection):
        stored = replace(stored, projection=stored.projection.pooled)
    given["output"] = mapping_of("output", output)
    if form == "onnx":
        content = Model(stored).to_onnx(**given).SerializeToString()
    else:
        given["keys"] = [name.strip() for names in flags["keys"] for name in names.split(",")]
        content = f"{Model(stored).to_sql(**{'table': 'features', **given})}\n".encode()
    if file:
        _write(file, content)
        click.echo(f"Wrote version {stored.number} to {file}.")
    else:
        click.echo(content, nl=False)


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise OptionError(f"Cannot write to {file}: {error.strerror}. Choose another path.") from None
