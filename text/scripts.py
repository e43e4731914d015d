"""Scripts without spaces between words, where English rules would make a sentence one token."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Array
from gramshard.text.kernels.spans import Spans

_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tibetan Javanese Balinese"
_LETTERS = "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split())
_WIDE_PUNCTUATION = r"\x{3001}-\x{303f}\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}"
_LOWEST_LEAD = 0xCB  # the first UTF-8 byte of U+02EA, a tone mark of Bopomofo
LONE_CHARACTERS = f"[{_LETTERS}{_WIDE_PUNCTUATION}]"


def count_unspaced(texts: pa.StringArray) -> int:
    """Return the total number of letters that belong to scripts without spaces."""
    foreign = texts.filter(may_hold_unspaced(texts))
    foreign = foreign.filter(pc.match_substring_regex(foreign, f"[{_LETTERS}]"))
    kept = pc.replace_substring_regex(foreign, f"[^{_LETTERS}]+", "")
    return int(pc.sum(pc.utf8_length(kept), min_count=0).as_py())


def may_hold_unspaced(texts: pa.StringArray) -> Array:
    """Return a mask of the texts that may hold such a letter. ASCII and Latin-1 cannot."""
    data, starts, ends = Spans.of(texts)
    found, is_filled = np.zeros(len(texts), bool), ends > starts
    if is_filled.any():
        found[is_filled] = np.maximum.reduceat(data[: ends[-1]], starts[is_filled]) >= _LOWEST_LEAD
    return found
