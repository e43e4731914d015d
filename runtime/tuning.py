"""Speed-ups for gramshard's own processes. None lasts in a program that imports gramshard."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Tune OpenBLAS, malloc, the GIL and the garbage collector. Call it before importing NumPy."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # its idle threads spin for 2**n cycles
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # a second heap costs a fifth more
    # glibc would hand each large array back to the kernel, and pay page faults for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
    sys.setswitchinterval(0.0002)  # a thread that leaves a compiled loop needs the GIL only briefly
    # Imports create millions of long-lived objects, and scanning those takes a fifth of their time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


@contextmanager
def paused_gc() -> Iterator[None]:
    """Create many objects that form no cycle, without the collections that they would set off.

    Those scan all of a program's objects, and would take longer than the creating.
    """
    if not gc.isenabled():  # by the program's choice, or by another thread, which will end it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class _Blocker(MetaPathFinder, Loader):
    """Makes every import of these modules fail.

    `sys.modules[name] = None` would be simpler, but Cython hands that None to its caller, and Arrow
    then crashes. The failure comes on loading, since callers of `find_spec` expect no error.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._names else None

    def exec_module(self, module: ModuleType) -> None:
        raise ModuleNotFoundError(f"This process does not use {module.__name__}.")


@contextmanager
def blocked_imports(*names: str) -> Iterator[None]:
    """Keep these modules from being imported. Use it only in a process that runs no user code.

    spaCy imports torch, numba imports SciPy, and Arrow and Beam import pandas, whenever they can.
    Each costs up to a second and a half, and none is of use to us there.
    """
    sys.meta_path.insert(0, _Blocker(names))
    try:
        yield
    finally:
        unblock_imports()


def unblock_imports() -> None:
    """Lift the block, before importing a library that does need those modules."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Blocker)]


def is_importable(name: str) -> bool:
    """Return whether a module is installed, and not blocked."""
    spec = find_spec(name)
    return bool(spec and not isinstance(spec.loader, _Blocker))
