"""The main process of a server. It holds the socket, and starts, replaces and stops the workers."""

import errno
import logging
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import cast

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.processes import Process, start_process
from gramshard.runtime.signals import catch_stop_requests
from gramshard.runtime.threads import usable_cores
from gramshard.serving.settings import SHUTDOWN_SECONDS, ServeSettings
from gramshard.serving.worker import run_worker

_logger = logging.getLogger(__name__)


def serve(settings: ServeSettings, on_ready: Callable[[str, int], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in flight.

    `on_ready` gets the address and the port, once every worker has loaded the model.
    """
    with (
        catch_stop_requests() as stop,
        _listen(settings.host, settings.port) as listener,
        tempfile.TemporaryDirectory(prefix="gramshard-metrics-") as metrics_folder,
        closing(_Workers(settings, listener, metrics_folder)) as workers,
    ):
        for _ in range(settings.workers):
            workers.start()
        while not stop.requested:
            for pipe in workers.with_news():
                if not stop.requested and workers.attend(pipe):
                    on_ready(*listener.getsockname()[:2])


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda x: x[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            problem = f"Port {port} of {host} is in use. Free it, or pass another --port."
        elif number == errno.EACCES:
            problem = f"This user may not listen on port {port}. Pass a --port from 1024 up."
        else:
            problem = f"--host {host} is not an address of this machine, such as 127.0.0.1."
        raise GramshardError(problem) from error


class _Workers:
    """The worker processes, each known by the pipe on which it reports."""

    def __init__(self, settings: ServeSettings, listener: socket.socket, metrics: str) -> None:
        self._settings, self._listener = settings, listener
        threads = os.getenv("OMP_NUM_THREADS") or str(max(1, usable_cores() // settings.workers))
        self._environment = {"PROMETHEUS_MULTIPROC_DIR": metrics, "OMP_NUM_THREADS": threads}
        self._processes: dict[Connection, Process] = {}
        self._ready: set[Connection] = set()
        self._has_started = False

    def start(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            shared = [theirs.fileno(), self._listener.fileno()]
            argument = " ".join(map(str, shared))
            self._processes[ours] = start_process(run_worker, argument, self._environment, shared)
            ours.send(self._settings)

    def with_news(self) -> list[Connection]:
        """Wait briefly for workers that have loaded the model, failed to, or died."""
        return cast(list[Connection], wait(list(self._processes), timeout=0.1))

    def attend(self, pipe: Connection) -> bool:
        """Act on a worker's news, and return whether it completes the server's start."""
        try:
            error = pipe.recv()
        except (EOFError, ConnectionError):
            error = GramshardError("A worker process died, perhaps for lack of memory.")
        if error:
            self._replace(pipe, error)
            return False
        self._ready.add(pipe)
        if self._has_started or len(self._ready) < self._settings.workers:
            return False
        self._has_started = True
        return True

    def _replace(self, pipe: Connection, error: Exception) -> None:
        """Replace a worker that was serving. One that could not start would only fail again."""
        _end(self._processes.pop(pipe), 0)
        pipe.close()
        if pipe in self._ready:
            self._ready.remove(pipe)
            _logger.warning("%s Another is starting.", error)
            self.start()
        elif self._has_started and self._processes:
            _logger.warning("A new worker could not start, so the others go on alone: %s", error)
        else:
            raise error

    def close(self) -> None:
        self._listener.close()  # so that new connections are refused, and not left waiting
        for process in self._processes.values():
            process.terminate()
        deadline = time.monotonic() + SHUTDOWN_SECONDS + 2
        for process in self._processes.values():
            _end(process, deadline - time.monotonic())


def _end(process: Process, patience: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(patience)
    process.kill()
    process.wait()
