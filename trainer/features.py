"""Rows as bags of weighted features: the input of the fastText model."""

from typing import NamedTuple

import numpy as np
import torch

from gramshard.schemas.ragged import Array, Ragged, run_starts
from gramshard.schemas.vocabulary import Vocabulary

# Lets an n-gram that is even across classes still count a little. Chosen on validation rows.
_CONTRAST_FLOOR = 0.1


class Bags(NamedTuple):
    ids: torch.Tensor  # [features], each distinct within its row
    weights: torch.Tensor  # [features], of unit length within a row
    offsets: torch.Tensor  # [rows + 1]


def feature_weights(vocabulary: Vocabulary, training_rows: int) -> Array:
    """For each id, the root of its IDF times its class contrast. Reserved ids weigh nothing."""
    documents = vocabulary.table["documents"].to_numpy()
    training_rows = max(training_rows, documents.max())  # a borrowed vocabulary counted others
    idf = 1 + np.log((1 + training_rows) / (1 + documents))
    weights = np.sqrt(idf) * (vocabulary.table["contrast"].to_numpy() + _CONTRAST_FLOOR)
    return np.where(documents > 0, weights, 0).astype(np.float32)


def make_bags(tokens: Ragged, bigrams: Ragged, weight_of: Array) -> Bags:
    """A feature that occurs `n` times in a row weighs `1 + log n` times its own weight."""
    rows = len(tokens)
    keys = np.concatenate([(ids.value_rows() << 32) | ids.values for ids in (tokens, bigrams)])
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
