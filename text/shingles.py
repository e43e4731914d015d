"""Splits texts into case-folded words, and hashes their shingles: the runs of five words.

A word is a run of letters, marks and digits. Each character of a script without spaces is a word of
its own, and so is each symbol, such as an emoji. Everything else only separates words.
"""

import unicodedata
from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import ArrayType, Bytes, Ints, OutBytes, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged
from gramshard.text.kernels.patterns import matching
from gramshard.text.kernels.spans import Spans
from gramshard.text.scripts import LONE_CHARACTERS, read_character

Hashes = Annotated[Array, ArrayType(np.uint64)]
OutHashes = Annotated[Array, ArrayType(np.uint64, writable=True)]
OutShortHashes = Annotated[Array, ArrayType(np.uint32, writable=True)]

SHINGLE_WORDS = 5
_SHIFT = 13  # five shifts push a word out of 64 bits
_IN_WORD, _JOINS, _DIGIT, _KNOWN = 1, 2, 4, 8  # the bits of a character's kind
_BASE, _MIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9
_BLOCK, _CODE_POINTS, _SURROGATES = 256, 0x110000, 0xD800 >> 11


class Shingled(NamedTuple):
    """The hashes of some texts. A hash of 0 means that the text has none of that kind."""

    shingles: Ragged  # 32-bit hashes, in the order of the text
    words: Array  # a hash of all the words, wherever the breaks between their letters fall
    without_numbers: Array  # a hash of the words without digits, if there are both kinds of word


class _Characters:
    """Each character's kind, and its step in a polynomial hash: `hash * factor + term`.

    Folding all of Unicode takes seconds, so a block of characters is added when a text needs it.
    """

    def __init__(self) -> None:
        self.kinds = np.zeros(_CODE_POINTS, np.uint8)
        self.factors = np.zeros(_CODE_POINTS, np.uint64)
        self.terms = np.zeros(_CODE_POINTS, np.uint64)
        self.add_block_of(0)

    def add_block_of(self, code_point: int) -> None:
        first = code_point - code_point % _BLOCK
        characters = list(map(chr, range(first, first + _BLOCK)))
        is_lone = matching(pa.array(characters), LONE_CHARACTERS)
        for at, character in enumerate(characters):
            kind, factor, term = _kind_of(character, is_lone[at]), 1, 0
            for letter in _folded(character) if kind else "":
                factor, term = factor * _BASE % 2**64, (term * _BASE + ord(letter)) % 2**64
            self.factors[first + at], self.terms[first + at] = factor, term
            self.kinds[first + at] = kind | _KNOWN  # last, as another thread may be reading


_characters = cache(_Characters)


def _kind_of(character: str, is_lone: bool) -> int:
    category = unicodedata.category(character)
    if category == "So":
        return _IN_WORD
    if category[0] not in "LMN" or "\ufe00" <= character <= "\ufe0f":  # variation selectors
        return 0
    return _IN_WORD | (0 if is_lone else _JOINS) | (_DIGIT if category == "Nd" else 0)


def _folded(character: str) -> str:
    """Fold case, width and composed accents. Going through capitals also folds the dotless i."""
    return unicodedata.normalize("NFKD", character).upper().casefold()


def shingle(texts: pa.StringArray) -> Shingled:
    """Return the hashes of these texts. A text of fewer than five words has no shingles."""
    spans, table = Spans.of(texts), _characters()
    longest = int((spans.ends - spans.starts).max(initial=0))
    scratch = np.empty(longest + 1, np.uint64), np.empty(longest + 1, np.uint8)
    shingles, offsets = np.empty(spans.bytes + 1, np.uint32), np.zeros(len(texts) + 1, np.int64)
    words, without_numbers = np.empty((2, len(texts)), np.uint64)
    arrays = table.kinds, table.factors, table.terms, *scratch, shingles, offsets
    row = 0
    while row < len(texts):
        row, unknown = _shingle_rows(*spans, row, *arrays, words, without_numbers)
        if unknown:
            table.add_block_of(unknown)
    return Shingled(Ragged(shingles[: offsets[-1]], offsets), words, without_numbers)


@compiled
def _shingle_rows(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    first_row: int,
    kinds: Bytes,
    factors: Hashes,
    terms: Hashes,
    words: OutHashes,
    word_kinds: OutBytes,
    shingles: OutShortHashes,
    offsets: OutLongs,
    all_words: OutHashes,
    without_numbers: OutHashes,
) -> tuple[int, int]:
    """Hash rows until a character is unknown, and return the row reached and that character.

    Words are found without branches, which would mispredict.
    """
    zero, one = np.uint64(0), np.uint64(1)
    for row in range(first_row, len(starts)):
        at, end = int(starts[row]), int(ends[row])
        count = word = letters = word_kind = previous = zero
        while at < end:
            code, at = read_character(data, at, end)
            if code >= 0x80:
                if code >= _CODE_POINTS or code >> 11 == _SURROGATES:  # not UTF-8
                    code = 0
                if not kinds[code]:
                    return row, code
            kind = np.uint64(kinds[np.uint32(code)])
            begins = kind & ~((kind & previous) >> one) & one
            count += begins
            kept = begins - one
            word = (word & kept) * factors[np.uint32(code)] + terms[np.uint32(code)]
            letters = letters * factors[np.uint32(code)] + terms[np.uint32(code)]
            word_kind = word_kind & kept | kind
            words[count], word_kinds[count], previous = word, word_kind, kind

        size, window, numbers, others = np.uint64(offsets[row]), zero, zero, zero
        for nth in range(one, count + one):
            word = words[nth] * np.uint64(_MIX)
            word ^= word >> np.uint64(32)
            if word_kinds[nth] & _DIGIT:
                numbers = numbers * np.uint64(_BASE) + word
            else:
                others = others * np.uint64(_BASE) + word
            window = (window << np.uint64(_SHIFT)) + word
            shingles[size] = ((window ^ window >> np.uint64(32)) * np.uint64(_MIX)) >> np.uint64(32)
            size += np.uint64(nth >= SHINGLE_WORDS)
        offsets[row + 1] = size
        all_words[row] = letters + numbers  # the breaks in numbers matter: 1.5 is not 15
        without_numbers[row] = others if numbers else zero
    return len(starts), 0
