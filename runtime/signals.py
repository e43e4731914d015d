"""Ctrl-C and SIGTERM as a request to stop at a safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Interrupted(KeyboardInterrupt):
    """The job stopped on request. Its message says what was kept."""


@dataclass
class StopRequest:
    made: bool = False


@contextmanager
def catch_stop_requests() -> Iterator[StopRequest]:
    """Note the signals rather than act on them. Launchers often send one twice."""
    request = StopRequest()
    can_handle = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_handle else ()
    previous = {n: signal.signal(n, lambda *_: setattr(request, "made", True)) for n in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """A process started inside inherits the block, from its first instruction on."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
