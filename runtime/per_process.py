"""A cached property for what cannot cross into another process, such as a lock or GPU memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class _Cached(Generic[T]):
    pid: int | None = None
    value: T | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cached, ()


class per_process(Generic[T]):
    """As `cached_property`, but a forked child, a deep copy and a pickle each compute their own."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._key = compute, f"_cached_{compute.__name__}"

    def __get__(self, instance: object, _: type) -> T:
        if instance is None:  # as `help` asks
            return self  # type: ignore[return-value]
        cached: _Cached[T] | None = vars(instance).get(self._key)
        if cached is None or cached.pid != os.getpid():
            cached = vars(instance)[self._key] = _Cached(os.getpid(), self._compute(instance))
        assert cached.value is not None
        return cached.value
