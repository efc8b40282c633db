"""Work on threads, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, islice

import pyarrow as pa
from threadpoolctl import threadpool_limits

from pca_ops.core.rows import T, merge_optional


def in_order(tasks: Iterable[Callable[[], T]], workers: int, threads: int) -> Generator[T]:
    """Each task's result, in the tasks' order, so that sums round the same way on every run."""
    tasks = iter(tasks)
    first = list(islice(tasks, 2))
    alone = len(first) < 2 or workers < 2
    tasks = chain(iter(first), tasks)
    del first
    if alone:
        yield from (task() for task in tasks)
        return
    # Workers that each start BLAS's own threads would fight over the cores.
    with threadpool_limits(max(1, threads // workers), "blas"), ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[T]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(task))
                while pending and (len(pending) > workers + 1 or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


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
