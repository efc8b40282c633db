"""What every driver offers: one connection, which runs statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from pca_ops.connectors.sql.statement import Sql
from pca_ops.control import Control
from pca_ops.errors import DataError

if TYPE_CHECKING:
    from sqlalchemy import URL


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
