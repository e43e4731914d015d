"""Character n-grams, hashed into a fixed number of ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.schemas.vocabulary import Vocabulary

_SHORTEST_RUN = 3  # two adjacent tokens are a bigram already


def subword_ids(words: pa.StringArray, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of the n-grams of each `<word>`, ordered by position and then by length."""
    assert vocabulary.subwords
    marked = _code_points(pc.binary_join_element_wise("<", words, ">", ""))
    ends = np.repeat(marked.offsets[1:], marked.lengths)
    return _ngram_ids(marked, ends, vocabulary.subwords.shortest, vocabulary)


def run_ids(dictionary: pa.StringArray, rows: Ragged, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of the n-grams in each row's runs of one-character tokens.

    `rows` holds positions in `dictionary`.
    """
    assert vocabulary.subwords
    tokens = _code_points(dictionary)
    firsts = np.append(tokens.values, np.uint32(0))[tokens.offsets[:-1]]
    places = np.arange(len(rows.values))
    next_word = np.where(tokens.lengths[rows.values] == 1, len(places), places)
    ends = np.minimum.accumulate(next_word[::-1])[::-1]
    ends = np.minimum(ends, np.repeat(rows.offsets[1:], rows.lengths))
    shortest = max(vocabulary.subwords.shortest, _SHORTEST_RUN)
    return _ngram_ids(rows.with_values(firsts[rows.values]), ends, shortest, vocabulary)


def _code_points(texts: pa.StringArray) -> Ragged:
    values = np.frombuffer("".join(texts.to_pylist()).encode("utf-32-le"), np.uint32)
    return Ragged(values, offsets_of(pc.utf8_length(texts).to_numpy()))


def _ngram_ids(characters: Ragged, ends: Array, shortest: int, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of each row's n-grams. One that starts at `i` may reach up to `ends[i]`."""
    assert vocabulary.subwords
    lengths = np.arange(shortest, vocabulary.subwords.longest + 1)
    hashes = np.zeros(len(ends), np.uint64)
    ids = np.empty((len(ends), len(lengths)), np.int32)
    for length in range(1, vocabulary.subwords.longest + 1):
        hashes = splitmix64(hashes ^ np.roll(characters.values, 1 - length))
        if length >= shortest:
            ids[:, length - shortest] = hashes % vocabulary.subwords.buckets + len(vocabulary)
    fits = (ends - np.arange(len(ends)))[:, None] >= lengths
    return Ragged(ids.ravel(), characters.offsets * len(lengths)).keep_values(fits.ravel())
