"""Opening a database file in turn. DuckDB admits any number of readers or one writer, and itself never waits."""

from __future__ import annotations

import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import duckdb

from pca_ops.connectors.sql.dialect import LOCK_SECONDS
from pca_ops.control import Control, log
from pca_ops.errors import OptionError, StorageError

Connection = duckdb.DuckDBPyConnection
Open = Callable[[bool], Connection]  # is told whether to open the file read-only

_QUIET_SECONDS = 2


@dataclass
class _Holding:
    """This process's hold on one file."""

    connection: Connection
    read_only: bool
    is_borrowed: bool  # from a connection that the caller has open, whose settings are the caller's
    users: int = 0


@dataclass(frozen=True)
class Opened:
    """A connection of its own to a database."""

    connection: Connection
    is_borrowed: bool = False


class _BusyError(Exception):
    """Another holds the file."""


# The system's lock belongs to a process, so it does not keep that process's threads apart.
_holdings: dict[str, _Holding] = {}
_guard = threading.Lock()


@contextmanager
def opened_in_turn(path: str, open_file: Open, read_only: bool, control: Control) -> Iterator[Opened]:
    """A connection to the file, once no other process or thread stands in the way."""
    path = os.path.realpath(path)
    holding = _wait_for(path, open_file, read_only, control)
    try:
        with closing(holding.connection.cursor()) as connection:
            yield Opened(connection, holding.is_borrowed)
    finally:
        with _guard:
            holding.users -= 1
            if not holding.users:
                _holdings.pop(path).connection.close()


def create_if_absent(path: str) -> None:
    """Put an empty database at the path in one step. DuckDB's own way can be killed halfway, or overwrite a rival's."""
    path = os.path.realpath(path)
    if os.path.exists(path):
        return
    with tempfile.TemporaryDirectory(prefix=".pca-", dir=os.path.dirname(path)) as folder:
        empty = os.path.join(folder, "empty.duckdb")
        duckdb.connect(empty).close()
        with suppress(OSError):  # Another run was faster, or the disk has no hard links and DuckDB must do it.
            os.link(empty, path)


def _wait_for(path: str, open_file: Open, read_only: bool, control: Control) -> _Holding:
    began, has_told = time.monotonic(), False
    while True:
        control.check()
        try:
            return _take(path, open_file, read_only)
        except _BusyError as busy:
            waited = time.monotonic() - began
            if waited > LOCK_SECONDS:
                raise StorageError(f"The DuckDB database {path} has been in use for an hour. {busy}") from None
            if waited > _QUIET_SECONDS and not has_told:
                log.warning("Waiting for the DuckDB database %s. %s", path, busy)
                has_told = True
        time.sleep(random.uniform(0.01, 0.1))


def _take(path: str, open_file: Open, read_only: bool) -> _Holding:
    with _guard:
        if path not in _holdings:
            _holdings[path] = _open(path, open_file, read_only)
        elif not (read_only and _holdings[path].read_only):
            raise _BusyError("Another run in this process has it open.")
        _holdings[path].users += 1
        return _holdings[path]


def _open(path: str, open_file: Open, read_only: bool) -> _Holding:
    try:
        return _Holding(open_file(read_only), read_only, is_borrowed=False)
    except duckdb.IOException as error:
        if "Conflicting lock" in str(error) or "Resource temporarily unavailable" in str(error):
            raise _BusyError(str(error).partition(" See also")[0]) from None
        raise
    except duckdb.ConnectionException as error:
        if "different configuration" not in str(error):
            raise
    return _Holding(_join_callers(path), read_only, is_borrowed=True)


def _join_callers(path: str) -> Connection:
    """A process can open a file a second time only with the settings of the first."""
    for read_only in (False, True):
        with suppress(duckdb.ConnectionException):
            return duckdb.connect(path, read_only=read_only)
    raise OptionError(f"This process has the DuckDB database {path} open with settings of its own. Close it first.")
