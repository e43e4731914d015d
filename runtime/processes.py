"""Child processes that need no `__main__` guard, open no port and never outlive their parent.

The standard library's pool imports the user's script again in each worker, and neither it nor
loky's has a public way to stop workers that are busy.
"""

import gc
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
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
    """Worker processes for gramshard's own functions. One thread waits for each running call.

    The workers are forked from one new interpreter, so they share the cost of its imports.
    """

    def __init__(self, blocked: Sequence[str] = UNNEEDED) -> None:
        self._threads: ThreadPoolExecutor | None = None
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._control, theirs = Pipe()
        with theirs:
            argument = " ".join([str(theirs.fileno()), *blocked])
            self._server = start_process(_fork_workers, argument, pass_fds=[theirs.fileno()])
        self.on_first_call: list[Callable[[], object]] = []

    def preload(self, load: Callable[[], object]) -> None:
        """Have `load` called before the fork. It must start no thread, and not use a GPU or S3."""
        with suppress(ConnectionError):  # the first call will report a dead server
            self._control.send(load)

    def start(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers, "gramshard-pool")
        with suppress(ConnectionError):
            self._control.send(workers)
        for ours, theirs in (Pipe() for _ in range(workers)):
            with theirs, suppress(ConnectionError):
                send_handle(self._control, theirs.fileno(), self._server.pid)
            self._idle.put(ours)

    def submit(self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        assert self._threads
        while self.on_first_call:
            self.on_first_call.pop()()
        return self._threads.submit(self._call, call, arguments)

    def kill(self) -> None:
        """End the workers and their threads. Any thread may call it, any number of times."""
        if self._threads:
            with suppress(ConnectionError):
                self._control.send(None)  # the server kills the workers, and waits for them
        else:
            self._server.kill()
        self._server.wait()
        if self._threads:
            self._threads.shutdown()  # the calls that are left fail at once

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
def process_pool(
    workers: int, blocked: Sequence[str] = UNNEEDED, preloads: Sequence[Callable[[], object]] = ()
) -> Iterator[ProcessPool]:
    """Yield a pool whose workers are killed when the block ends. They cannot import `blocked`."""
    pool = _started_early.pop() if has_early_pool(blocked) else ProcessPool(blocked)
    try:
        for load in preloads:
            pool.preload(load)
        pool.start(workers)
        yield pool
    except BrokenExecutor as error:
        raise RetryableError(
            "A worker process died, perhaps for lack of memory. Run the command again, "
            "with fewer processes if it happens twice."
        ) from error
    finally:
        pool.kill()


@contextmanager
def early_pool(module: str, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Start the next pool now, so that it imports `module` and numba while this process starts.

    `meanwhile` is called on a thread once the pool has work, when this process would only wait.
    Its errors are dropped.
    """
    _started_early.append(pool := ProcessPool())
    with ThreadPoolExecutor(1) as thread:
        try:
            pool.on_first_call.append(partial(thread.submit, meanwhile))
            for name in (module, "numba"):
                pool.preload(partial(import_module, name))
            yield
        finally:
            _started_early.clear()
            pool.kill()


def has_early_pool(blocked: Sequence[str]) -> bool:
    return bool(_started_early) and blocked == UNNEEDED


def _run_child() -> None:
    main, argument, parent = sys.argv[1:]
    _exit_with(int(parent))
    tune_process()
    resolve_name(main)(argument)


def _exit_with(parent: int) -> None:
    """End this process soon after its parent ends, even by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _fork_workers(argument: str) -> None:
    """Run the preloads, fork as many workers as the pool asks for, and kill them when it ends."""
    descriptor, *blocked = argument.split()
    control, workers = Connection(int(descriptor)), []
    with blocked_imports(*blocked), suppress(EOFError, ConnectionError):
        gc.disable()  # nearly all that imports create lives on
        while callable(request := control.recv()):
            _outcome_of(request, ())  # a call that needs what failed will report it
        gc.freeze()  # or a collection would copy every shared page
        gc.enable()
        for _ in range(request):
            with Connection(recv_handle(control)) as caller:
                workers.append(
                    get_context("fork").Process(target=_serve, args=(caller, os.getpid()))
                )
                workers[-1].start()
        control.recv()
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()
    os._exit(0)  # the pool is waiting, and need not wait for the interpreter's clean-up


def _serve(caller: Connection, server: int) -> None:
    _exit_with(server)
    with suppress(EOFError, ConnectionError):
        while True:
            caller.send(_outcome_of(*caller.recv()))


def _outcome_of(call: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, Exception | None]:
    """Return the result and None, or else the traceback and the error."""
    try:
        return call(*arguments), None
    except Exception as error:
        return traceback.format_exc(), error
