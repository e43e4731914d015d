"""Tokens to vocabulary ids. An n-gram is a pair: the ids of its start and of its last token."""

import numpy as np

from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.vocabulary import END, SENTENCE, START, UNKNOWN, Vocabulary, pack_pairs
from gramshard.text.subwords import subword_ids
from gramshard.text.tokenizing import TokenRows

_ABSENT = -1


class Encoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        # Reserved ids have no entry: a text that holds `<end>` gets an ordinary token.
        tokens = vocabulary.tokens[vocabulary.reserved :].to_pylist()
        self._token_ids = {token: at for at, token in enumerate(tokens, vocabulary.reserved)}
        pairs = vocabulary.pairs()
        order = np.argsort(pairs)
        self._pairs = pairs[order]
        self._pair_ids = (order + vocabulary.first_bigram).astype(np.int32)
        self._has_trigrams = vocabulary.trigrams > 0

    def encode(self, rows: TokenRows) -> tuple[Ragged, Ragged]:
        """Each row's token ids; and the ids of its bigrams, its trigrams, and its unknown tokens'
        character n-grams, as far as the vocabulary has them."""
        tokens = self.token_ids(rows)
        extras = Ragged.empty(len(tokens), np.int32)
        if len(self._pairs):
            pairs = self._neighbours(tokens, rows.new_sentence)
            bigrams = self._look_up(pairs)
            extras = _present(bigrams)
            if self._has_trigrams:
                extras = extras.joined(_present(self._look_up(_extend(bigrams, pairs))))
        if self.vocabulary.subwords:
            extras = extras.joined(self._unknown_subwords(rows, tokens))
        return tokens, extras

    def token_ids(self, rows: TokenRows) -> Ragged:
        ids = [self._token_ids.get(token, UNKNOWN) for token in rows.dictionary.to_pylist()]
        return rows.ids.with_values(np.array(ids, np.int32)[rows.ids.values])

    def candidates(self, rows: TokenRows, length: int) -> Ragged:
        """The packed n-grams of this length whose shorter parts are in the vocabulary."""
        pairs = self._neighbours(self.token_ids(rows), rows.new_sentence)
        return _present(pairs if length == 2 else _extend(self._look_up(pairs), pairs))

    def _neighbours(self, tokens: Ragged, new_sentence: Array) -> Ragged:
        """Packed pairs, with a marker at each end of a row and between sentences."""
        if not self.vocabulary.reserved:  # word pieces bring their own markers
            pairs = tokens.with_values(pack_pairs(tokens.values, np.roll(tokens.values, -1)))
            return _without_last(pairs)
        sentence_starts = np.flatnonzero(new_sentence)
        ids = np.insert(tokens.values, sentence_starts, SENTENCE)
        offsets = tokens.offsets + np.searchsorted(sentence_starts, tokens.offsets)
        left, right = np.insert(ids, offsets[:-1], START), np.insert(ids, offsets[1:], END)
        packed = np.where((left == UNKNOWN) | (right == UNKNOWN), _ABSENT, pack_pairs(left, right))
        return Ragged(packed, offsets + np.arange(len(offsets)))

    def _look_up(self, pairs: Ragged) -> Ragged:
        ids = np.full(len(pairs.values), _ABSENT, np.int32)
        if len(self._pairs):
            order = np.argsort(pairs.values)  # a search for sorted keys stays in the CPU's cache
            wanted = pairs.values[order]
            places = np.minimum(np.searchsorted(self._pairs, wanted), len(self._pairs) - 1)
            ids[order] = np.where(self._pairs[places] == wanted, self._pair_ids[places], _ABSENT)
        return pairs.with_values(ids)

    def _unknown_subwords(self, rows: TokenRows, tokens: Ragged) -> Ragged:
        """A model finds those of a known token from its id."""
        unknown = rows.ids.keep_values(tokens.values == UNKNOWN)
        distinct, places = np.unique(unknown.values, return_inverse=True)
        of_words = subword_ids(rows.dictionary.take(distinct), self.vocabulary)
        return of_words.expand(unknown.with_values(places))


def _extend(bigrams: Ragged, pairs: Ragged) -> Ragged:
    """Each bigram's id, packed with the token that follows it."""
    following = np.roll(pairs.values, -1)
    is_whole = (bigrams.values != _ABSENT) & (following != _ABSENT)
    packed = np.where(is_whole, pack_pairs(bigrams.values, following & 0xFFFFFFFF), _ABSENT)
    return _without_last(bigrams.with_values(packed))


def _without_last(packed: Ragged) -> Ragged:
    """What follows a row's last place belongs to the next row."""
    packed.values[packed.offsets[1:][packed.lengths > 0] - 1] = _ABSENT
    return packed


def _present(ids: Ragged) -> Ragged:
    return ids.keep_values(ids.values != _ABSENT)
