"""A large table through several connections that share a snapshot, since each gets one server core."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress

import pyarrow as pa

from pca_ops.connectors.sql.dialect import batch_bytes
from pca_ops.connectors.sql.postgres.driver import PostgresDriver
from pca_ops.connectors.sql.statement import Sql, Value
from pca_ops.data.budget import Budget
from pca_ops.errors import PCAError

_MAX_CONNECTIONS = 4
_MIN_RANGES = 8
_JOIN_SECONDS = 3  # A pooler that has no session to spare makes a connection wait, rather than refuse it.
_SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Only a plain table's rows are all in its own pages, and only since version 14 is a range of them quick to find.
_PAGES = """SELECT pg_relation_size(c.oid) / current_setting('block_size')::int FROM pg_class c
            JOIN pg_am a ON a.oid = c.relam AND a.amname = 'heap'
            WHERE c.relkind = 'r' AND NOT c.relhassubclass
            AND current_setting('server_version_num')::int >= 140000 AND c.oid = to_regclass("""


def read_table(
    driver: PostgresDriver, table: str, select: str, width: int, budget: Budget
) -> Generator[pa.RecordBatch]:
    """The rows of `select`, which ends in the quoted `table`, in the table's own order."""
    wanted = min(budget.threads, _MAX_CONNECTIONS)
    share = budget.memory // (4 * wanted)
    # Rows of NULLs are the smallest in a page, and as large as any once read.
    most_from_a_page = 8192 // (28 + width // 8) * 12 * width
    step = max(1, share // most_from_a_page)
    with ExitStack() as exits:
        drivers: list[PostgresDriver] = []
        pages = 0
        with suppress(PCAError):  # Where the role may not lock the table, one connection will do.
            pages = sum(count for (count,) in driver.fetch(Sql(_PAGES, Value(table), ")")))
            if wanted > 1 and pages >= _MIN_RANGES * step:
                drivers = _share_snapshot(driver, table, wanted, exits)
        if not drivers:
            exits.close()
            yield from driver.batches(select, batch_bytes(budget))
            return
        queries = [f"{select} WHERE ctid >= '({start},0)'" for start in range(0, pages, step)]
        for index in range(len(queries) - 1):  # The last has no end, since the table may have grown.
            queries[index] += f" AND ctid < '({(index + 1) * step},0)'"
        yield from _in_order(drivers, deque(queries), share, batch_bytes(budget))


class _Range:
    """A query that is read ahead, up to a size: long values lie outside the pages, so their number sets no bound."""

    def __init__(self, driver: PostgresDriver, query: str, most_bytes: int) -> None:
        self.driver, self.rest = driver, driver.batches(query, most_bytes)
        self.head: deque[pa.RecordBatch] = deque()

    def read_ahead(self, share: int) -> bool:
        """Returns whether that was all of it."""
        for batch in self.rest:
            self.head.append(batch)
            share -= batch.nbytes
            if share < 0:
                return False
        return True


def _in_order(
    drivers: list[PostgresDriver], queries: deque[str], share: int, most_bytes: int
) -> Generator[pa.RecordBatch]:
    pending: deque[tuple[_Range, Future[bool]]] = deque()
    pool = ThreadPoolExecutor(len(drivers))

    def start_next(driver: PostgresDriver) -> None:
        if queries:
            started = _Range(driver, queries.popleft(), most_bytes)
            pending.append((started, pool.submit(started.read_ahead, share)))

    try:
        for driver in drivers:
            start_next(driver)
        while pending:
            current, ahead = pending[0]
            if is_whole := ahead.result():
                start_next(current.driver)
            while current.head:
                yield current.head.popleft()
            if not is_whole:
                yield from current.rest
                start_next(current.driver)
            pending.popleft()
    finally:
        pool.shutdown(cancel_futures=True)
        for unfinished, _ in pending:
            unfinished.rest.close()


def _share_snapshot(first: PostgresDriver, table: str, wanted: int, exits: ExitStack) -> list[PostgresDriver]:
    """As many connections as the server, the role and any pooler allow."""
    exits.enter_context(first.transaction(_SNAPSHOT, end="ROLLBACK"))
    # The lock comes before the snapshot, to which a table that was truncated meanwhile would look empty.
    first.execute(f"LOCK TABLE {table} IN ACCESS SHARE MODE")
    ((snapshot,),) = first.fetch("SELECT pg_export_snapshot()")
    drivers = [first]
    while len(drivers) < wanted:
        joining: Future[tuple[PostgresDriver, ExitStack] | None] = Future()
        threading.Thread(target=_join, args=(first, snapshot, table, joining), daemon=True).start()
        if not wait([joining], _JOIN_SECONDS).done:
            joining.add_done_callback(_leave)
            break
        if not (joined := joining.result()):
            break
        exits.callback(_leave, joining)
        drivers.append(joined[0])
    return drivers


def _join(
    first: PostgresDriver, snapshot: str, table: str, outcome: Future[tuple[PostgresDriver, ExitStack] | None]
) -> None:
    joined = None
    with suppress(PCAError), ExitStack() as exits:
        other = exits.enter_context(closing(first.another()))
        exits.enter_context(other.transaction(_SNAPSHOT, end="ROLLBACK"))
        other.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        # To wait behind someone who waits for the first connection would never end.
        other.execute(f"LOCK TABLE {table} IN ACCESS SHARE MODE NOWAIT")
        joined = other, exits.pop_all()
    outcome.set_result(joined)


def _leave(joining: Future[tuple[PostgresDriver, ExitStack] | None]) -> None:
    if joined := joining.result():
        with suppress(PCAError):
            joined[1].close()
