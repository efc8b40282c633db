"""Work on threads, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from pca_ops.linalg.rows import merge_optional


@dataclass
class _Pending[T]:
    """A task, and the future of its result."""

    task: Callable[[], T]
    future: Future[T]


def in_order[T](tasks: Iterable[Callable[[], T]], workers: int, threads: int) -> Generator[T]:
    """Each task's result, in the tasks' order, so that sums round the same way on every run.

    At most `2 * workers + 1` tasks are drawn whose results have not been taken, which bounds the memory that they hold.
    """
    _keep_freed_blocks()
    tasks = iter(tasks)
    first = list(islice(tasks, 2))
    alone = len(first) < 2 or workers < 2
    tasks = chain(iter(first), tasks)
    del first
    if alone:
        yield from (task() for task in tasks)
        return
    # Workers that each start BLAS's own threads would fight over the cores.
    with threadpool_limits(max(1, threads // workers), "blas"), ThreadPoolExecutor(workers - 1, "pca-worker") as pool:
        pending: deque[_Pending[T]] = deque()
        try:
            # This thread reads the rows, and is the last worker whenever it has read far enough ahead.
            for task in tasks:
                pending.append(_Pending(task, pool.submit(task)))
                if sum(not waiting.future.done() for waiting in pending) > workers:
                    _help(pending)
                while pending and (len(pending) > 2 * workers or pending[0].future.done()):
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            pool.shutdown(cancel_futures=True)


def _first_result[T](pending: deque[_Pending[T]]) -> T:
    while not pending[0].future.done() and _help(pending):
        pass
    return pending.popleft().future.result()


def _help[T](pending: deque[_Pending[T]]) -> bool:
    """Run here the first task that no worker has begun. Returns whether there was one."""
    for waiting in pending:
        if waiting.future.cancel():
            waiting.future = Future()
            try:
                waiting.future.set_result(waiting.task())
            except Exception as error:  # An earlier row's error comes first.
                waiting.future.set_exception(error)
            return True
    return False


@cache
def _keep_freed_blocks() -> None:
    """glibc returns each freed block to the system, to fault it in again, until it has seen a larger one freed."""
    np.empty(31_000_000, np.uint8)


def merge_all[T](merge: Callable[[T, T], T], results: Generator[T | None]) -> T | None:
    """The results merged in their order, or None if each is None."""
    merged = None
    with closing(results):
        for result in results:
            merged = merge_optional(merge, merged, result)
            del result  # It may be a large matrix, and the next is already being made.
    return merged


def merge_alongside[T](merge: Callable[[T, T], T], results: Generator[T | None]) -> T | None:
    """As `merge_all`, on a thread of its own, so that this one goes on reading. One result waits at most."""
    with closing(results), ThreadPoolExecutor(1, "pca-merger") as merger:
        merged: Future[T | None] = merger.submit(lambda: None)
        for result in results:
            merged = merger.submit(merge_optional, merge, merged.result(), result)
            del result
        return merged.result()


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Hold Arrow and BLAS to the job's threads. Left alone, they count the host's cores, not the container's."""
    before = pa.cpu_count()
    if before <= threads:
        yield
        return
    pa.set_cpu_count(threads)
    try:
        with threadpool_limits(threads, "blas"):
            yield
    finally:
        pa.set_cpu_count(before)
