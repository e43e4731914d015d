"""spaCy in a process of its own, for commands that tokenize a lot of text on threads.

spaCy holds the GIL for a second while it starts, and for another second on a few hundred megabytes.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from gramshard.runtime.processes import process_pool
from gramshard.text.tokenizers.spacy.rules import Spacy, SpacyCall, SpacyRules

_running: list[tuple[SpacyRules, SpacyCall]] = []


@contextmanager
def spacy_process(rules: SpacyRules) -> Iterator[None]:
    """Start the process now. Tokenizers with these rules that are created in the block use it."""
    with process_pool(1) as pool:
        pool.submit(_start, rules)
        _running.append((rules, lambda text: pool.submit(_call, text).result()))
        try:
            yield
        finally:
            _running.pop()


def spacy_for(rules: SpacyRules) -> SpacyCall:
    """Return a call to the running process that has these rules, or else an in-process spaCy."""
    return next((call for own, call in _running if own == rules), None) or _local(
        rules.model_dump_json(), os.getpid()
    )


@lru_cache(maxsize=2)
def _local(rules: str, pid: int) -> SpacyCall:
    """Share one spaCy within a process, as making it takes a sixth of a small build's time."""
    spacy, lock = Spacy(SpacyRules.model_validate_json(rules)), threading.Lock()

    def call(text: str) -> str:
        with lock:
            return spacy(text)

    return call


def _start(rules: SpacyRules) -> None:
    _running.append((rules, Spacy(rules)))
    _call("")


def _call(text: str) -> str:
    return _running[0][1](text)
