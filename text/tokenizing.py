"""Texts to tokens and sentence starts, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.chunks import ChunkTokenizer
from gramshard.text.cleaning import clean

_PUNCTUATION, _WORD, _ENDER = range(3)


@dataclass(frozen=True)
class TokenRows:
    dictionary: pa.StringArray  # the distinct tokens
    ids: Ragged  # positions in the dictionary
    new_sentence: Array  # for each id: whether it opens a sentence other than its row's first
    truncated: Array  # for each row: whether `max_length` cut it


class Tokenizer:
    """A row's tokens are spaCy's tokens of each of its whitespace-separated chunks."""

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        self._settings = settings
        self._tokenize_chunks = ChunkTokenizer(rules, settings.lowercase)
        self._lone_characters = rules.lone_characters
        self._enders = pa.array(rules.sentence_enders, pa.string())

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        """Clean and tokenize rows, given as one array for each of their text fields."""
        dictionary, ids = self._tokenize(clean(fields, self._settings.clean))
        ids, truncated = _truncate(ids, self._settings.max_length)
        return TokenRows(dictionary, ids, self._find_new_sentences(dictionary, ids), truncated)

    def _tokenize(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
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

    def _find_new_sentences(self, dictionary: pa.StringArray, ids: Ragged) -> Array:
        """spaCy's sentencizer: a sentence opens at the first word after an ender such as `.`."""
        kinds = np.full(len(dictionary), _WORD, np.int8)
        kinds[np.asarray(pc.match_substring_regex(dictionary, r"^\pP+$"))] = _PUNCTUATION
        kinds[np.asarray(pc.is_in(dictionary, self._enders))] = _ENDER
        token_kinds = kinds[ids.values]
        places = np.flatnonzero(token_kinds)  # other punctuation changes nothing
        sequence = token_kinds[places]
        follows = np.flatnonzero((sequence[:-1] == _ENDER) & (sequence[1:] == _WORD))
        enders, words = places[follows], places[follows + 1]
        row_starts = ids.offsets[np.searchsorted(ids.offsets, words, side="right") - 1]
        new_sentence = np.zeros(len(ids.values), bool)
        new_sentence[words[enders >= row_starts]] = True
        return new_sentence


def _truncate(ids: Ragged, max_length: int | None) -> tuple[Ragged, Array]:
    if max_length is None:
        return ids, np.zeros(len(ids), bool)
    places = np.arange(len(ids.values)) - np.repeat(ids.offsets[:-1], ids.lengths)
    return ids.keep_values(places < max_length), ids.lengths > max_length
