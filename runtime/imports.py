"""Libraries import what they find installed: spaCy takes torch, and Arrow and Beam take pandas.

That costs a job up to two seconds, for nothing. A library remembers what it did not find, so only
gramshard's own processes hide anything, and never a program that imports gramshard.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class _Refusal:
    names: tuple[str, ...]

    def find_spec(self, name: str, *_: object) -> None:
        if name in self.names:
            raise ModuleNotFoundError(f"{name} is of no use to this job.", name=name)


def hide(*names: str) -> None:
    """For the rest of this process, unless they are imported already."""
    sys.meta_path.insert(0, _Refusal(names))


@contextmanager
def hidden(*names: str) -> Iterator[None]:
    hide(*names)
    try:
        yield
    finally:
        sys.meta_path.remove(_Refusal(names))


def collect_garbage_rarely() -> None:
    """Imports make millions of lasting objects, and a fifth of their time went to searching them."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # the end of the process frees them all


def keep_pandas_from_arrow() -> None:
    """Arrow looks for it once, at its first array, and again only when asked for a data frame."""
    import pyarrow as pa

    with hidden("pandas"):
        pa.array([0])
