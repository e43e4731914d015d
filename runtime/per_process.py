"""A cached property for what cannot cross into another process, such as a lock or GPU memory."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _ByProcess(dict[int, T]):
    """Values by process id. A copy or a pickle of it is empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByProcess, ()


class per_process(Generic[T]):
    """Like `cached_property`, but a forked child, a deep copy and a pickle each recompute it.

    Threads that ask at the same time may each compute it, and all get the first result.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._key = compute, f"_cached_{compute.__name__}"

    def __get__(self, instance: object, _: type) -> T:
        if instance is None:  # accessed on the class, as by `help`
            return self  # type: ignore[return-value]
        cached: _ByProcess[T] = vars(instance).setdefault(self._key, _ByProcess())
        if (pid := os.getpid()) not in cached:
            cached.setdefault(pid, self._compute(instance))
        return cached[pid]
