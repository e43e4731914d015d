"""Tokens to vocabulary ids. A bigram is a pair of ids, never a string."""

import numpy as np

from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.vocabulary import (
    END,
    RESERVED,
    SENTENCE,
    START,
    UNKNOWN,
    Vocabulary,
    pack_pairs,
)
from gramshard.text.tokenizing import TokenRows


class Encoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        # Reserved ids have no entry: a text that holds `<end>` gets an ordinary token.
        tokens = vocabulary.tokens[len(RESERVED) :].to_pylist()
        self._token_ids = dict(zip(tokens, range(len(RESERVED), len(vocabulary)), strict=False))
        pairs = vocabulary.pairs()
        order = np.argsort(pairs)
        self._pairs = pairs[order]
        self._pair_ids = (order + vocabulary.first_bigram).astype(np.int32)

    def encode(self, rows: TokenRows) -> tuple[Ragged, Ragged]:
        """Each row's token ids, and the ids of those of its bigrams that are in the vocabulary."""
        tokens = self.token_ids(rows)
        if not len(self._pairs):
            return tokens, Ragged.empty(len(tokens), np.int32)
        pairs = bigram_pairs(tokens, rows.new_sentence)
        ids = self._look_up(pairs.values)
        return tokens, pairs.with_values(ids).keep_values(ids != UNKNOWN)

    def token_ids(self, rows: TokenRows) -> Ragged:
        ids = [self._token_ids.get(token, UNKNOWN) for token in rows.dictionary.to_pylist()]
        return rows.ids.with_values(np.array(ids, np.int32)[rows.ids.values])

    def _look_up(self, pairs: Array) -> Array:
        order = np.argsort(pairs)  # a search for sorted keys stays in the CPU's cache
        wanted = pairs[order]
        places = np.minimum(np.searchsorted(self._pairs, wanted), len(self._pairs) - 1)
        ids = np.empty(len(pairs), np.int32)
        ids[order] = np.where(self._pairs[places] == wanted, self._pair_ids[places], UNKNOWN)
        return ids


def bigram_pairs(tokens: Ragged, new_sentence: Array) -> Ragged:
    """Packed pairs of neighbours, with a marker at each end of a row and between sentences.

    Pairs that hold an unknown token are left out.
    """
    sentence_starts = np.flatnonzero(new_sentence)
    ids = np.insert(tokens.values, sentence_starts, SENTENCE)
    offsets = tokens.offsets + np.searchsorted(sentence_starts, tokens.offsets)
    left, right = np.insert(ids, offsets[:-1], START), np.insert(ids, offsets[1:], END)
    pairs = Ragged(pack_pairs(left, right), offsets + np.arange(len(offsets)))
    return pairs.keep_values((left != UNKNOWN) & (right != UNKNOWN))
