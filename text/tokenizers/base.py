"""What every tokenizer does around its own splitting: cleaning, truncating, finding sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gramshard.runtime.per_process import per_process
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.registry import import_class, tokenizer_path
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.storage.files import Struct
from gramshard.text.cleaning import clean
from gramshard.text.sentences import Sentencizer


@dataclass(frozen=True)
class TokenRows:
    dictionary: pa.StringArray  # the distinct tokens
    ids: Ragged  # positions in the dictionary
    new_sentence: Array  # for each id: whether it opens a sentence other than its row's first
    truncated: Array  # for each row: whether `max_length` cut it


class Tokenizer:
    """Turns a batch of texts into tokens. A subclass writes `split`, and the rest has defaults."""

    DEFAULTS: ClassVar[dict[str, Any]] = {}  # text settings whose default differs under it
    NEEDS_SPACES: ClassVar[bool] = False  # whether Chinese, Japanese and Thai must be refused
    sentence_enders: Sequence[str] = ()
    fixed_vocabulary: pa.StringArray | None = None  # the tokens by id, if it has ids of its own

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        self.settings, self._end_markers = settings, rules.markers[1]

    @classmethod
    def create_rules(cls, settings: TextSettings) -> Struct:
        """Return what is stored as `tokenizer.json`, and comes back to `__init__` as `rules`."""
        return Struct()

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        """Return the distinct tokens of these cleaned texts, and each text as positions in them."""
        raise NotImplementedError

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        """Clean and tokenize rows, given as one array for each of their text columns."""
        dictionary, ids = self.split(clean(fields, self.settings.clean))
        truncated = np.zeros(len(ids), bool)
        if longest := self.settings.max_length:
            ids, truncated = ids.cut(longest, self._end_markers), ids.lengths > longest
        return TokenRows(dictionary, ids, self._sentencizer(dictionary, ids), truncated)

    @per_process
    def _sentencizer(self) -> Sentencizer:
        return Sentencizer(self.sentence_enders)


def tokenizer_class(name: str) -> type[Tokenizer]:
    """Return the class that `--tokenizer` names. `auto`, which is not yet one, gives the base."""
    return import_class(path) if (path := tokenizer_path(name)) else Tokenizer


def load_tokenizer(settings: TextSettings, rules: TokenizerRules) -> Tokenizer:
    return tokenizer_class(settings.tokenizer)(settings, rules)
