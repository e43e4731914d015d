"""The steps that all tokenizers share: cleaning, truncating and finding sentences."""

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
    """A tokenized batch, in which each row is a list of positions in `dictionary`."""

    dictionary: pa.StringArray  # the distinct tokens
    ids: Ragged
    new_sentence: Array  # for each id: whether it starts a sentence other than its row's first
    truncated: Array  # for each row: whether `max_length` shortened it


class Tokenizer:
    """Turns a batch of texts into tokens. A subclass only has to implement `split`."""

    DEFAULTS: ClassVar[dict[str, Any]] = {}  # overrides for the defaults of text settings
    NEEDS_SPACES: ClassVar[bool] = False  # whether Chinese, Japanese and Thai must be refused
    splits_by_chunk = False  # whether a text's tokens are those of its space-separated strings
    sentence_enders: Sequence[str] = ()
    fixed_vocabulary: pa.StringArray | None = None  # the tokens by id, if it has ids of its own

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        self.settings, self._end_markers = settings, rules.markers[1]

    @classmethod
    def create_rules(cls, settings: TextSettings) -> Struct:
        """Return the rules to store as `tokenizer.json`, which `__init__` later receives."""
        return Struct()

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        """Return the distinct tokens of these cleaned texts, and each text as positions in them."""
        raise NotImplementedError

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        """Clean and tokenize rows, given as one array for each of their text columns."""
        dictionary, ids = self.split(clean(fields, self.settings.clean))
        truncated = np.zeros(len(ids), bool)
        if longest := self.settings.max_length:
            ids, truncated = ids.truncate(longest, self._end_markers), ids.lengths > longest
        return TokenRows(dictionary, ids, self.sentencizer(dictionary, ids), truncated)

    @per_process
    def sentencizer(self) -> Sentencizer:
        return Sentencizer(self.sentence_enders)


def tokenizer_class(name: str) -> type[Tokenizer]:
    """Return the class that `--tokenizer` names, or the base class for `auto`."""
    return import_class(path) if (path := tokenizer_path(name)) else Tokenizer


def load_tokenizer(settings: TextSettings, rules: TokenizerRules) -> Tokenizer:
    return tokenizer_class(settings.tokenizer)(settings, rules)
