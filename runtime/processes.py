"""Worker processes that need no `__main__` guard, open no port and never outlive their parent."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

from loky import ProcessPoolExecutor as ProcessPool
from loky import cpu_count

from gramshard.runtime.imports import collect_garbage_rarely, hide
from gramshard.schemas.errors import PassingError

__all__ = ["ProcessPool", "exit_with_parent", "process_pool", "usable_cores"]

_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # or it takes a vocabulary for a leak, and restarts
    "OPENBLAS_NUM_THREADS": "1",  # idle ones spin while NumPy is imported
    # glibc would hand each large array back to the kernel, and pay page faults for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}


def usable_cores() -> int:
    """The cores that this process may use, after affinity masks and container quotas."""
    return int(cpu_count())


@contextmanager
def process_pool(workers: int, hidden_modules: Sequence[str] = ()) -> Iterator[ProcessPool]:
    """A pool whose workers are killed on leaving. They cannot import `hidden_modules`."""
    start = (os.getpid(), hidden_modules)
    pool = ProcessPool(workers, initializer=_start_worker, initargs=start, env=_ENVIRONMENT)
    try:
        yield pool
    except BrokenExecutor as error:
        raise PassingError(
            "A worker process died, perhaps for lack of memory. Run the command again, "
            "with fewer processes if it happens twice."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(parent: int, hidden_modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with_parent(parent)
    hide(*hidden_modules)
    collect_garbage_rarely()


def exit_with_parent(parent: int) -> None:
    """End this process soon after that one ends, be it by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
