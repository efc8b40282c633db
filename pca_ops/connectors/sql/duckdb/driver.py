"""One DuckDB session, with Arrow batches both ways."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from pca_ops.connectors.sql.dialect import unsafe_target
from pca_ops.connectors.sql.driver import Feed, Login
from pca_ops.connectors.sql.statement import Sql, with_markers
from pca_ops.errors import DataError, OptionError, PCAError, StorageError, missing_extra

try:
    import duckdb
except ImportError:
    raise missing_extra("DuckDB", "duckdb") from None

from pca_ops.connectors.sql.duckdb.file import Connection, Opened, create_if_absent, opened_in_turn

# With a name of their own, our settings never reach a database that the caller has open.
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "custom_user_agent": "pca_ops"}
_NO_FILE = (":memory:", "md:", "motherduck:")
_OUTAGES = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException, duckdb.InterruptException)
_LASTING = ("not a valid DuckDB", "Permission denied", "Read-only file system", "No files found", "read-only")
_ARROW_ROWS = "pca_ops_rows"


class DuckDriver:
    """Opens the file read-only, so that other readers go on, unless it is told to open it for writing."""

    def __init__(self, login: Login) -> None:
        self.control, self.where, self._login = login.control, login.where, login
        self._database = login.url.database or ":memory:"
        self.path = None if self._database.startswith(_NO_FILE) else os.path.abspath(os.path.expanduser(self._database))
        if self.path and not os.path.exists(self.path if login.must_exist else os.path.dirname(self.path)):
            what = "The DuckDB database" if login.must_exist else "The folder of the DuckDB database"
            raise DataError(f"{what} {self.path} does not exist. An absolute path is duckdb:////path.")
        self._opened: Opened | None = None
        self._exits = ExitStack()

    def close(self) -> None:
        """Let go of the file. A further statement opens it again."""
        self._opened = None
        with suppress(duckdb.Error):
            self._exits.close()

    def require_file(self) -> str:
        """The path of a database that is to be written."""
        if not self.path:
            raise unsafe_target(f"There is no DuckDB file to lock for {self.where}")
        return self.path

    def open_for_writing(self) -> None:
        """Wait until no one else has the file open, and keep it so until `close`."""
        self.close()
        with self._translated():
            create_if_absent(self.require_file())
            self._open(read_only=False)

    def limit(self, **settings: object) -> None:
        """Change those of the database's settings that its user has not chosen."""
        with self._connection() as connection:
            assert self._opened, "a connection is open"
            for name, value in settings.items():
                if not self._opened.is_borrowed and name not in self._login.url.query:
                    connection.execute(f"SET {name} = ?", [str(value)])

    def execute(self, statement: Sql | str) -> None:
        with self._connection() as connection:
            connection.execute(*with_markers(statement, "qmark"))

    def fetch(self, statement: Sql | str, limit: int | None = None) -> list[tuple[Any, ...]]:
        if limit:
            statement = Sql(statement, f" LIMIT {limit}")
        with self._connection() as connection:
            return connection.execute(*with_markers(statement, "qmark")).fetchall()

    def schema(self, query: Sql) -> pa.Schema:
        """The Arrow types of a query's columns, without running it."""
        with self._connection() as connection:
            text, values = with_markers(Sql("SELECT * FROM (", query, ") LIMIT 0"), "qmark")
            return connection.sql(text, params=values).to_arrow_table().schema

    def batches(self, query: Sql, rows: int) -> Generator[pa.RecordBatch]:
        """The query's rows, in its order."""
        text, values = with_markers(query, "qmark")
        # After `execute`, the whole result would be in memory.
        with self._connection() as connection, connection.sql(text, params=values).to_arrow_reader(rows) as reader:
            yield from reader

    @contextmanager
    def as_table(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
        """A name under which one statement can read these rows."""
        feed = Feed(schema, batches, self.control)
        with self._connection() as connection:
            connection.register(_ARROW_ROWS, feed.reader.__arrow_c_stream__())
            yield _ARROW_ROWS
            connection.unregister(_ARROW_ROWS)
        feed.raise_failure()

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._translated():
            opened = self._opened or self._open(read_only=True)
            with self.control.interruptible(opened.connection.interrupt):
                yield opened.connection

    def _open(self, read_only: bool) -> Opened:
        if not self.path:
            opened = Opened(self._exits.enter_context(closing(self._connect(read_only=False))))
        elif read_only and not os.path.exists(self.path):  # It has no tables yet, and a look must not create it.
            opened = Opened(self._exits.enter_context(closing(duckdb.connect(config=_CONFIG))))
        else:
            opened = self._exits.enter_context(opened_in_turn(self.path, self._connect, read_only, self.control))
        self._opened = opened
        # Otherwise a mistyped table's name could find a variable of this code.
        opened.connection.execute("SET SESSION python_enable_replacements = false; SET enable_progress_bar = false")
        return opened

    def _connect(self, read_only: bool) -> Connection:
        if self._login.open_duckdb:
            connection: Connection = self._login.open_duckdb(read_only)
        else:
            config = {**_CONFIG, **self._login.url.query}
            read_only |= str(config.pop("access_mode", "")).lower() == "read_only"
            connection = duckdb.connect(self.path or self._database, read_only=read_only, config=config)
        if "temp_directory" not in self._login.url.query:  # By default, all readers of a file spill into one folder.
            folder = os.path.join(tempfile.gettempdir(), f"pca-duckdb-{os.urandom(8).hex()}")
            connection.execute("SET temp_directory = ?", [folder])
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError, ValueError) as error:
            text = str(error).partition("\n\nLINE ")[0]
            if "Out of Memory Error" in text:
                raise OptionError(
                    f"DuckDB ran out of memory for {self.where}. Raise 'memory', or set DuckDB's own memory_limit in "
                    f"the URL or the connection. {text.splitlines()[0]}"
                ) from None
            raise _error_type(error)(f"DuckDB, for {self.where}: {text}") from None


def _error_type(error: Exception) -> type[PCAError]:
    text = str(error)
    if any(words in text for words in _LASTING):
        return DataError
    if isinstance(error, duckdb.Error | ValueError):
        return StorageError if isinstance(error, _OUTAGES) else DataError
    # An error that comes after the first row has passed through Arrow, and kept only its words.
    is_outage = getattr(error, "errno", None) or text.startswith(("IO Error", "HTTP Error", "INTERRUPT", "FATAL"))
    return StorageError if is_outage else DataError
