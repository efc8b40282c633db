"""A SQLAlchemy connection that streams Arrow batches."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from operator import itemgetter, length_hint
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.connectors.sql.alchemy.values import ToArrow
from pca_ops.connectors.sql.driver import Login
from pca_ops.connectors.sql.statement import Among, Sql, Value
from pca_ops.errors import DataError, OptionError, PCAError, StorageError

_OBJECT_BYTES = 40  # what a number takes as a Python object in a row
_ROWS_AT_ONCE = 32  # So few that a batch still ends near its size where rows suddenly grow long.


class AlchemyDriver:
    """A database whose driver cancels in another way, or tells more of its errors, subclasses this."""

    def __init__(self, login: Login, **connect_args: object) -> None:
        self.control, self.where = login.control, login.where
        options: dict[str, Any] = {"creator": login.connect} if login.connect else {"connect_args": connect_args}
        try:
            self.engine = sa.create_engine(login.url, poolclass=sa.NullPool, hide_parameters=True, **options)
            with self.control.interruptible(self.cancel):
                self.connection = self.engine.connect()
        except sa.exc.DBAPIError as error:
            raise self._translated(error) from None
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise self.not_installed(error) from None
        except (TypeError, ValueError, AttributeError, OverflowError, sa.exc.ArgumentError) as error:
            raise OptionError(f"The driver does not take an option of {self.where}: {error}") from None
        except FileNotFoundError as error:
            raise OptionError(f"A file that an option of {self.where} names is missing: {error}") from None
        except PCAError:
            raise
        except Exception as error:  # A hook may raise anything, as when the issuer of its token is down.
            raise StorageError(f"Cannot connect to {self.where}: {error}") from None
        self.native: Any = self.connection.connection.driver_connection

    def not_installed(self, error: Exception) -> PCAError:
        """The error for a URL whose driver cannot be imported."""
        return OptionError(f"No driver is installed for {self.where}: {error}")

    def error_type(self, error: sa.exc.DBAPIError) -> type[PCAError]:
        """StorageError for what a retry may mend."""
        is_outage = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.InternalError)
        return StorageError if is_outage or error.connection_invalidated else DataError

    def cancel(self) -> None:
        """End the running statement, from another thread."""
        self.native.cancel()

    def close(self) -> None:
        with suppress(Exception):
            self.connection.close()

    def execute(self, statement: Sql | str) -> None:
        with self.guarded():
            self.connection.execute(_clause(statement))

    def fetch(self, statement: Sql | str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self.guarded():
            rows = self.connection.execute(_first(statement, limit) if limit else _clause(statement))
            return [tuple(row) for row in rows]

    def description(self, query: Sql) -> list[tuple[str, object]]:
        """The name and the driver's type code of each column, without running the query."""
        with self.guarded(), self.connection.execute(_first(query, 0)) as result:
            return [(name, code) for name, code, *_ in result.cursor.description]

    def rows(self, query: Sql, sized: Sequence[int], most_bytes: int) -> Generator[list[Any]]:
        """The query's rows, a few megabytes at a time. `sized` are the places of the columns that may be long."""
        with self.guarded():
            result = self.connection.execute(_clause(query), execution_options={"stream_results": True})
            try:
                held: list[Any] = []
                size = 0
                while part := result.fetchmany(_ROWS_AT_ONCE):
                    held += part
                    size += len(part) * len(part[0]) * _OBJECT_BYTES
                    for place in sized:
                        size += sum(map(length_hint, map(itemgetter(place), part)))
                    if size >= most_bytes:
                        yield held
                        held, size = [], 0
                if held:
                    yield held
            except BaseException:
                with suppress(Exception):  # Or closing the cursor would first read every row that is left.
                    self.cancel()
                    result.close()
                raise

    def batches(
        self, query: Sql, names: list[str], readers: Mapping[str, ToArrow], sized: list[str], most_bytes: int
    ) -> Generator[pa.RecordBatch]:
        """Of a query whose columns are `names`, those that have a reader."""
        with closing(self.rows(query, list(map(names.index, sized)), most_bytes)) as parts:
            for rows in parts:
                values = dict(zip(names, zip(*rows, strict=True), strict=True))
                columns = [to_arrow(values[name]) for name, to_arrow in readers.items()]
                yield pa.RecordBatch.from_arrays(columns, list(readers))

    def load(self, insert: str, columns: Sequence[Sequence[Any]]) -> None:
        """Insert rows, given by column. `insert` is the statement up to its VALUES."""
        places = [piece for _ in columns for piece in (", ", Value(None))][1:]
        compiled = _clause(Sql(f"{insert} VALUES (", *places, ")")).compile(self.engine)
        rows: Any = list(zip(*columns, strict=True))
        if not compiled.positional:
            names = list(compiled.params)
            rows = [dict(zip(names, row, strict=True)) for row in rows]
        with self.guarded():
            self.connection.exec_driver_sql(str(compiled), rows)

    @contextmanager
    def inspector(self) -> Iterator[sa.Inspector]:
        """SQLAlchemy's view of the catalog, with nothing cached."""
        with self.guarded():
            yield sa.inspect(self.connection)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Translate the block's errors, and let a stop cancel it."""
        try:
            with self.control.interruptible(self.cancel):
                yield
        except sa.exc.DBAPIError as error:
            raise self._translated(error) from None
        except (sa.exc.UnreflectableTableError, sa.exc.NoSuchTableError) as error:
            raise DataError(f"The database, for {self.where}: {error}") from None
        except (sa.exc.StatementError, OverflowError, UnicodeError, TypeError, NotImplementedError) as error:
            cause = getattr(error, "orig", error)
            raise DataError(f"The driver cannot carry a value of {self.where}: {cause}") from None

    def _translated(self, error: sa.exc.DBAPIError) -> PCAError:
        return self.error_type(error)(f"The database, for {self.where}: {error.orig}")


def _clause(statement: Sql | str) -> sa.TextClause:
    pieces: list[str] = []
    binds: list[sa.BindParameter[Any]] = []
    for part in Sql(statement).parts:
        name = f"p{len(binds)}"
        if isinstance(part, str):
            pieces.append(part.replace(":", "\\:"))
        elif isinstance(part, Among):
            pieces.append(f" NOT IN :{name} " if part.negated else f" IN :{name} ")
            binds.append(sa.bindparam(name, part.values, expanding=True))
        else:
            pieces.append(f" :{name} ")
            binds.append(sa.bindparam(name, part.value))
    return sa.text("".join(pieces)).bindparams(*binds)


def _first(query: Sql | str, limit: int) -> sa.Select[Any]:
    return sa.select(sa.text("*")).select_from(_clause(query).columns().subquery("q")).limit(limit)
