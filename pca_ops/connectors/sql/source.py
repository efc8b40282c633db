"""A table or a query as a source. It runs once; the engine spools it for any later pass."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import pyarrow as pa

from pca_ops.connectors.source import Chunk
from pca_ops.connectors.sql.session import Query, Session
from pca_ops.connectors.sql.text import TableName
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.data.spool import Spool
from pca_ops.errors import OptionError
from pca_ops.spec.locations import QueryLocation, TableLocation


class SqlSource:
    row_count: int | None = None

    def __init__(self, session: Session, location: TableLocation | QueryLocation) -> None:
        if isinstance(location, QueryLocation) and location.sql.endswith(".sql"):
            raise OptionError(f"Only the Airflow operator loads a file such as {location.sql}. Give the query's text.")
        self._session, self._name = session, str(location)
        if isinstance(location, QueryLocation):
            self._query = Query(None, location.sql, location.parameters)
        else:
            table = TableName.parse(location.table)
            self._query = Query(table, f"SELECT * FROM {session.quote(table)}", {})
        self.schema = session.describe(self._query)

    def __str__(self) -> str:
        return self._name

    def tables_read(self) -> set[tuple[object, ...]]:
        return self._session.tables_read(self._query)

    def key_schema(self, selection: Selection) -> pa.Schema | None:
        return self._session.key_schema(selection.keys)

    def cheap_to_reread(self, selection: Selection, budget: Budget) -> bool:
        return False

    def chunks(self, selection: Selection, budget: Budget, spool: Spool | None) -> Generator[Chunk]:
        with closing(self._session.read(self._query, selection, budget)) as batches:
            yield from (Chunk.of(batch) for batch in batches if batch.num_rows)

    def verify(self) -> None:
        """A read sees one snapshot."""
