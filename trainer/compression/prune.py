"""Prune a vocabulary to a subset of its ids."""

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array
from gramshard.schemas.vocabulary import Vocabulary, pack_pairs


def with_parts(vocabulary: Vocabulary, is_kept: Array) -> Array:
    """Return the mask `is_kept`, extended by the ids that pruning must not drop.

    An n-gram is looked up through its parts, so they stay with it. Every token stays if the tokens
    are word pieces, which keep their tokenizer's ids, or if there are character n-grams, since a
    stored row holds none for a token that was known.
    """
    is_kept, first, pairs = is_kept.copy(), vocabulary.first_bigram, vocabulary.pairs()
    is_kept[: vocabulary.reserved] = True
    is_kept[:first] |= not vocabulary.reserved or vocabulary.subwords is not None
    for _ in ("trigrams", "bigrams"):
        is_kept[np.concatenate(np.divmod(pairs[is_kept[first:]], 1 << 32))] = True
    return is_kept


def prune(vocabulary: Vocabulary, is_kept: Array) -> tuple[Vocabulary, Array]:
    """Return a vocabulary of the kept entries, without their statistics, and the old id of each.

    N-grams are sorted by their parts, which is the order in which they compress best.
    """
    first = vocabulary.first_bigram
    old_ids = np.flatnonzero(is_kept[:first])
    tokens, new_ids = len(old_ids), np.zeros(len(vocabulary), np.int32)
    left, right = np.divmod(vocabulary.pairs(), 1 << 32)
    for is_of_kind in (left < first, left >= first):  # bigrams, then trigrams
        new_ids[old_ids] = np.arange(len(old_ids))
        chosen = np.flatnonzero(is_kept[first:] & is_of_kind)
        order = np.argsort(pack_pairs(new_ids[left[chosen]], new_ids[right[chosen]]))
        old_ids = np.concatenate([old_ids, first + chosen[order]])
    columns = {"token": vocabulary.table["token"].take(old_ids)}
    for name, side in (("left", left), ("right", right)):
        parts = pa.array(new_ids[side[old_ids[tokens:] - first]])
        columns[name] = pa.concat_arrays([pa.nulls(tokens, pa.int32()), parts])
    return Vocabulary(pa.table(columns, metadata=vocabulary.table.schema.metadata)), old_ids
