"""spaCy in a process of its own, for a command that tokenizes much text on threads.

It holds the GIL for a second to start, and as long again on a few hundred megabytes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gramshard.runtime.processes import process_pool
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.tokenizers.spacy.rules import Spacy, SpacyCall

_in_this_process: list[Spacy] = []


@contextmanager
def spacy_process(rules: TokenizerRules) -> Iterator[SpacyCall]:
    """It starts at once, while the caller does what else it must."""
    with process_pool(1) as pool:
        pool.submit(_start, rules)
        yield lambda text: str(pool.submit(_call, text).result())


def _start(rules: TokenizerRules) -> None:
    _in_this_process.append(Spacy(rules))
    _call("")


def _call(text: str) -> str:
    return _in_this_process[0](text)
