"""The answer for a text in which a model knows nothing: each label's share of the training rows."""

import numpy as np

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.tokenizer_rules import TokenizerRules


def base_rates(label_rows: Array, class_weights: Array, rows: int, several_labels: bool) -> Array:
    """Class weights shift these as they do every other probability."""
    weighted = label_rows * class_weights.astype(np.float64)
    return np.asarray(
        weighted / (weighted + rows - label_rows if several_labels else weighted.sum())
    )


def featureless_rows(tokens: Ragged, extras: Ragged, rules: TokenizerRules) -> Array:
    """The positions of those with no n-gram, and no token but unknown ones and markers."""
    rows = np.flatnonzero(extras.offsets[1:] == extras.offsets[:-1])
    if not len(rows):
        return rows
    lengths, unknown = tokens.lengths[rows], np.flatnonzero(tokens.values == rules.unknown)
    unknown_before = np.searchsorted(unknown, tokens.offsets)
    return rows[lengths - np.diff(unknown_before)[rows] <= sum(rules.markers)]
