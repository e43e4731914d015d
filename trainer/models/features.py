"""Rows as bags of weighted features: the input of the models that sum embeddings."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch

from gramshard.schemas.ragged import Array, Ragged, run_starts
from gramshard.schemas.vocabulary import Vocabulary

# Lets an n-gram that is even across classes still count a little. Chosen on validation rows.
_CONTRAST_FLOOR = 0.1
_SUBWORD_SHARE = 0.25  # of its words' weight; a word has about twenty


class Bags(NamedTuple):
    ids: torch.Tensor  # [features]
    weights: torch.Tensor  # [features]
    offsets: torch.Tensor  # [rows + 1]


def feature_weights(vocabulary: Vocabulary, training_rows: int, subwords: Ragged | None) -> Array:
    """For each id, the root of its IDF times its class contrast. Reserved ids weigh nothing.

    A character n-gram's follows from the mean weight of the tokens that hold it.
    """
    documents = vocabulary.table["documents"].to_numpy()
    training_rows = max(training_rows, documents.max())  # a borrowed vocabulary counted others
    idf = 1 + np.log((1 + training_rows) / (1 + documents))
    weights = np.sqrt(idf) * (vocabulary.table["contrast"].to_numpy() + _CONTRAST_FLOOR)
    weights = np.where(documents > 0, weights, 0)
    if subwords is not None:
        totals = np.bincount(subwords.values, weights[subwords.value_rows()], vocabulary.size)
        means = totals / np.maximum(np.bincount(subwords.values, minlength=vocabulary.size), 1)
        weights = np.append(weights, _SUBWORD_SHARE * means[len(weights) :])
    return np.asarray(weights, np.float32)


def mean_bags(*features: Ragged) -> Bags:
    """Each occurrence weighs one over the row's own length."""
    ids = reduce(Ragged.joined, features)
    weights = np.repeat(1 / np.maximum(ids.lengths, 1), ids.lengths).astype(np.float32)
    return Bags(
        *map(torch.from_numpy, (ids.values.astype(np.int32), weights, ids.offsets.astype(np.int32)))
    )


def make_bags(features: Sequence[Ragged], weight_of: Array) -> Bags:
    """A feature that occurs `n` times in a row weighs `1 + log n` times its own weight.

    A row's weights are then scaled to unit length.
    """
    rows = len(features[0])
    keys = np.concatenate([(ids.value_rows() << 32) | ids.values for ids in features])
    keys.sort()
    starts = run_starts(keys)
    counts = np.diff(starts, append=len(keys)).astype(np.float32)
    keys = keys[starts]
    ids, feature_rows = keys & 0xFFFFFFFF, keys >> 32
    weights = (1 + np.log(counts)) * weight_of[ids]
    norms = np.sqrt(np.bincount(feature_rows, weights * weights, rows)).astype(np.float32)
    weights /= np.where(norms > 0, norms, np.float32(1))[feature_rows]
    offsets = np.searchsorted(feature_rows, np.arange(rows + 1))
    return Bags(*map(torch.from_numpy, (ids.astype(np.int32), weights, offsets.astype(np.int32))))
