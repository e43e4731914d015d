"""Thread helpers. They pay off for compiled loops and Arrow, which release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """Return how many cores this process may use, given affinity masks and container quotas."""
    from loky import cpu_count  # imported late, since a single prediction does not need it

    return int(cpu_count())


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int, depth: int) -> Iterator[R]:
    """Work like `map` on threads, up to `depth` items ahead. Errors are raised in item order."""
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
    """Yield a future for each item. An error from `items` becomes a final, failed future."""
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


class ThreadTeam:
    """Threads that split one short task at a time with the calling thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(max(1, size - 1), "gramshard-team")

    def run(self, work: Callable[[int], object], shares: int) -> None:
        """Call `work(i)` for each `i` in `range(shares)` in parallel, and wait for all of them."""
        others = [self._pool.submit(work, share) for share in range(1, shares)]
        work(0)
        for other in others:
            other.result()
