"""Loops that numba compiles on first use, caches on disk, and runs without the GIL.

numba takes a third of a second to import, so only a process that calls such a loop imports it.
"""

import inspect
import os
import threading
from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
P = ParamSpec("P")
T = TypeVar("T")


class ArrayType(NamedTuple):
    """The type of a compiled loop's array argument, which is always contiguous."""

    dtype: type
    dimensions: int = 1
    writable: bool = False


# A loop's annotations are its only signature. A read-only argument is converted to fit it.
Bools = Annotated[Array, ArrayType(np.bool_)]
Bytes = Annotated[Array, ArrayType(np.uint8)]
Ints = Annotated[Array, ArrayType(np.int32)]
Longs = Annotated[Array, ArrayType(np.int64)]
LongMatrix = Annotated[Array, ArrayType(np.int64, 2)]
Floats = Annotated[Array, ArrayType(np.float32)]
Matrix = Annotated[Array, ArrayType(np.float32, 2)]
OutBools = Annotated[Array, ArrayType(np.bool_, writable=True)]
OutBytes = Annotated[Array, ArrayType(np.uint8, writable=True)]
OutInts = Annotated[Array, ArrayType(np.int32, writable=True)]
OutIntMatrix = Annotated[Array, ArrayType(np.int32, 2, writable=True)]
OutLongs = Annotated[Array, ArrayType(np.int64, writable=True)]
OutLongMatrix = Annotated[Array, ArrayType(np.int64, 2, writable=True)]
OutFloats = Annotated[Array, ArrayType(np.float32, writable=True)]
OutMatrix = Annotated[Array, ArrayType(np.float32, 2, writable=True)]

_compiling = threading.RLock()
# A child forked while another thread compiles would inherit this lock, and numba's, for good.
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


class compiled(Generic[P, T]):
    """Decorates a loop, which checks no bounds, and may call other compiled loops.

    numba recompiles it only when its own file changes, so what it uses from others must not change.
    """

    def __init__(self, function: Callable[P, T]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._kinds = [getattr(x.annotation, "__metadata__", [x.annotation])[0] for x in parameters]
        self._dtypes = [
            kind.dtype if isinstance(kind, ArrayType) and not kind.writable else None
            for kind in self._kinds
        ]
        self._dispatcher: Any = None
        self._fits = False  # whether it is loaded, and no argument has yet needed converting

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> T:
        if self._fits:
            try:
                return self._dispatcher(*arguments)  # type: ignore[no-any-return]
            except (TypeError, ValueError):  # numba is slow to refuse, so it is asked only once
                self._fits = False
        converted = [
            np.ascontiguousarray(argument, dtype) if dtype else argument
            for argument, dtype in zip(arguments, self._dtypes, strict=True)
        ]
        result: T = (self._dispatcher or self._load())(*converted)
        return result

    @property
    def _numba_type_(self) -> Any:
        """numba looks this up when another compiled loop calls this one."""
        return self._load()._numba_type_

    def _load(self) -> Any:
        from gramshard.runtime.numba_backend import compile_loop

        with _compiling:
            if not self._dispatcher:
                self._dispatcher, self._fits = compile_loop(self._function, self._kinds), True
        return self._dispatcher


def prefetch(array: Array, at: Any) -> None:
    """In a compiled loop, start loading the cache line of this place in the flattened array."""


@compiled
def _nothing() -> None:
    pass


def start_numba() -> None:
    """Pay the fixed cost of the first loop now, while this process would otherwise be idle."""
    _nothing()
