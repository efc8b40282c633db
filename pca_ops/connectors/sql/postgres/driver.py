"""One ADBC connection to PostgreSQL, with Arrow batches both ways."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.driver import OUTAGE_STATES, Feed, Login, PrivilegeError
from pca_ops.connectors.sql.postgres.literals import with_literals
from pca_ops.connectors.sql.statement import Sql
from pca_ops.connectors.sql.text import TableName
from pca_ops.control import Control
from pca_ops.errors import DataError, PCAError, StorageError, missing_extra

try:
    import adbc_driver_manager as adbc
    import adbc_driver_postgresql
    from adbc_driver_manager._reader import AdbcRecordBatchReader
except ImportError:
    raise missing_extra("PostgreSQL", "postgres") from None

_DENIED = "42501"
# A failure to connect has no SQLSTATE, so its words must tell.
_WRONG_LOGIN = (
    *("authentication failed", "no password supplied", "pg_hba.conf", "not permitted to log in", "permission denied"),
    *("does not exist", "no such database", "no such user"),
    *("invalid connection option", "invalid integer value", "invalid port number", "invalid value for parameter"),
    *(' value: "', "unrecognized configuration parameter", "unsupported startup parameter"),
    *("does not support SSL", "certificate verify failed", "does not match host name"),
)


def libpq_settings(login: Login) -> str:
    """A hook's settings are those of a connection that it has just made: with its extras, and any fresh token."""
    if not login.connect:
        url = login.url
        account = {"user": url.username, "password": url.password}
        return _keywords({"host": url.host, "port": url.port, "dbname": url.database, **account, **url.query})
    try:
        with closing(login.connect()) as connection:
            password = connection.info.password
            settings = getattr(connection, "dsn", None) or connection.info.dsn
    except Exception as error:
        raise _error_type(str(error), "")(f"PostgreSQL, for {login.where}: {error}") from None
    if password and login.hide:
        login.hide(password)
    return f"{settings} {_keywords({'password': password})}"


class PostgresDriver:
    """Every statement runs inside a transaction, since between two a pooler may hand over another server session."""

    def __init__(self, settings: str, where: str, control: Control) -> None:
        self._settings, self._where, self.control = settings, where, control
        self._in_transaction = False
        self._exits = ExitStack()
        with self._translated():
            database = self._exits.enter_context(
                adbc_driver_postgresql.connect(f"connect_timeout=30 {settings} client_encoding=UTF8")
            )
            self._connection = self._exits.enter_context(adbc.AdbcConnection(database))
        self.execute("SET standard_conforming_strings = on")  # PgBouncer carries this one from session to session.

    def another(self) -> PostgresDriver:
        """A second connection to the same database."""
        return PostgresDriver(self._settings, self._where, self.control)

    def close(self) -> None:
        with suppress(adbc.Error):
            self._exits.close()

    @contextmanager
    def transaction(self, mode: str = "", end: str = "COMMIT") -> Iterator[None]:
        """A transaction, unless one is open already."""
        if self._in_transaction:
            yield
            return
        self._run(f"BEGIN {mode}")
        self._in_transaction = True
        try:
            yield
            self._run(end)
        except BaseException:
            with suppress(PCAError):
                self._run("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def execute(self, statement: Sql | str) -> None:
        with self.transaction():
            self._run(with_literals(statement))

    def fetch(self, statement: Sql | str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self._stream(Sql(statement, f" LIMIT {limit}") if limit else statement) as reader:
            return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))

    def column_names(self, query: Sql) -> list[str]:
        """The names of a query's columns, without running it."""
        with self._stream(Sql("SELECT * FROM (", query, ") q LIMIT 0")) as reader:
            return list(reader.read_all().schema.names)

    def batches(self, query: Sql | str, most_bytes: int) -> Generator[pa.RecordBatch]:
        """The query's rows. Each batch ends with the row that takes it past this size."""
        with self._stream(query, most_bytes) as reader:
            yield from reader

    def load(self, table: TableName, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """COPY into a table whose schema is named. The bytes are sent without a look at the columns' types."""
        feed = Feed(schema, batches, self.control)
        with self.transaction(), self._statement() as statement:
            options = {"target_table": table.name, "target_db_schema": table.schema, "mode": "adbc.ingest.mode.append"}
            statement.set_options(**{f"adbc.ingest.{key}": value for key, value in options.items()})
            statement.bind_stream(feed.reader)
            statement.execute_update()
        feed.raise_failure()

    def _run(self, text: str) -> None:
        with self._statement() as statement:
            statement.set_sql_query(text)
            statement.execute_update()

    @contextmanager
    def _stream(self, query: Sql | str, most_bytes: int | None = None) -> Iterator[pa.RecordBatchReader]:
        with self.transaction(), self._statement() as statement:
            if most_bytes:
                statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(most_bytes)})
            statement.set_sql_query(with_literals(query))
            stream, _ = statement.execute_query()
            # Arrow's own reader would drop the SQLSTATE of an error that comes after the first row.
            with AdbcRecordBatchReader._import_from_c(stream.address) as reader:
                try:
                    yield reader
                except GeneratorExit:  # Or the rollback would first read every row that is left.
                    with suppress(adbc.Error):
                        self._connection.cancel()
                    raise

    @contextmanager
    def _statement(self) -> Iterator[adbc.AdbcStatement]:
        with (
            self._translated(),
            self.control.interruptible(self._connection.cancel),
            adbc.AdbcStatement(self._connection) as statement,
        ):
            yield statement

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (adbc.Error, pa.ArrowException, OSError) as error:
            text = str(error).partition("\nQuery was")[0].partition("\nLINE ")[0].removeprefix("[libpq] ").strip()
            state = getattr(error, "sqlstate", None) or ""
            raise _error_type(text, state)(f"PostgreSQL, for {self._where}: {text}") from None


def _error_type(message: str, state: str) -> type[PCAError]:
    if state == _DENIED:
        return PrivilegeError
    if state:
        return StorageError if state.startswith(OUTAGE_STATES) else DataError
    return DataError if any(words in message for words in _WRONG_LOGIN) else StorageError


def _keywords(settings: Mapping[str, object]) -> str:
    """libpq's keyword form, in which no value can be mistaken for syntax."""
    escaped = {key: str(value).replace("\\", "\\\\").replace("'", "\\'") for key, value in settings.items() if value}
    return " ".join(f"{key}='{value}'" for key, value in escaped.items())
