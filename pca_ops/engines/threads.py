"""Work on threads, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from pca_ops.linalg.rows import T, merge_optional


def in_order(tasks: Iterable[Callable[[], T]], workers: int, threads: int) -> Generator[T]:
    """Each task's result, in the tasks' order, so that sums round the same way on every run."""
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
    with threadpool_limits(max(1, threads // workers), "blas"), ThreadPoolExecutor(workers - 1) as pool:
        pending: deque[tuple[Callable[[], T], Future[T]]] = deque()
        try:
            # This thread reads the rows, and is the last worker whenever it has read far enough ahead.
            for task in tasks:
                pending.append((task, pool.submit(task)))
                if sum(not future.done() for _, future in pending) > workers:
                    _help(pending)
                while pending and (len(pending) > 2 * workers or pending[0][1].done()):
                    yield pending.popleft()[1].result()
            while pending:
                _help(pending)
                yield pending.popleft()[1].result()
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _keep_freed_blocks() -> None:
    """glibc returns each freed block to the system, to fault it in again, until it has seen a larger one freed."""
    np.empty(31_000_000, np.uint8)


def _help(pending: deque[tuple[Callable[[], T], Future[T]]]) -> None:
    """Run the last task here, unless a worker has begun it."""
    task, future = pending[-1]
    if future.cancel():
        outcome: Future[T] = Future()
        pending[-1] = task, outcome
        try:
            outcome.set_result(task())
        except Exception as error:  # An earlier row's error comes first.
            outcome.set_exception(error)


def merge_all(merge: Callable[[T, T], T], results: Generator[T | None]) -> T | None:
    merged = None
    with closing(results):
        for result in results:
            merged = merge_optional(merge, merged, result)
            del result  # It may be a large matrix, and the next is already being made.
    return merged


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
