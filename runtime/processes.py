"""Worker processes that need no `__main__` guard, open no port and never outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from importlib import import_module

from loky import ProcessPoolExecutor as ProcessPool

from gramshard.runtime.tuning import tune_process
from gramshard.schemas.errors import PassingError

__all__ = ["ProcessPool", "early_worker", "exit_with_parent", "process_pool"]

# Or loky takes a worker's vocabulary for a leak, and restarts it with a warning.
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_started_early: list[ProcessPool] = []


@contextmanager
def process_pool(workers: int) -> Iterator[ProcessPool]:
    """A pool whose workers are killed on leaving."""
    pool = _started_early.pop() if workers == 1 and _started_early else _new_pool(workers)
    try:
        yield pool
    except BrokenExecutor as error:
        raise PassingError(
            "A worker process died, perhaps for lack of memory. Run the command again, "
            "with fewer processes if it happens twice."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def early_worker(module: str) -> Iterator[None]:
    """The next pool of one gets a worker that imports `module` now, while this process does too."""
    _started_early.append(pool := _new_pool(1))
    try:
        pool.submit(_import, module)
        yield
    finally:
        _started_early.clear()
        pool.shutdown(kill_workers=True)


def _new_pool(workers: int) -> ProcessPool:
    start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    return ProcessPool(workers, env=_ENVIRONMENT, **start)


def _import(module: str) -> None:
    import_module(module)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    exit_with_parent(parent)
    tune_process()


def exit_with_parent(parent: int) -> None:
    """End this process soon after that one ends, be it by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
