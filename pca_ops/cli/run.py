"""`pca-ops run`, with one flag for each of the spec's options."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pca_ops.cli.flags import job_flags, overridden
from pca_ops.cli.report import REPORT_FILE
from pca_ops.control import Control, log
from pca_ops.errors import DriftError
from pca_ops.result import Result
from pca_ops.spec.job import Job
from pca_ops.spec.schema import DAG_KEY

if TYPE_CHECKING:
    from rich.progress import Progress

    from pca_ops.pipeline.outcome import Outcome


@click.command(params=job_flags())
@click.argument("job_file", required=False, metavar="[JOB.yaml]")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--report", type=REPORT_FILE, help="Write the run's report to this HTML file.")
def run(job_file: str | None, as_json: bool, report: Path | None, **flags: Any) -> None:
    """Run a job. Flags override the job file's options.

    A location is a path, or JSON such as '{"url": "sqlite:///shop.db", "table": "features"}'.
    """
    options = {}
    if job_file:
        from pca_ops.spec.jobfile import read_job_file

        options = read_job_file(job_file)
        options.pop(DAG_KEY, None)
    job = Job.parse(overridden(options, flags))

    from pca_ops.connectors.connections import Connections
    from pca_ops.pipeline.run import run_job

    try:
        with _progress() as control:
            outcome = run_job(job, Connections(control))
    except DriftError as error:
        if error.outcome:
            _present(error.outcome, as_json, report)
        raise
    _present(outcome, as_json, report)


def _present(outcome: Outcome, as_json: bool, report: Path | None) -> None:
    _print(outcome.result, as_json)
    if report and outcome.version:
        from pca_ops.report import build, page

        page.write(build.of_run(outcome.job, outcome.result, outcome.version, outcome.sample_scores), report)
    elif report:
        log.warning("The run used no model, so it has no report.")


def _print(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False))
        return
    click.echo(result.describe())
    for name in ("target", "variance", "loadings"):
        if location := getattr(result, name):
            click.echo(f"{name + ':':<10}{location if isinstance(location, str) else json.dumps(location)}")


class _Bar(Control):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._task = progress, progress.add_task("Starting", total=None)

    def show(self, stage: str, rows: int, total: int | None) -> None:
        self._progress.update(self._task, description=stage, completed=rows, total=total)


@contextmanager
def _progress() -> Iterator[Control]:
    if not sys.stderr.isatty():
        yield Control()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), "{task.completed:,.0f} rows", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield _Bar(progress)
