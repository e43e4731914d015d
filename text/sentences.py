"""Sentence boundaries, by the rule of spaCy's sentencizer."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Bytes, Ints, Longs, OutBools, compiled
from gramshard.runtime.ragged import Array, Ragged
from gramshard.text.kernels.patterns import matching
from gramshard.text.kernels.spans import NOT_ASCII, Spans, byte_set
from gramshard.text.kernels.string_table import StringTable

_PUNCTUATION, _WORD, _ENDER = range(3)
KIND_BITS = 2
_NON_ASCII_BIT = 2
# Bit 0 is set for the ASCII bytes that Unicode does not count as punctuation.
_BYTE_KINDS = byte_set(r"[\x00- $+0-9<=>A-Z^`a-z|~\x7f]") + _NON_ASCII_BIT * NOT_ASCII


class Sentencizer:
    """Starts a new sentence at the first word after a token such as `.`."""

    def __init__(self, enders: Sequence[str]) -> None:
        self._enders = StringTable()
        self._enders.add(Spans.of(pa.array(enders, pa.string())))

    def __call__(self, dictionary: pa.StringArray, ids: Ragged) -> Array:
        """Return, for each id, whether it starts a sentence other than its row's first."""
        opens = np.empty(len(ids.values), bool)
        _find_openings(self.kinds(dictionary), ids.values, ids.offsets, opens)
        return opens

    def kinds(self, dictionary: pa.StringArray) -> Array:
        """Classify each token as punctuation, a word or a sentence ender."""
        tokens = Spans.of(dictionary)
        bits = tokens.bits(_BYTE_KINDS)
        kinds: Array = np.where(bits | (tokens.starts == tokens.ends), _WORD, _PUNCTUATION)
        if np.count_nonzero(undecided := bits == _NON_ASCII_BIT):
            is_punctuation = matching(dictionary.filter(undecided), r"^\pP+$")
            kinds[undecided] = np.where(is_punctuation, _PUNCTUATION, _WORD)
        kinds[self._enders.find(tokens) >= 0] = _ENDER
        return kinds.astype(np.uint8)


@compiled
def next_state(has_ended: bool, kind: int) -> tuple[bool, bool]:
    """Return whether a token of this kind starts a sentence, and whether one is over after it."""
    return has_ended & (kind == _WORD), (kind == _ENDER) | (has_ended & (kind == _PUNCTUATION))


@compiled
def _find_openings(kinds: Bytes, ids: Ints, offsets: Longs, opens: OutBools) -> None:
    for row in range(len(offsets) - 1):
        has_ended = False
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            opens[at], has_ended = next_state(has_ended, kinds[np.uint32(ids[at])])
