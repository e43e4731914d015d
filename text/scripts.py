"""Scripts that put no spaces between words. English rules would make one token of a sentence."""

import pyarrow as pa
import pyarrow.compute as pc

_LETTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WIDE_PUNCTUATION = r"\x{3001}-\x{303f}\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}"
LONE_CHARACTERS = f"[{_LETTERS}{_WIDE_PUNCTUATION}]"
_TELLING_SHARE = 0.05  # of all characters; a name or a quotation here and there stays below it


def count_unspaced(texts: pa.StringArray) -> tuple[int, int]:
    """The letters of such scripts, and all characters."""
    foreign = texts.filter(pc.invert(pc.string_is_ascii(texts)))
    foreign = foreign.filter(pc.match_substring_regex(foreign, f"[{_LETTERS}]"))
    kept = pc.replace_substring_regex(foreign, f"[^{_LETTERS}]+", "")
    return _characters_in(kept), _characters_in(texts)


def is_unspaced(letters: int, characters: int) -> bool:
    return letters > _TELLING_SHARE * characters


def _characters_in(texts: pa.StringArray) -> int:
    return int(pc.sum(pc.utf8_length(texts), min_count=0).as_py())
