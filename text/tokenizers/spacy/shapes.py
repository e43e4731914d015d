"""Chunk shapes. A shape is a chunk with each ordinary word replaced by a placeholder.

spaCy's English rules name a few words, such as `km` and those in the special cases. For any other
run of ASCII letters they see only the case of the first letter and of the last two, and whether all
are lowercase, and they never split inside the run. So `(Hello,` splits where `(Qqqq,` does, and a
million distinct chunks need only a few thousand calls to spaCy.
"""

import re

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Bools, Bytes, Ints, Longs, OutBytes, OutInts, compiled
from gramshard.runtime.ragged import Array
from gramshard.text.kernels.spans import Spans, byte_set
from gramshard.text.kernels.string_table import StringTable
from gramshard.text.tokenizers.spacy.rules import SpacyRules

_LETTERS = byte_set("[A-Za-z]")
_LONGEST_SHAPED = 63  # spaCy's URL rule counts the characters of a longer chunk
_UPPER, _LOWER, _CASE_BIT = ord("Q"), ord("q"), 32


class Shaper:
    """Computes the shapes of chunks under one set of rules."""

    def __init__(self, rules: SpacyRules) -> None:
        patterns = (rules.prefix, rules.suffix, rules.infix, rules.token_match, rules.url_match)
        spelled = " ".join([*rules.special_cases, *(x.pattern for x in patterns if x)])
        named = re.findall("[A-Za-z]+", spelled)
        self._named = StringTable()
        self._named.add(Spans.of(pa.array(named, pa.string())))
        # Other languages have rules that split inside words.
        self._applies = rules.language == "en" and not re.search(r"(?i)\bq{2,4}\b", " ".join(named))

    def __call__(self, chunks: Spans) -> tuple[Spans, Array]:
        """Return the shapes and, for each of their bytes, its position in the chunks' buffer."""
        words, offsets = chunks.runs(_LETTERS)
        is_ordinary = (self._named.find(words) < 0) & self._applies
        data = np.empty(chunks.bytes, np.uint8)
        origins = np.empty(len(data), np.int32)
        bounds = np.zeros(len(offsets), np.int32)
        _write_shapes(
            *chunks, words.starts, words.ends, offsets, is_ordinary, data, origins, bounds
        )
        return Spans(data, bounds[:-1], bounds[1:]), origins


@compiled
def _write_shapes(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    word_starts: Ints,
    word_ends: Ints,
    offsets: Longs,
    is_ordinary: Bools,
    shapes: OutBytes,
    origins: OutInts,
    bounds: OutInts,
) -> None:
    size = 0
    for chunk in range(len(starts)):
        at, word = starts[chunk], offsets[chunk]
        while at < ends[chunk]:
            stop, is_replaced = at + 1, False
            if word < offsets[chunk + 1] and at == word_starts[word]:
                stop = word_ends[word]
                is_short = ends[chunk] - starts[chunk] <= _LONGEST_SHAPED
                is_replaced = is_ordinary[word] and is_short and stop > at + 1
                word += 1
            for place in range(at, stop):
                letter = _LOWER if data[place] & _CASE_BIT else _UPPER
                if is_replaced and at + 1 < place < stop - 2:  # one letter stands for the inside
                    shapes[size - 1] &= letter
                else:
                    shapes[size], origins[size] = letter if is_replaced else data[place], place
                    size += 1
            at = stop
        bounds[chunk + 1] = size
