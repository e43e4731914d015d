"""Class priors, which are the prediction for a text that has no known feature."""

import numpy as np

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.tokenizer_rules import TokenizerRules


def label_priors(label_rows: Array, class_weights: Array, rows: int, several_labels: bool) -> Array:
    """Return the class priors, shifted by the class weights as every other probability is."""
    weighted = label_rows * class_weights.astype(np.float64)
    total = weighted + rows - label_rows if several_labels else weighted.sum()
    return np.asarray(weighted / total)


def featureless_rows(tokens: Ragged, extras: Ragged, rules: TokenizerRules) -> Array:
    """Return the positions of rows with no n-gram, and only unknown tokens and markers."""
    rows = np.flatnonzero(extras.offsets[1:] == extras.offsets[:-1])
    if not len(rows):
        return rows
    lengths, unknown = tokens.lengths[rows], np.flatnonzero(tokens.values == rules.unknown)
    unknown_before = np.searchsorted(unknown, tokens.offsets)
    return rows[lengths - np.diff(unknown_before)[rows] <= sum(rules.markers)]
