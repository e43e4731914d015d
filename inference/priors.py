"""The rows that have no known feature, for which a model predicts the class priors."""

import numpy as np

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.tokenizer_rules import TokenizerRules


def featureless_rows(
    tokens: Ragged, extras: Ragged | None, rules: TokenizerRules, has_encoder: bool
) -> Array:
    """Return the positions of rows with no n-gram, and only unknown tokens and markers.

    `extras` is None for a model that reads no n-grams. A sentence encoder knows something of any
    text, so with one these are just the empty rows.
    """
    if has_encoder:
        return np.flatnonzero(tokens.lengths <= sum(rules.markers))
    rows = np.arange(len(tokens)) if extras is None else (extras.lengths == 0).nonzero()[0]
    if not len(rows):
        return rows
    lengths, unknown = tokens.lengths[rows], np.flatnonzero(tokens.values == rules.unknown)
    unknown_before = np.searchsorted(unknown, tokens.offsets)
    return rows[lengths - np.diff(unknown_before)[rows] <= sum(rules.markers)]
