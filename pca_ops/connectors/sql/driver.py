"""What every driver offers: one connection, which runs statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from pca_ops.connectors.sql.statement import Sql
from pca_ops.control import Control
from pca_ops.errors import DataError

if TYPE_CHECKING:
    from sqlalchemy import URL

# The SQLSTATEs that a retry may mend: connections, conflicts, resources, locks, timeouts, shutdowns, the system.
OUTAGE_STATES = ("08", "40", "53", "55006", "55P03", "25P03", "25P04", "57", "58", "72", "XX")


class PrivilegeError(DataError):
    """The database's role may not do this."""


@dataclass(frozen=True)
class Login:
    """How to reach a database."""

    url: URL
    where: str  # names the location in messages
    control: Control
    must_exist: bool  # whether a database that is one file may not be created
    connect: Callable[[], Any] | None = None  # gives a DB-API connection, where the URL only names the dialect
    hide: Callable[[str], None] | None = None  # is told of a password that only `connect` reveals
    open_duckdb: Callable[[bool], Any] | None = None  # in place of `connect`, and told whether to be read-only


class Feed:
    """Batches for a driver to pull. An error raised through the driver would lose its type, so it waits here."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], control: Control) -> None:
        self._failure: Exception | None = None
        self.reader = pa.RecordBatchReader.from_batches(schema, self._until_failure(batches, control))

    def raise_failure(self) -> None:
        """Raise what ended the batches early, if anything did."""
        if self._failure:
            raise self._failure

    def _until_failure(self, batches: Iterable[pa.RecordBatch], control: Control) -> Iterator[pa.RecordBatch]:
        try:
            for batch in batches:
                control.check()
                yield batch
        except Exception as error:
            self._failure = error


class Driver(Protocol):
    """One connection. Its errors are the package's own, and a stop cancels its running statement.

    Each driver also streams rows as Arrow batches, both ways, in a form that only its dialects use.
    """

    control: Control

    def close(self) -> None:
        """End the connection, which undoes what was not committed."""

    def execute(self, statement: Sql | str) -> None:
        """Run a statement that gives no rows."""

    def fetch(self, statement: Sql | str, limit: int | None = None) -> list[tuple[Any, ...]]:
        """The rows of a small result."""
