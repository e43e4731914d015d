"""The fastText model's features and their weights. No torch is needed."""

import math
from functools import cached_property

import numpy as np

from gramshard.inference.bags import Bags, mean_bags, weighted_bags
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.train_settings import TrainSettings
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.kernels.id_rows import expand
from gramshard.text.subwords import subword_ids

# Chosen on held-out rows: see docs/models.md.
_CONTRAST_FLOOR = 0.1  # lets an n-gram that is even across classes still count a little
_CONTRAST_CAP = 1.5  # per doubling of the labels; a rare n-gram can exceed it by chance
_SUBWORD_SHARE = 0.25  # of its words' weight; a word has about twenty character n-grams


class Features:
    """Turns rows of ids into the weighted bags that the fastText model sums."""

    def __init__(self, vocabulary: Vocabulary, settings: TrainSettings, weights: Array) -> None:
        self._vocabulary, self._weights = vocabulary, weights
        self._is_weighted = settings.feature_weights is not False

    def bags(self, tokens: Ragged, extras: Ragged) -> Bags:
        _check_ids(tokens, self._vocabulary.first_bigram)
        _check_ids(extras, len(self._weights))
        if self._vocabulary.subwords:
            extras = extras.joined(expand(self._subwords, tokens))
        if self._is_weighted:
            return weighted_bags(tokens, extras, self._weights)
        ids = tokens.joined(extras)
        return mean_bags(ids.keep_values(self._weights[ids.values] > 0))

    @cached_property
    def _subwords(self) -> Ragged:
        return _subwords_by_token(self._vocabulary)


def feature_weights(vocabulary: Vocabulary, training_rows: int, labels: int) -> Array:
    """Return each id's weight, from its IDF and its class contrast. Reserved ids get zero.

    A character n-gram's weight follows from the mean weight of the tokens that contain it.
    """
    labels = max(labels, 2)  # a single label is contrasted with its absence
    documents = vocabulary.table["documents"].to_numpy()
    training_rows = max(training_rows, documents.max())  # a base vocabulary counted other rows
    idf = 1 + np.log((1 + training_rows) / (1 + documents))
    cap = _CONTRAST_CAP * math.log2(labels)
    contrast = np.minimum(vocabulary.table["contrast"].to_numpy(), cap)
    # Two labels often mean sentiment, shown by common phrases. Many mean topics, by rare words.
    breadth = min(math.log2(labels / 2) / 2, 1)
    weights = idf ** (1 + 0.5 * breadth) * np.sqrt(contrast + _CONTRAST_FLOOR)
    weights[vocabulary.first_bigram :] *= 1 - 0.3 * breadth
    weights = np.where(documents > 0, weights, 0)
    if vocabulary.subwords:
        subwords = _subwords_by_token(vocabulary)
        totals = np.bincount(subwords.values, weights[subwords.value_rows()], vocabulary.size)
        means = totals / np.maximum(np.bincount(subwords.values, minlength=vocabulary.size), 1)
        weights = np.append(weights, _SUBWORD_SHARE * means[len(weights) :])
    return np.asarray(weights, np.float32)


def document_frequencies(vocabulary: Vocabulary) -> Array:
    """Return each id's document frequency. A character n-gram gets the sum over its tokens."""
    documents: Array = vocabulary.table["documents"].to_numpy()
    if not vocabulary.subwords:
        return documents
    subwords = _subwords_by_token(vocabulary)
    totals = np.bincount(subwords.values, documents[subwords.value_rows()], vocabulary.size)
    return np.append(documents, totals[len(documents) :])


def _check_ids(ids: Ragged, limit: int) -> None:
    """Check ids, since compiled loops do not, and a shard's checksum does not prove them valid."""
    if ids.values.astype(np.int32, copy=False).view(np.uint32).max(initial=0) >= limit:
        raise DamagedFileError("A row holds an id that is not in the vocabulary. Run `verify`.")


def _subwords_by_token(vocabulary: Vocabulary) -> Ragged:
    """Return each token's character n-gram ids. Reserved tokens have none."""
    ids = subword_ids(vocabulary.tokens, vocabulary)
    return ids.keep_values(np.arange(len(ids.values)) >= ids.offsets[vocabulary.reserved])
