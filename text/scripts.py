"""Scripts that put no spaces between words. English rules would make one token of a sentence."""

import pyarrow as pa
import pyarrow.compute as pc

_LETTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WIDE_PUNCTUATION = r"\x{3001}-\x{303f}\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff20}"
LONE_CHARACTERS = f"[{_LETTERS}{_WIDE_PUNCTUATION}]"
_TELLING_SHARE = 0.05  # of all characters; a name or a quotation here and there stays below it


def choose_tokenizer(sample: pa.StringArray) -> str:
    unspaced = pc.sum(pc.count_substring_regex(sample, f"[{_LETTERS}]"), min_count=0).as_py()
    characters = pc.sum(pc.utf8_length(sample), min_count=0).as_py()
    return "characters" if unspaced > _TELLING_SHARE * characters else "spacy:en"
