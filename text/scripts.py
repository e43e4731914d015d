"""Scripts without spaces between words, where English rules would make a sentence one token."""

import string
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.jit import Bytes, Ints, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Array
from gramshard.text.kernels.spans import Spans

_SCRIPTS = "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tibetan Javanese Balinese"
_LETTERS = "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split())
_WIDE_PUNCTUATION = r"\x{3001}-\x{303f}\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}"
_SPACE, _JOINING, _LONE = range(3)  # the kinds of character
_CODE_POINTS = 0x110000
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


def chunks_of(texts: pa.StringArray, lone_characters: str) -> tuple[Spans, Array]:
    """Split at whitespace, and around each character of an RE2 class, as `Spans.runs` would."""
    spans = Spans.of(texts)
    starts, ends = np.empty((2, spans.bytes + 1), np.int32)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _find_chunks(*spans, _character_kinds(lone_characters), starts, ends, offsets)
    return Spans(spans.data, starts[: offsets[-1]], ends[: offsets[-1]]), offsets


@cache
def _character_kinds(lone_characters: str) -> Array:
    """Return each code point's kind. RE2 takes far longer to replace each character of a text."""
    points = np.r_[0:0xD800, 0xE000:_CODE_POINTS].astype("<u4")  # all but the surrogates
    every = pa.array([points.tobytes().decode("utf-32-le")])
    others = pc.replace_substring_regex(every, f"(?:{lone_characters})+", "")[0].as_py()
    kinds = np.full(_CODE_POINTS, _LONE, np.uint8)
    kinds[np.frombuffer(others.encode("utf-32-le"), "<u4")] = _JOINING
    kinds[list(string.whitespace.encode())] = _SPACE
    return kinds


@compiled
def _find_chunks(
    data: Bytes,
    row_starts: Ints,
    row_ends: Ints,
    kinds: Bytes,
    starts: OutInts,
    ends: OutInts,
    offsets: OutLongs,
) -> None:
    count = 0
    for row in range(len(row_starts)):
        at, previous = int(row_starts[row]), _SPACE
        while at < row_ends[row]:
            code, stop = read_character(data, at, row_ends[row])
            kind = kinds[min(code, _CODE_POINTS - 1)]
            if kind != _SPACE:
                if not kind == previous == _JOINING:
                    starts[count] = at
                    count += 1
                ends[count - 1] = stop
            at, previous = stop, kind
        offsets[row + 1] = count


@compiled
def read_character(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the code point that starts at `at` in UTF-8, and where the next one starts."""
    code = int(data[np.uint64(at)])
    if code < 0x80:
        return code, at + 1
    following = 1 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x3F >> following
    stop = min(at + 1 + following, end)
    for place in range(at + 1, stop):
        code = code << 6 | data[np.uint64(place)] & 0x3F
    return code, stop
