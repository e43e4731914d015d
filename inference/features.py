"""The fastText model's features. No torch is needed."""

from functools import cached_property

import numpy as np

from gramshard.inference.bags import Bags, mean_bags, weighted_bags
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.jit import Ints, compiled
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.train_settings import TrainSettings
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.kernels.id_rows import expand
from gramshard.text.subwords import subword_ids


class Features:
    """Turns rows of ids into the weighted bags that the fastText model sums."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        settings: TrainSettings,
        weights: Array,
        vector_moments: Array | None = None,
    ) -> None:
        """`vector_moments` holds what to subtract from a sentence vector, and then its scale."""
        self._vocabulary, self._weights, self._vector_moments = vocabulary, weights, vector_moments
        self._is_weighted = settings.feature_weights is not False
        self._size, self._has_subwords = vocabulary.size, bool(vocabulary.subwords)

    def bags(self, tokens: Ragged, extras: Ragged, vectors: Array | None = None) -> Bags:
        """Return the bags. A sentence vector weights the ids that follow the vocabulary's."""
        extras = self.with_subwords(tokens, extras)
        if self._is_weighted:
            bags = weighted_bags(tokens, extras, self._weights)
        else:
            ids = tokens.joined(extras)
            bags = mean_bags(ids.keep_values(self._weights[ids.values] > 0))
        if vectors is None or self._vector_moments is None:
            return bags
        mean, scale = self._vector_moments
        return bags.extended((vectors - mean) * scale, self._size)

    def with_subwords(self, tokens: Ragged, extras: Ragged) -> Ragged:
        """Return the rows' n-gram ids, with the character n-grams of their known tokens added."""
        # Compiled loops check no ids, and a shard's checksum does not prove them valid.
        first_bigram = self._vocabulary.first_bigram
        if _highest(tokens.values) >= first_bigram or _highest(extras.values) >= self._size:
            raise DamagedFileError("A row holds an id that is not in the vocabulary. Run `verify`.")
        return extras.joined(expand(self._subwords, tokens)) if self._has_subwords else extras

    @cached_property
    def _subwords(self) -> Ragged:
        """Each token's character n-gram ids. Reserved tokens have none."""
        ids = subword_ids(self._vocabulary.tokens, self._vocabulary)
        return ids.keep_values(np.arange(len(ids.values)) >= ids.offsets[self._vocabulary.reserved])


@compiled
def _highest(ids: Ints) -> np.uint32:
    """Return the highest id, or 0. A negative one counts as higher than any other."""
    highest = np.uint32(0)
    for at in range(len(ids)):
        highest = max(highest, np.uint32(ids[at]))
    return highest
