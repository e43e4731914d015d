"""Settings of gramshard's own processes. A program that imports gramshard is left as it is."""

import atexit
import ctypes
import gc
import os
import sys
import traceback

# Libraries import what they find installed. Each of these costs a job up to a second and a half,
# and is of no use to it. By module: the importers that are told that it is missing.
_NEEDLESS = {
    "torch": ("thinc.",),
    "scipy": ("numba",),
    # Arrow's compiled code looks for it on behalf of whoever makes the first array.
    "pandas": ("apache_beam.", "gramshard.", "pyarrow.compute"),
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _Refusal:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _NEEDLESS:
            callers = (
                frame.f_globals.get("__name__", "")
                for frame, _ in traceback.walk_stack(sys._getframe(1))
            )
            importer = next((x for x in callers if "importlib" not in x), "")
            if importer.startswith(_NEEDLESS[name]):
                raise ModuleNotFoundError(f"{importer} can do without {name}.", name=name)


def tune_process() -> None:
    """Call it before NumPy is imported."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # its idle threads spin for 2**n cycles
    # glibc would hand each large array back to the kernel, and pay page faults for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
    sys.setswitchinterval(0.0002)  # a thread that leaves a compiled loop needs the GIL only briefly
    # Imports make millions of lasting objects, and a fifth of their time went to searching those.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if _Refusal not in sys.meta_path:
        sys.meta_path.insert(0, _Refusal)
