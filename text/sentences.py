"""spaCy's sentencizer: a sentence opens at the first word after an ender such as `.`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Bytes, Ints, Longs, OutBools, compiled
from gramshard.runtime.ragged import Array, Ragged
from gramshard.text.kernels.patterns import matching
from gramshard.text.kernels.spans import NOT_ASCII, Spans, byte_set
from gramshard.text.kernels.string_table import StringTable

_PUNCTUATION, _WORD, _ENDER = range(3)
_UNSURE = 2
# Bit 0 is for ASCII that Unicode does not count as punctuation.
_BYTE_KINDS = byte_set(r"[\x00- $+0-9<=>A-Z^`a-z|~\x7f]") + _UNSURE * NOT_ASCII


class Sentencizer:
    def __init__(self, enders: Sequence[str]) -> None:
        self._enders = StringTable()
        self._enders.add(Spans.of(pa.array(enders, pa.string())))

    def __call__(self, dictionary: pa.StringArray, ids: Ragged) -> Array:
        """For each id, whether it opens a sentence other than its row's first."""
        opens = np.empty(len(ids.values), bool)
        _find_openings(self._kinds(dictionary), ids.values, ids.offsets, opens)
        return opens

    def _kinds(self, dictionary: pa.StringArray) -> Array:
        tokens = Spans.of(dictionary)
        bits = tokens.bits(_BYTE_KINDS)
        kinds = np.where(bits | (tokens.starts == tokens.ends), _WORD, _PUNCTUATION)
        if (in_doubt := bits == _UNSURE).any():
            is_punctuation = matching(dictionary.filter(in_doubt), r"^\pP+$")
            kinds[in_doubt] = np.where(is_punctuation, _PUNCTUATION, _WORD)
        kinds[self._enders.find(tokens) >= 0] = _ENDER
        return kinds


@compiled
def _find_openings(kinds: Bytes, ids: Ints, offsets: Longs, opens: OutBools) -> None:
    for row in range(len(offsets) - 1):
        has_ended = False
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            kind = kinds[np.uint32(ids[at])]
            opens[at] = has_ended & (kind == _WORD)
            has_ended = (kind == _ENDER) | (has_ended & (kind == _PUNCTUATION))
