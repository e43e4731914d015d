"""Character n-grams, hashed into a fixed number of ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.jit import Bools, Ints, Longs, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.schemas.vocabulary import Vocabulary

_SHORTEST_RUN = 3  # two adjacent tokens are a bigram already


def subword_ids(words: pa.StringArray, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of the n-grams of each `<word>`, ordered by position and then by length."""
    assert vocabulary.subwords
    marked = _code_points([f"<{word}>" for word in words.to_pylist()])
    return _ngram_ids(
        marked, np.ones(len(marked.values), bool), vocabulary.subwords.shortest, vocabulary
    )


def run_ids(dictionary: pa.StringArray, rows: Ragged, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of the n-grams in each row's runs of one-character tokens.

    `rows` holds positions in `dictionary`.
    """
    assert vocabulary.subwords
    tokens = _code_points(dictionary.to_pylist())
    firsts = np.append(tokens.values, np.int32(0))[tokens.offsets[:-1]]
    characters = rows.with_values(firsts[rows.values])
    shortest = max(vocabulary.subwords.shortest, _SHORTEST_RUN)
    return _ngram_ids(characters, tokens.lengths[rows.values] == 1, shortest, vocabulary)


def alphabet_of(tokens: pa.StringArray) -> str:
    """Return the characters of these tokens in order, apart from ASCII."""
    text = "".join(tokens.filter(pc.invert(pc.string_is_ascii(tokens))).to_pylist())
    return "".join(sorted(x for x in set(text) if not x.isascii()))


def _code_points(texts: list[str]) -> Ragged:
    values = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
    return Ragged(values, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))))


def _ngram_ids(characters: Ragged, usable: Array, shortest: int, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of each row's n-grams. They hold only `usable` characters."""
    assert vocabulary.subwords
    if (alphabet := vocabulary.alphabet) is not None:  # others could only collide with known ones
        usable = usable & alphabet.take(characters.values, mode="clip")
    longest, buckets = vocabulary.subwords.longest, vocabulary.subwords.buckets
    ids = np.empty(len(usable) * max(longest - shortest + 1, 0), np.int32)
    offsets = np.zeros(len(characters) + 1, np.int64)
    rows = characters.offsets
    _hash_ngrams(characters.values, rows, usable, shortest, longest, buckets, ids, offsets)
    return Ragged(ids[: offsets[-1]] + np.int32(len(vocabulary)), offsets)


@compiled
def _hash_ngrams(
    characters: Ints,
    rows: Longs,
    usable: Bools,
    shortest: int,
    longest: int,
    buckets: int,
    ids: OutInts,
    offsets: OutLongs,
) -> None:
    """Chain SplitMix64 over each n-gram's characters."""
    size = 0
    for row in range(len(rows) - 1):
        for start in range(rows[row], rows[row + 1]):
            mixed = np.uint64(0)
            for at in range(start, min(start + longest, rows[row + 1])):
                if not usable[at]:
                    break
                mixed = (mixed ^ np.uint64(characters[at])) + np.uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                mixed ^= mixed >> np.uint64(31)
                if at - start + 1 >= shortest:
                    ids[size] = mixed % np.uint64(buckets)
                    size += 1
        offsets[row + 1] = size
