"""spaCy in a process of its own, for a command that tokenizes much text on threads.

spaCy holds the GIL for a second to start, and for as long again on a few hundred megabytes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gramshard.runtime.processes import process_pool
from gramshard.text.tokenizers.spacy.rules import Spacy, SpacyCall, SpacyRules

_running: list[tuple[SpacyRules, SpacyCall]] = []


@contextmanager
def spacy_process(rules: SpacyRules) -> Iterator[None]:
    """Start the process at once. Tokenizers with these rules that are made inside will use it."""
    with process_pool(1) as pool:
        pool.submit(_start, rules)
        _running.append((rules, lambda text: pool.submit(_call, text).result()))
        try:
            yield
        finally:
            _running.pop()


def spacy_for(rules: SpacyRules) -> SpacyCall:
    return next((call for own, call in _running if own == rules), None) or Spacy(rules)


def _start(rules: SpacyRules) -> None:
    _running.append((rules, Spacy(rules)))
    _call("")


def _call(text: str) -> str:
    return _running[0][1](text)
