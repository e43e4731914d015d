"""Read word vectors in the text format of GloVe, word2vec and fastText."""

import re
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from gramshard.readers.files.streams import numbered_lines
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath

_HEADER = re.compile(r"\d+[ \t]+\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_EXPECTED = "Each line must be a word and its numbers, as text and with spaces between."


def vector_width(path: AnyPath) -> int:
    """Return the number of dimensions of the file's first vector."""
    for _, line in _lines(path):
        if width := len(list(takewhile(_NUMBER.fullmatch, reversed(line.split(" ")[1:])))):
            return width
        break
    raise GramshardError(f"{path} holds no word vectors. {_EXPECTED}")


def read_vectors(path: AnyPath, words: list[str]) -> tuple[Array, Array]:
    """Return the words' vectors, and a mask of the words that were found.

    A word with no exact match takes the vector of a spelling that differs only in case.
    """
    width = vector_width(path)
    by_case: dict[str, list[int]] = {}
    for at, word in enumerate(words):
        by_case.setdefault(word.lower(), []).append(at)
    vectors = np.zeros((len(words), width), np.float32)
    fits = np.zeros(len(words), np.int8)  # 0: not found, 1: found in another case, 2: exact match
    for number, line in _lines(path):
        spaces = line.count(" ")
        if spaces < width:
            raise GramshardError(f"{path}, line {number:,} has {spaces} numbers, not {width}.")
        word, _, numbers = line.partition(" ")
        # A line with more spaces holds a phrase, such as GloVe's `. . .`, which is never a token.
        for at in by_case.get(word.lower(), ()) if spaces == width else ():
            if (fit := 1 + (words[at] == word)) > fits[at]:
                vectors[at], fits[at] = _parse(numbers, f"{path}, line {number:,}"), fit
    return vectors, fits > 0


def _lines(path: AnyPath) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines with single spaces, skipping blank lines and the header."""
    is_first = True
    try:
        for number, raw in numbered_lines(path, None):
            line = raw.replace("\t", " ").rstrip(" ")
            if line and not (is_first and _HEADER.fullmatch(line)):
                yield number, re.sub("  +", " ", line) if "  " in line else line
            is_first = is_first and not line
    except GramshardError as error:
        if isinstance(error.__cause__, UnicodeError):
            raise GramshardError(f"{path} is binary, or is not UTF-8. {_EXPECTED}") from error
        raise


def _parse(numbers: str, place: str) -> Array:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(numbers.split(" "), np.float32)
    except ValueError as error:
        raise GramshardError(f"{place}: {error}. {_EXPECTED}") from error
    if not np.isfinite(vector).all():
        raise GramshardError(f"{place} has a number that is not finite.")
    return vector
