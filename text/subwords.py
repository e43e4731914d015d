"""Character n-grams of words, hashed into a fixed number of ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Ragged, offsets_of
from gramshard.schemas.vocabulary import Vocabulary


def subword_ids(words: pa.StringArray, vocabulary: Vocabulary) -> Ragged:
    """Return the ids of the n-grams of each `<word>`, ordered by position and then by length."""
    assert vocabulary.subwords
    shortest, longest, buckets = vocabulary.subwords
    marked = pc.binary_join_element_wise("<", words, ">", "")
    characters = np.frombuffer("".join(marked.to_pylist()).encode("utf-32-le"), np.uint32)
    lengths = pc.utf8_length(marked).to_numpy()
    offsets = offsets_of(lengths)
    left_in_word = np.repeat(offsets[1:], lengths) - np.arange(len(characters))
    hashes, ids = np.zeros(len(characters), np.uint64), []
    for length in range(1, longest + 1):
        hashes = splitmix64(hashes ^ np.roll(characters, 1 - length))
        if length >= shortest:
            ids.append((hashes % buckets + len(vocabulary)).astype(np.int32))
    fits = left_in_word[:, None] >= np.arange(shortest, longest + 1)
    return Ragged(np.stack(ids, axis=1).ravel(), offsets * len(ids)).keep_values(fits.ravel())
