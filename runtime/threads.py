"""Work on other threads. It pays where the work is compiled loops or Arrow, which free the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may use, after affinity masks and container quotas."""
    from loky import cpu_count  # which a lone prediction need not import

    return int(cpu_count())


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int, depth: int) -> Iterator[R]:
    """`map` on this many threads, `depth` items ahead. An error comes where its item would have."""
    pool = ThreadPoolExecutor(threads, "gramshard-map")
    pending: deque[Future[R]] = deque()
    try:
        for future in _submitted(pool, work, items):
            pending.append(future)
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T]
) -> Iterator[Future[R]]:
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


class ThreadTeam:
    """Threads that share one short piece of work at a time with the caller."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(max(1, size - 1), "gramshard-team")

    def run(self, work: Callable[[int], object], shares: int) -> None:
        others = [self._pool.submit(work, share) for share in range(1, shares)]
        work(0)
        for other in others:
            other.result()
