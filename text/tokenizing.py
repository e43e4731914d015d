"""Texts to tokens and sentence starts, a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import BasicRules, PieceRules, Rules, TokenizerRules
from gramshard.text.basic_english import split_basic_english
from gramshard.text.chunks import ChunkTokenizer
from gramshard.text.cleaning import clean
from gramshard.text.word_pieces import PieceTokenizer

_PUNCTUATION, _WORD, _ENDER = range(3)


@dataclass(frozen=True)
class TokenRows:
    dictionary: pa.StringArray  # the distinct tokens
    ids: Ragged  # positions in the dictionary
    new_sentence: Array  # for each id: whether it opens a sentence other than its row's first
    truncated: Array  # for each row: whether `max_length` cut it


class Tokenizer:
    def __init__(self, settings: TextSettings, rules: Rules) -> None:
        self._settings = settings
        self._split: Callable[[pa.StringArray], tuple[pa.StringArray, Ragged]]
        enders, self._end_markers = list[str](), 0
        match rules:
            case TokenizerRules():
                self._split, enders = _SpacyChunks(rules, settings.lowercase), rules.sentence_enders
            case PieceRules():
                self._split, self._end_markers = PieceTokenizer(rules), rules.markers[1]
            case BasicRules():
                self._split = partial(split_basic_english, lowercase=settings.lowercase)
                enders = [".", "!", "?"]
        self._enders = pa.array(enders, pa.string())

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        """Clean and tokenize rows, given as one array for each of their text fields."""
        dictionary, ids = self._split(clean(fields, self._settings.clean))
        truncated = np.zeros(len(ids), bool)
        if longest := self._settings.max_length:
            ids, truncated = ids.cut(longest, self._end_markers), ids.lengths > longest
        return TokenRows(
            dictionary, ids, _find_new_sentences(dictionary, ids, self._enders), truncated
        )


class _SpacyChunks:
    """A row's tokens are spaCy's tokens of each of its whitespace-separated chunks."""

    def __init__(self, rules: TokenizerRules, lowercase: bool) -> None:
        self._tokenize_chunks = ChunkTokenizer(rules, lowercase)
        self._lone_characters = rules.lone_characters

    def __call__(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        if self._lone_characters:
            texts = pc.replace_substring_regex(texts, self._lone_characters, r" \0 ")
        row_chunks = pc.ascii_split_whitespace(texts)
        chunks = row_chunks.values.dictionary_encode()
        chunk_tokens = self._tokenize_chunks(chunks.dictionary)
        tokens = chunk_tokens.values.dictionary_encode()
        expanded = pa.ListArray.from_arrays(chunk_tokens.offsets, tokens.indices).take(
            chunks.indices
        )
        by_chunk = Ragged.from_arrow(expanded)
        row_offsets = by_chunk.offsets[row_chunks.offsets.to_numpy()]
        return tokens.dictionary, Ragged(by_chunk.values, row_offsets)


def _find_new_sentences(dictionary: pa.StringArray, ids: Ragged, closing: pa.StringArray) -> Array:
    """spaCy's sentencizer: a sentence opens at the first word after an ender such as `.`."""
    kinds = np.full(len(dictionary), _WORD, np.int8)
    kinds[np.asarray(pc.match_substring_regex(dictionary, r"^\pP+$"))] = _PUNCTUATION
    kinds[np.asarray(pc.is_in(dictionary, closing))] = _ENDER
    token_kinds = kinds[ids.values]
    places = np.flatnonzero(token_kinds)  # other punctuation changes nothing
    sequence = token_kinds[places]
    follows = np.flatnonzero((sequence[:-1] == _ENDER) & (sequence[1:] == _WORD))
    enders, words = places[follows], places[follows + 1]
    row_starts = ids.offsets[np.searchsorted(ids.offsets, words, side="right") - 1]
    new_sentence = np.zeros(len(ids.values), bool)
    new_sentence[words[enders >= row_starts]] = True
    return new_sentence
