"""A large PostgreSQL table through several connections that share a snapshot, since each gets one server core."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

import pyarrow as pa

from pca_ops.data.budget import Budget
from pca_ops.errors import PCAError

if TYPE_CHECKING:
    from pca_ops.connectors.sql.postgres import PostgresSession

_MAX_CONNECTIONS = 4
_MIN_RANGES = 8
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Only a plain table's rows are all in its own pages, and only since version 14 is a range of them quick to find.
_PAGES = """SELECT pg_relation_size(c.oid) / current_setting('block_size')::int FROM pg_class c
            JOIN pg_am a ON a.oid = c.relam AND a.amname = 'heap'
            WHERE c.oid = to_regclass(:t) AND c.relkind = 'r' AND NOT c.relhassubclass
            AND current_setting('server_version_num')::int >= 140000"""


def read_table(
    session: PostgresSession, table: str, select: str, width: int, budget: Budget
) -> Generator[pa.RecordBatch]:
    """The rows of `select`, which ends in the quoted `table`, in the table's own order."""
    readers = min(budget.threads, _MAX_CONNECTIONS)
    # Rows of NULLs are the smallest in a page, and as large as any once read.
    most_from_a_page = 8192 // (28 + width // 8) * 12 * width
    step = max(1, budget.memory // (4 * readers) // most_from_a_page)
    with ExitStack() as exits:
        idle: SimpleQueue[PostgresSession] = SimpleQueue()
        pages = 0
        with suppress(PCAError):  # Where the server or the role allows fewer connections, those will do.
            pages = sum(count for (count,) in session.fetch(_PAGES, {"t": table}))
            if readers > 1 and pages >= _MIN_RANGES * step:
                _join_snapshot(session, table, readers, idle, exits)
        if idle.empty():
            exits.close()
            yield from session.batches(select)
            return

        def read(start: int) -> list[pa.RecordBatch]:
            # The table may have grown since it was measured.
            end = f" AND ctid < '({start + step},0)'" if start + step < pages else ""
            reader = idle.get()
            try:
                return list(reader.batches(f"{select} WHERE ctid >= '({start},0)'{end}"))
            finally:
                idle.put(reader)

        pool = ThreadPoolExecutor(readers := idle.qsize())
        exits.callback(pool.shutdown, cancel_futures=True)
        pending: deque[Future[list[pa.RecordBatch]]] = deque()
        for start in range(0, pages, step):
            pending.append(pool.submit(read, start))
            if len(pending) > readers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _join_snapshot(
    first: PostgresSession, table: str, count: int, joined: SimpleQueue[PostgresSession], exits: ExitStack
) -> None:
    exits.callback(_end, first)
    # The lock comes before the snapshot, to which a table that was truncated meanwhile would look empty.
    first.execute(_BEGIN, {})
    first.execute(f"LOCK TABLE {table} IN ACCESS SHARE MODE", {})
    ((snapshot,),) = first.fetch("SELECT pg_export_snapshot()", {})
    joined.put(first)
    for _ in range(count - 1):
        other = exits.enter_context(closing(first.another()))
        other.execute(_BEGIN, {})
        other.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'", {})
        # To wait behind someone who waits for the first connection would never end.
        other.execute(f"LOCK TABLE {table} IN ACCESS SHARE MODE NOWAIT", {})
        joined.put(other)


def _end(session: PostgresSession) -> None:
    with suppress(PCAError):
        session.execute("ROLLBACK", {})
