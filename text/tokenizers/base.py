"""Texts to tokens and sentence starts, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import (
    BasicRules,
    PieceRules,
    Rules,
    TokenizerRules,
    markers_of,
)
from gramshard.text.cleaning import clean, replace_in_rows
from gramshard.text.kernels.id_rows import expand
from gramshard.text.kernels.spans import Spans, byte_set
from gramshard.text.kernels.string_table import distinct_strings
from gramshard.text.scripts import may_hold_unspaced
from gramshard.text.sentences import Sentencizer
from gramshard.text.tokenizers.basic_english import split_basic_english
from gramshard.text.tokenizers.hugging_face import PieceTokenizer
from gramshard.text.tokenizers.spacy.chunks import ChunkTokenizer
from gramshard.text.tokenizers.spacy.rules import SpacyCall

_NO_SPACE = byte_set(r"\S")


@dataclass(frozen=True)
class TokenRows:
    dictionary: pa.StringArray  # the distinct tokens
    ids: Ragged  # positions in the dictionary
    new_sentence: Array  # for each id: whether it opens a sentence other than its row's first
    truncated: Array  # for each row: whether `max_length` cut it


class Tokenizer:
    def __init__(
        self, settings: TextSettings, rules: Rules, spacy: SpacyCall | None = None
    ) -> None:
        self._settings = settings
        self._split: Callable[[pa.StringArray], tuple[pa.StringArray, Ragged]]
        enders, self._end_markers = list[str](), markers_of(rules)[1]
        match rules:
            case TokenizerRules():
                self._split, enders = (
                    _SpacyChunks(rules, settings.lowercase, spacy),
                    rules.sentence_enders,
                )
            case PieceRules():
                self._split = PieceTokenizer(rules)
            case BasicRules():
                self._split = partial(split_basic_english, lowercase=settings.lowercase)
                enders = [".", "!", "?"]
        self._find_new_sentences = Sentencizer(enders)

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        """Clean and tokenize rows, given as one array for each of their text fields."""
        dictionary, ids = self._split(clean(fields, self._settings.clean))
        truncated = np.zeros(len(ids), bool)
        if longest := self._settings.max_length:
            ids, truncated = ids.cut(longest, self._end_markers), ids.lengths > longest
        return TokenRows(dictionary, ids, self._find_new_sentences(dictionary, ids), truncated)


class _SpacyChunks:
    """A row's tokens are spaCy's tokens of each of its whitespace-separated chunks."""

    def __init__(self, rules: TokenizerRules, lowercase: bool, spacy: SpacyCall | None) -> None:
        self._tokenize_chunks = ChunkTokenizer(rules, spacy)
        self._lone_characters, self._lowercase = rules.lone_characters, lowercase

    def __call__(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        if self._lone_characters:
            texts = replace_in_rows(texts, may_hold_unspaced(texts), self._lone_characters, r" \0 ")
        all_chunks, row_offsets = Spans.of(texts).runs(_NO_SPACE)
        chunks, chunk_numbers = distinct_strings(all_chunks)
        tokens, chunk_offsets = self._tokenize_chunks(chunks)
        if self._lowercase:
            tokens = tokens.lower()
        dictionary, positions = distinct_strings(tokens)
        ids = expand(Ragged(positions, chunk_offsets), Ragged(chunk_numbers, row_offsets))
        return dictionary.to_arrow(), ids
