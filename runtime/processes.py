"""Child processes that need no `__main__` guard, open no port and never outlive their parent.

The standard library's pool imports the user's script again in each worker, and neither it nor
loky's has a public way to stop workers that are busy.
"""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any, TypeVar

from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.runtime.signals import ctrl_c_blocked
from gramshard.runtime.tuning import blocked_imports, tune_process

T = TypeVar("T")
Process = subprocess.Popen[bytes]
UNNEEDED = ("torch", "pandas", "scipy")  # see `blocked_imports`


def start_process(
    main: Callable[[str], None],
    argument: object,
    environment: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> Process:
    """Call `main(str(argument))` in a new interpreter. Ctrl-C is left to the parent to handle."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _run_child; _run_child()"]
    command += [f"{main.__module__}:{main.__name__}", str(argument), str(os.getpid())]
    env = {**os.environ, **(environment or {}), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with ctrl_c_blocked():
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env, pass_fds=pass_fds)


class ProcessPool:
    """Worker processes for gramshard's own functions. One thread waits for each running call."""

    def __init__(self, workers: int, blocked: Sequence[str] = UNNEEDED) -> None:
        self._threads = ThreadPoolExecutor(workers, "gramshard-pool")
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._processes = []
        for ours, theirs in (Pipe() for _ in range(workers)):
            with theirs:
                descriptor = theirs.fileno()
                argument = " ".join([str(descriptor), *blocked])
                self._processes.append(start_process(_serve, argument, pass_fds=[descriptor]))
            self._idle.put(ours)

    def submit(self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._threads.submit(self._call, call, arguments)

    def kill(self) -> None:
        """End the workers and their threads. Any thread may call it, any number of times."""
        for process in self._processes:
            process.kill()
            process.wait()
        self._threads.shutdown(cancel_futures=True)

    def _call(self, call: Callable[..., T], arguments: Sequence[Any]) -> Any:
        worker = self._idle.get()
        try:
            worker.send((call, arguments))
            result, error = worker.recv()
        except (EOFError, OSError) as lost:
            raise BrokenExecutor from lost
        finally:
            self._idle.put(worker)
        if error and not isinstance(error, GramshardError):  # whose message says it all
            error.add_note(f"In a worker process:\n{result}")
        if error:
            raise error
        return result


_started_early: list[ProcessPool] = []


@contextmanager
def process_pool(workers: int, blocked: Sequence[str] = UNNEEDED) -> Iterator[ProcessPool]:
    """Yield a pool whose workers are killed when the block ends. They cannot import `blocked`."""
    is_started = _started_early and (workers, blocked) == (1, UNNEEDED)
    pool = _started_early.pop() if is_started else ProcessPool(workers, blocked)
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
def early_worker(name: str) -> Iterator[None]:
    """Start the next one-worker pool now, so that it imports `module:name` in the meantime."""
    _started_early.append(pool := ProcessPool(1))
    try:
        pool.submit(resolve_name, name)
        yield
    finally:
        _started_early.clear()
        pool.kill()


def _run_child() -> None:
    main, argument, parent = sys.argv[1:]
    threading.Thread(target=_exit_with, args=(int(parent),), daemon=True).start()
    tune_process()
    resolve_name(main)(argument)


def _exit_with(parent: int) -> None:
    """End this process soon after its parent ends, even by `kill -9`."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _serve(argument: str) -> None:
    descriptor, *blocked = argument.split()
    parent = Connection(int(descriptor))
    with blocked_imports(*blocked), suppress(EOFError, ConnectionError):
        while True:
            parent.send(_outcome_of(*parent.recv()))


def _outcome_of(call: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Exception | None]:
    """Return the result and None, or else the traceback and the error."""
    try:
        return call(*arguments), None
    except Exception as error:
        return traceback.format_exc(), error
