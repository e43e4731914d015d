"""Tokens to vocabulary ids. An n-gram is a pair of ids: its prefix and its last token."""

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Bools, Ints, Longs, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.schemas.vocabulary import END, SENTENCE, START, UNKNOWN, Vocabulary, pack_pairs
from gramshard.text.kernels.id_rows import drop_absent, expand, translate
from gramshard.text.kernels.key_table import ABSENT, KeyTable
from gramshard.text.kernels.spans import Spans
from gramshard.text.kernels.string_table import StringTable
from gramshard.text.subwords import run_ids, subword_ids
from gramshard.text.tokenizers.base import TokenRows


class Encoder:
    """Looks up tokens and their n-grams in a vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        # Reserved ids have no entry: a text that holds `<end>` gets an ordinary token.
        self._tokens = StringTable(vocabulary.first_bigram)
        numbers = self._tokens.add(Spans.of(vocabulary.tokens[vocabulary.reserved :]))
        self._token_ids = np.full(len(numbers) + 1, UNKNOWN, np.int32)  # the last is for `ABSENT`
        self._token_ids[numbers] = np.arange(vocabulary.reserved, vocabulary.first_bigram)
        self._pairs = KeyTable(len(vocabulary) - vocabulary.first_bigram)
        self._pairs.add(vocabulary.pairs())
        self._has_trigrams = vocabulary.trigrams > 0

    def encode(self, rows: TokenRows) -> tuple[Ragged, Ragged]:
        """Return each row's token ids, and the ids of its other features.

        Those are its bigrams, its trigrams, and the character n-grams of its unknown tokens and of
        its runs of one-character tokens, as far as the vocabulary has them.
        """
        ids = self.ids_of(rows.dictionary)
        tokens = translate(rows.ids, ids)
        extras = self.ngram_ids(tokens, rows.new_sentence)
        if self.vocabulary.subwords:
            extras = extras.joined(self.unknown_subwords(rows.dictionary, ids, rows.ids))
            if self.vocabulary.subwords.span_tokens:
                extras = extras.joined(run_ids(rows.dictionary, rows.ids, self.vocabulary))
        return tokens, extras

    def ngram_ids(self, tokens: Ragged, new_sentence: Array) -> Ragged:
        """Return the ids of each row's known bigrams, and then those of its known trigrams."""
        if not len(self._pairs):
            return Ragged.empty(len(tokens), np.int32)
        pairs, first = self._neighbours(tokens, new_sentence), self.vocabulary.first_bigram
        bigrams = self._look_up(pairs)
        ids = drop_absent(bigrams, first)
        if self._has_trigrams:
            return ids.joined(drop_absent(self._look_up(self._extend(bigrams, pairs)), first))
        return ids

    def unknown_subwords(self, dictionary: pa.StringArray, ids: Array, rows: Ragged) -> Ragged:
        """Return the character n-grams of unknown tokens. A model finds the others' by id.

        `rows` holds positions in `dictionary`, whose tokens have these `ids`.
        """
        is_unknown = ids == UNKNOWN
        if not np.count_nonzero(is_unknown):
            return Ragged.empty(len(rows), np.int32)
        of_unknown = subword_ids(dictionary.filter(is_unknown), self.vocabulary)
        offsets = of_unknown.offsets[offsets_of(is_unknown)]  # a known token gets an empty list
        return expand(Ragged(of_unknown.values, offsets), rows)

    def token_ids(self, rows: TokenRows) -> Ragged:
        return translate(rows.ids, self.ids_of(rows.dictionary))

    def ids_of(self, tokens: pa.StringArray) -> Array:
        """Return the id of each token, or `UNKNOWN`."""
        ids: Array = self._token_ids[self._tokens.find(Spans.of(tokens))]
        return ids

    def ids_of_pairs(self, packed: Array) -> Array:
        """Return the id of each packed n-gram, or `ABSENT` if the vocabulary lacks it."""
        numbers = self._pairs.find(packed)
        return np.where(numbers == ABSENT, ABSENT, numbers + self.vocabulary.first_bigram)

    def candidates(self, rows: TokenRows, length: int) -> Ragged:
        """Return the packed n-grams of this length, with `ABSENT` where a part is unknown."""
        pairs = self._neighbours(self.token_ids(rows), rows.new_sentence)
        return pairs if length == 2 else self._extend(self._look_up(pairs), pairs)

    def _neighbours(self, tokens: Ragged, new_sentence: Array) -> Ragged:
        """Return adjacent ids as packed pairs, with markers around rows and between sentences."""
        if not self.vocabulary.reserved:  # word pieces bring their own markers
            pairs = tokens.with_values(pack_pairs(tokens.values, np.roll(tokens.values, -1)))
            return _without_last(pairs)
        count = len(tokens.values) + np.count_nonzero(new_sentence) + len(tokens)
        pairs = Ragged(np.empty(count, np.int64), np.zeros(len(tokens) + 1, np.int64))
        _pair_up(tokens.values, tokens.offsets, new_sentence, pairs.values, pairs.offsets)
        return pairs

    def _look_up(self, pairs: Ragged) -> Ragged:
        """Return each pair's position among the vocabulary's n-grams, or `ABSENT`."""
        return pairs.with_values(self._pairs.find(pairs.values))

    def _extend(self, bigrams: Ragged, pairs: Ragged) -> Ragged:
        """Return packed trigrams: each bigram's id with the token that follows it."""
        following = np.roll(pairs.values, -1)
        is_whole = (bigrams.values != ABSENT) & (following != ABSENT)
        packed = pack_pairs(bigrams.values + self.vocabulary.first_bigram, following & 0xFFFFFFFF)
        return _without_last(bigrams.with_values(np.where(is_whole, packed, ABSENT)))


def _without_last(packed: Ragged) -> Ragged:
    """Blank each row's last pair, whose right half belongs to the next row."""
    packed.values[packed.offsets[1:][packed.lengths > 0] - 1] = ABSENT
    return packed


@compiled
def _pack(left: int, right: int) -> int:
    return ABSENT if left == UNKNOWN or right == UNKNOWN else left << 32 | right


@compiled
def _pair_up(
    ids: Ints, rows: Longs, new_sentence: Bools, pairs: OutLongs, offsets: OutLongs
) -> None:
    size = np.uint64(0)
    for row in range(len(rows) - 1):
        left = START
        for at in range(np.uint64(rows[row]), np.uint64(rows[row + 1])):
            pairs[size] = _pack(left, SENTENCE)  # overwritten, unless a sentence starts here
            size += np.uint64(new_sentence[at])
            pairs[size] = _pack(SENTENCE if new_sentence[at] else left, ids[at])
            size, left = size + np.uint64(1), ids[at]
        pairs[size] = _pack(left, END)
        size += np.uint64(1)
        offsets[row + 1] = size
