"""A table as a target: rows wait in a spool, then replace the partition's in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from pca_ops.connectors.source import Source
from pca_ops.connectors.sql.databases import Connect, writable
from pca_ops.connectors.sql.records import RECORDS_SUFFIX
from pca_ops.connectors.sql.replacing import TableReplacement
from pca_ops.connectors.sql.side_tables import SIDE_COLUMNS
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.connectors.sql.text import TableName
from pca_ops.connectors.target import Part, Replacement
from pca_ops.data.spool import Spool

_SPOOL_MEMORY = 48_000_000


class TableTarget:
    """Connects for each step, since a connection left idle through a long fit may be cut."""

    def __init__(self, connect: Connect, table: TableName, spool_bytes: int) -> None:
        self._connect, self._table = connect, table
        self._spool_bytes = min(spool_bytes, _SPOOL_MEMORY)

    def is_read_by(self, source: Source) -> bool:
        if not isinstance(source, SqlSource):
            return False
        tables = [self._table, *map(self._table.with_suffix, [*SIDE_COLUMNS, RECORDS_SUFFIX])]
        with closing(writable(self._connect())) as dialect:
            written = [address for table in tables if (address := dialect.address(table))]
        return bool(written) and any(read.shows(address) for read in source.tables_read() for address in written)

    def check(self, replacement: Replacement) -> None:
        with closing(writable(self._connect())) as dialect:
            TableReplacement(dialect, self._table, replacement).check()

    @contextmanager
    def writer(self, replacement: Replacement) -> Iterator[_Writer]:
        with closing(Spool(self._spool_bytes)) as spool:
            yield _Writer(self, replacement, spool)

    def clear(self, replacement: Replacement) -> None:
        with closing(writable(self._connect())) as dialect, dialect.transaction(self._table):
            TableReplacement(dialect, self._table, replacement).clear()

    def publish(self, replacement: Replacement, batches: Iterator[pa.RecordBatch]) -> None:
        """Replace the partition's rows with these."""
        self.replace_partitions([Part(replacement, lambda: batches)])

    def replace_partitions(self, parts: Sequence[Part]) -> None:
        """All in one transaction."""
        replacement = parts[0].replacement
        with closing(writable(self._connect())) as dialect, dialect.transaction(self._table):
            TableReplacement(dialect, self._table, replacement).create_what_is_absent()
            # Looked at anew, since in some databases the lock is let go of around a CREATE.
            TableReplacement(dialect, self._table, replacement).write(parts)
            dialect.driver.control.check()


@dataclass(frozen=True)
class _Writer:
    target: TableTarget
    replacement: Replacement
    spool: Spool
    kept: list[Callable[[], pa.RecordBatch]] = field(default_factory=list)

    def write(self, batch: pa.RecordBatch) -> None:
        self.kept.append(self.spool.keep_batch(batch))

    def publish(self) -> None:
        self.target.publish(self.replacement, (fetch() for fetch in self.kept))
