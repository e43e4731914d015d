"""torchtext's `basic_english`: some marks split off, and some dropped."""

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Ragged

# Python's other whitespace. Arrow's own Unicode split now and then misreads an array's last byte.
_SPACES = r"\pZ\x85\x1c-\x1f"
# In this order. A double quote leaves no space, as in torchtext.
_REWRITES = ((r'"', ""), (r"['.,()!?]", r" \0 "), (rf"(?i)<br />|[;:{_SPACES}]", " "))


def split_basic_english(texts: pa.StringArray, lowercase: bool) -> tuple[pa.StringArray, Ragged]:
    """The distinct tokens, and each row as positions among them."""
    for pattern, replacement in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    rows = pc.ascii_split_whitespace(pc.utf8_lower(texts) if lowercase else texts)
    is_filled = pc.binary_length(rows.values).to_numpy() > 0
    distinct = rows.values.dictionary_encode()
    ids = Ragged(distinct.indices.to_numpy(), rows.offsets.to_numpy().astype("int64"))
    return distinct.dictionary, ids.keep_values(is_filled)
