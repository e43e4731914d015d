"""Ctrl-C and SIGTERM as a request to stop at a safe point."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass


class Interrupted(KeyboardInterrupt):
    """The job stopped on request. Its message says what was kept."""


@dataclass
class StopRequest:
    """Records whether a signal has asked the job to stop."""

    requested: bool = False


@contextmanager
def catch_stop_requests() -> Iterator[StopRequest]:
    """Record Ctrl-C and SIGTERM without acting on them, since launchers often send one twice."""
    request = StopRequest()
    with _handling((signal.SIGINT, signal.SIGTERM), lambda *_: setattr(request, "requested", True)):
        yield request


def sigterm_as_ctrl_c() -> AbstractContextManager[None]:
    """Make SIGTERM raise `KeyboardInterrupt` within the block."""
    return _handling((signal.SIGTERM,), signal.default_int_handler)


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[..., object] | int) -> Iterator[None]:
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if can_handle}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Block SIGINT. A process started meanwhile inherits that from its first instruction on."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def ctrl_c_reserved() -> Iterator[None]:
    """Keep Ctrl-C from processes started in the block, and undo any handler that it installs."""
    handler = signal.getsignal(signal.SIGINT) or signal.SIG_DFL
    with ctrl_c_blocked(), _handling((signal.SIGINT,), handler):
        yield
