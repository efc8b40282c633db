"""One DB-API connection, which streams rows in the best way that its cursor has."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.driver import OUTAGE_STATES, Login
from pca_ops.connectors.sql.statement import Sql, with_markers
from pca_ops.errors import DataError, PCAError, StorageError

_ROWS_AT_ONCE = 1000  # A Redshift cluster of one node fetches no more.
_ARROW_VALUES = 500_000
_POSTGRES_DRIVERS = ("psycopg", "pg8000", "redshift_connector")
# By the names of an error's classes, since each driver has its own.
_LASTING = {"ProgrammingError", "DataError", "IntegrityError", "NotSupportedError", "TrinoUserError"}
_OUTAGES = {"OperationalError", "InterfaceError", "InternalError", "OSError"}
_MISUSES = {"DatabaseError", "TypeError", "ValueError", "OverflowError"}
_WRONG_LOGIN = ("authentication failed", "incorrect username or password", "login failed", "invalid credentials")

type Rows = list[Sequence[Any]]
type Piece = pa.RecordBatch | Rows


@dataclass(frozen=True)
class Result:
    """A statement that is running."""

    description: list[Sequence[Any]]  # for each column its name, the driver's type code, and five more
    pieces: Generator[Piece]  # none of which is empty


class DbApiDriver:
    """Connects at its first statement."""

    def __init__(self, login: Login) -> None:
        self.control, self.where, self._login = login.control, login.where, login
        self._cursor: Any = None  # of the last statement

    @cached_property
    def native(self) -> Any:
        """The driver's own connection."""
        assert self._login.connect, "a DB-API login has a function that connects"
        with self.guarded():
            return self._login.connect()

    def close(self) -> None:
        if "native" in vars(self):
            with suppress(Exception):
                self.native.close()

    def cancel(self) -> None:
        """End the running statement, from another thread. Drivers have this on the cursor or on the connection."""
        (self._cursor if hasattr(self._cursor, "cancel") else vars(self)["native"]).cancel()

    def execute(self, statement: Sql | str) -> None:
        with self.guarded():
            self._run(statement).close()

    def fetch(self, statement: Sql | str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self.guarded(), closing(self._run(Sql(statement, f" LIMIT {limit}" if limit else ""))) as cursor:
            return [tuple(row) for row in _plain(cursor.fetchall())]

    def start(self, query: Sql) -> Result:
        """Run a query, as far as its first rows."""
        is_postgres = type(self.native).__module__.startswith(_POSTGRES_DRIVERS)
        pieces = self._declared(query) if is_postgres else self._streamed(query)
        with self.guarded():
            first = next(pieces, None)  # Some cursors have no description until then.
            description = list(self._cursor.description or [])
        return Result(description, self._continued(first, pieces))

    def _continued(self, first: Piece | None, others: Generator[Piece]) -> Generator[Piece]:
        with self.guarded(), closing(others):
            if first is not None:
                yield first
            yield from others

    def _streamed(self, query: Sql) -> Generator[Piece]:
        cursor = self._run(query)
        if (batches := self._arrow(cursor)) is not None:
            yield from filter(len, batches)
            return
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield _plain(rows)

    def _declared(self, query: Sql) -> Generator[Piece]:
        """The drivers of PostgreSQL's protocol hold a whole result in memory, unless a cursor is declared for it."""
        self.native.rollback()
        self.native.autocommit = False
        self._run(Sql("DECLARE pca_ops_rows CURSOR FOR ", query))
        while rows := self._run(f"FETCH FORWARD {_ROWS_AT_ONCE} FROM pca_ops_rows").fetchall():
            yield _plain(rows)

    def _arrow(self, cursor: Any) -> Iterator[pa.RecordBatch] | None:
        """None if the cursor gives only rows."""
        if hasattr(cursor, "fetchmany_arrow"):  # Databricks
            return _until_empty(cursor, max(1, _ARROW_VALUES // len(cursor.description)))
        if hasattr(cursor, "fetch_record_batch"):  # ADBC
            batches: Iterator[pa.RecordBatch] = iter(cursor.fetch_record_batch())
            return batches
        return None

    def _run(self, statement: Sql | str) -> Any:
        self._cursor = cursor = self.native.cursor()
        text, values = with_markers(statement, _paramstyle(self.native, cursor))
        if values:
            cursor.execute(text, values)
        else:
            cursor.execute(text)
        return cursor

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Translate the block's errors, and let a stop cancel it."""
        try:
            with self.control.interruptible(self.cancel):
                yield
        except PCAError:
            raise
        except Exception as error:  # A hook or a driver may raise anything.
            raise self.error_type(error)(f"The database, for {self.where}: {error}") from None

    def error_type(self, error: Exception) -> type[PCAError]:
        """StorageError for what a retry may mend, and for what is not known."""
        if any(words in str(error).lower() for words in _WRONG_LOGIN):
            return DataError
        state = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None)
        if isinstance(state, str) and state[:1].isdigit():
            return StorageError if state.startswith(OUTAGE_STATES) else DataError
        names = {kind.__name__ for kind in type(error).__mro__}
        if names & _LASTING or (names & _MISUSES and not names & _OUTAGES):
            return DataError
        return StorageError


def _paramstyle(connection: Any, cursor: Any) -> str:
    """DB-API has it on the driver's module, which is one of those above the connection's class."""
    owners, module = [cursor, connection], type(connection).__module__
    while module:
        owners.append(sys.modules.get(module))
        module = module.rpartition(".")[0]
    return str(next((owner.paramstyle for owner in owners if hasattr(owner, "paramstyle")), "pyformat"))


def _plain(rows: Sequence[Any]) -> Rows:
    """A connection may be set to give each row as a dict."""
    if rows and isinstance(rows[0], Mapping):
        return [tuple(row.values()) for row in rows]
    return list(rows)


def _until_empty(cursor: Any, rows: int) -> Iterator[pa.RecordBatch]:
    while len(table := cursor.fetchmany_arrow(rows)):
        yield from table.to_batches()
