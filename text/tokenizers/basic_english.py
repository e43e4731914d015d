"""torchtext's `basic_english` tokenizer."""

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Ragged
from gramshard.schemas.settings import TextSettings
from gramshard.storage.files import Struct
from gramshard.text.tokenizers.base import Tokenizer

# Python's other whitespace. Arrow's Unicode split sometimes misreads an array's last byte.
_SPACES = r"\pZ\x85\x1c-\x1f"
# The order matters. A double quote leaves no space, as in torchtext.
_REWRITES = ((r'"', ""), (r"['.,()!?]", r" \0 "), (rf"(?i)<br />|[;:{_SPACES}]", " "))


class _Rules(Struct):
    """Only the name is stored. The rules are the code in this file, so they must not change."""

    name: str = "basic-english"


class BasicEnglish(Tokenizer):
    """Splits on whitespace, after separating some punctuation and dropping some."""

    NEEDS_SPACES = True
    sentence_enders = (".", "!", "?")

    @classmethod
    def create_rules(cls, settings: TextSettings) -> Struct:
        return _Rules()

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        for pattern, replacement in _REWRITES:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
        rows = pc.ascii_split_whitespace(pc.utf8_lower(texts) if self.settings.lowercase else texts)
        is_filled = pc.binary_length(rows.values).to_numpy() > 0
        distinct = rows.values.dictionary_encode()
        ids = Ragged(distinct.indices.to_numpy(), rows.offsets.to_numpy().astype("int64"))
        return distinct.dictionary, ids.keep_values(is_filled)
