"""Translating a dataset's ids for a model whose vocabulary was pruned by `export`."""

import numpy as np

from gramshard.runtime.ragged import Ragged
from gramshard.schemas.vocabulary import Vocabulary, pack_pairs
from gramshard.text.encoding import Encoder
from gramshard.text.kernels.id_rows import drop_absent
from gramshard.text.kernels.key_table import ABSENT


class IdMapping:
    """Maps a dataset's ids to the ids that a pruned copy of its vocabulary gives the same text."""

    def __init__(self, whole: Vocabulary, pruned: Encoder) -> None:
        first, (left, right) = whole.first_bigram, np.divmod(whole.pairs(), 1 << 32)
        self._ids = ids = np.full(whole.size, ABSENT, np.int32)
        ids[:first] = pruned.ids_of(whole.tokens)
        ids[: whole.reserved] = np.arange(whole.reserved)
        for _ in ("bigrams", "trigrams"):
            ids[first : len(whole)] = pruned.ids_of_pairs(pack_pairs(ids[left], ids[right]))
        ids[len(whole) :] = np.arange(len(pruned.vocabulary), pruned.vocabulary.size)

    def __call__(self, tokens: Ragged, extras: Ragged) -> tuple[Ragged, Ragged]:
        changed = extras.with_values(self._ids[extras.values])
        return tokens.with_values(self._ids[tokens.values]), drop_absent(changed, 0)
