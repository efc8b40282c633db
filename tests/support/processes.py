"""Runs in processes of their own, forked from one that has the imports loaded."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pca_ops
from pca_ops.connectors import lease

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pca_ops.api.functions",
        "pca_ops.connectors.sql.postgres",
        "pca_ops.connectors.sql.mysql",
        "pca_ops.connectors.sql.duckdb",
        "pca_ops.connectors.iceberg.table",
        "pyiceberg.catalog.sql",
        "pandas",
        "pymysql",
        "s3fs",
        "adlfs",
        "gcsfs",
    ]
)


def start(options, before=None):
    """`before` runs first, in the new process."""
    process = _context.Process(target=_run, args=(options, before))
    process.start()
    return process


def finish(processes, seconds=120):
    """Exit codes: 0, 1 for a clear error, or minus the signal."""
    for process in processes:
        process.join(seconds)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    return codes


def die_after_the_model_is_stored():
    from pca_ops.store.versions import ModelStore

    ModelStore.complete = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def die_holding_the_lock():
    lease.Lease.check = lambda _: os.kill(os.getpid(), signal.SIGKILL)


def _run(options, before):
    if before:
        before()
    try:
        pca_ops.run(**options)
    except pca_ops.PCAError as error:
        sys.exit(str(error))


def die_as_a_version_is_linked():
    link = os.link

    def link_and_die(*paths):
        link(*paths)
        os.kill(os.getpid(), signal.SIGKILL)

    os.link = link_and_die


def error_without_privileges(options):
    """The kind and text of the error that a run meets in a process for which permissions count, even under root."""
    script = f"import pca_ops; pca_ops.run(**{options})"
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    ended = subprocess.run([*drop, sys.executable, "-c", script], capture_output=True, text=True, check=False)
    return ended.stderr.splitlines()[-1].removeprefix("pca_ops.errors.")
