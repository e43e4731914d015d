"""One spaCy for each set of rules, which runs in this process or in one of its own.

Its own process spares a program the two seconds and 400 MB of torch, which spaCy would import. It
also frees the GIL, which spaCy holds for a second while it starts, and for another on a large file.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial

from gramshard.runtime.processes import ProcessPool
from gramshard.runtime.tuning import is_importable
from gramshard.text.tokenizers.spacy.rules import Spacy, SpacyCall, SpacyRules


class _SharedSpacy:
    """A thread-safe `Spacy`. If its process cannot start or is lost, it runs in this one."""

    def __init__(self, rules: SpacyRules) -> None:
        self._rules, self._spacy, self._lock = rules, Spacy(rules), threading.Lock()
        self._pool: ProcessPool | None = None

    def __call__(self, text: str) -> str:
        with self._lock:
            with suppress(OSError, RuntimeError):
                if not self._pool and spacy_would_import_torch():
                    self.start_process()
                if self._pool:
                    return self._pool.submit(_call, text).result()
            self.stop_process()
            return self._spacy(text)

    def start_process(self) -> None:
        self._pool = ProcessPool()
        self._pool.preload(partial(_start, self._rules))
        self._pool.start(1)

    def stop_process(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.kill()


def spacy_would_import_torch() -> bool:
    return {"spacy", "torch"}.isdisjoint(sys.modules) and is_importable("torch")


def spacy_for(rules: SpacyRules) -> SpacyCall:
    return _shared(rules.model_dump_json(), os.getpid())


@contextmanager
def spacy_process(rules: SpacyRules) -> Iterator[None]:
    """Start spaCy's own process now, for the tokenizers with these rules to use in the block."""
    spacy = _shared(rules.model_dump_json(), os.getpid())
    spacy.start_process()
    try:
        yield
    finally:
        spacy.stop_process()


@cache  # making a tokenizer takes a sixth of a small build's time
def _shared(rules: str, pid: int) -> _SharedSpacy:
    return _SharedSpacy(SpacyRules.model_validate_json(rules))


_in_worker: list[Spacy] = []


def _start(rules: SpacyRules) -> None:
    _in_worker.append(Spacy(rules))
    _call("")


def _call(text: str) -> str:
    return _in_worker[0](text)
