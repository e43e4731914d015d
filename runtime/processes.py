"""Worker processes that need no `__main__` guard, open no port and never outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import resource_tracker
from typing import Any, TypeVar

from loky import ProcessPoolExecutor

from gramshard.runtime.errors import RetryableError
from gramshard.runtime.signals import ctrl_c_blocked
from gramshard.runtime.tuning import tune_process

T = TypeVar("T")

# Or loky takes a worker's vocabulary for a leak, and restarts it with a warning.
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


class ProcessPool:
    def __init__(self, workers: int) -> None:
        resource_tracker.ensure_running()  # if left to `submit`, its start would unblock Ctrl-C
        start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
        self._executor = ProcessPoolExecutor(workers, env=_ENVIRONMENT, **start)
        self._calls = self._executor._call_queue
        self._killing = threading.Lock()

    def submit(self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        with ctrl_c_blocked():  # the first call starts the workers, which cannot ignore it yet
            future: Future[T] = self._executor.submit(call, *arguments)
        return future

    def kill(self) -> None:
        """End the workers, and the threads that serve them. Any thread may call it, and again."""
        with self._killing:
            self._executor.shutdown(kill_workers=True)
            # loky does not wait for the daemon thread that feeds the workers. Cut off by the
            # program's end as it frees a semaphore, it would cause a warning of a leak.
            if self._calls and self._calls._thread:
                self._calls._reader.close()  # or a write to a full pipe would never end
                self._calls._thread.join()
            self._calls = None


_started_early: list[ProcessPool] = []


@contextmanager
def process_pool(workers: int) -> Iterator[ProcessPool]:
    """A pool whose workers are killed on leaving."""
    pool = _started_early.pop() if workers == 1 and _started_early else ProcessPool(workers)
    try:
        yield pool
    except BrokenExecutor as error:
        raise RetryableError(
            "A worker process died, perhaps for lack of memory. Run the command again, "
            "with fewer processes if it happens twice."
        ) from error
    finally:
        pool.kill()


@contextmanager
def early_worker(module: str) -> Iterator[None]:
    """The next pool of one gets a worker that imports `module` now, while this process does too."""
    _started_early.append(pool := ProcessPool(1))
    try:
        pool.submit(_import, module)
        yield
    finally:
        _started_early.clear()
        pool.kill()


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
