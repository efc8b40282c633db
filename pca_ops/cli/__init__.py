"""The `pca-ops` command. Results go to standard output; progress and messages to standard error."""

from __future__ import annotations

import logging
import signal
import sys

import click

from pca_ops import PCAError, __version__
from pca_ops.cli.demo import demo
from pca_ops.cli.export import export
from pca_ops.cli.models import models
from pca_ops.cli.report import report
from pca_ops.cli.run import run
from pca_ops.cli.schema import schema

commands = click.Group(
    "pca-ops",
    [demo, run, models, export, report, schema],
    help="Reduce features with a stored PCA model.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(__version__)(commands)


class _Messages(logging.Handler):
    """Looks up standard error for each message, as a progress bar replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{'Warning: ' * (record.levelno > logging.INFO)}{record.getMessage()}", file=sys.stderr)


def main() -> None:
    log = logging.getLogger("pca_ops")
    log.addHandler(_Messages())
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        commands(prog_name="pca-ops")
    except PCAError as error:
        sys.exit(f"Error: {error}")
