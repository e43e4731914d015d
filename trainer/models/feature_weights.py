"""The fastText model's weight for each id, from its IDF and its class contrast."""

import math
from typing import NamedTuple, Self

import numpy as np

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.ngram_counts import count_multi_label, count_ngrams, log_ratios

# Chosen on held-out rows: see docs/models.md.
_CONTRAST_FLOOR = 0.1  # lets an n-gram that is even across classes still count a little
_CONTRAST_CAP = 1.5  # per doubling of the labels; a rare n-gram can exceed it by chance
_SUBWORD_SHARE = 0.5  # a word has about twenty character n-grams


class FeatureCounts(NamedTuple):
    """For each id, the number of training rows that hold it and its class contrast."""

    rows: int
    documents: Array
    contrast: Array

    @classmethod
    def stored_in(cls, vocabulary: Vocabulary, rows: int) -> Self:
        """Return what the build counted, which leaves out character n-grams."""
        documents, contrast = (vocabulary.table[x].to_numpy() for x in ("documents", "contrast"))
        # A base vocabulary counted other rows.
        return cls(max(rows, documents.max()), documents, contrast)

    @classmethod
    def of_rows(cls, ids: Ragged, labels: Ragged, vocabulary: Vocabulary, outputs: int) -> Self:
        """Count the ids of these rows, as the build counts its n-grams."""
        rows, size, every = len(ids), vocabulary.size, np.ones(len(ids), bool)
        if (labels.lengths == 1).all():
            counts = count_ngrams(ids, labels.values, every)
        else:
            counts = count_multi_label(ids, labels, every, outputs)
        ngram, label, in_label = (counts[x].to_numpy() for x in ("ngram", "label", "documents"))
        is_total = label > outputs
        summed = is_total if is_total.any() else slice(None)
        documents, contrast = np.bincount(ngram[summed], in_label[summed], size), np.zeros(size)
        label_rows = [
            *np.bincount(labels.values, minlength=outputs),
            (labels.lengths == 0).sum(),
            rows,
        ]
        shares = np.array(label_rows)[label] / rows
        np.maximum.at(contrast, ngram, log_ratios(in_label, documents[ngram], shares))
        return cls(rows, documents, contrast)

    def extended(self, sample: "FeatureCounts") -> "FeatureCounts":
        """Return these counts, followed by a sample's estimates for the ids that they lack."""
        known, scale = len(self.documents), self.rows / sample.rows
        # An id that a partial sample lacks is rare, but may occur.
        documents = np.maximum(sample.documents[known:] * scale, scale > 1)
        contrast = np.append(self.contrast, sample.contrast[known:])
        return FeatureCounts(self.rows, np.append(self.documents, documents), contrast)


def feature_weights(counts: FeatureCounts, vocabulary: Vocabulary, labels: int) -> Array:
    """Return each id's weight. It is zero for a reserved id, and for an unseen word.

    An unseen character n-gram keeps its weight, so that a mostly unknown text gets a short vector.
    """
    labels = max(labels, 2)  # a single label is contrasted with its absence
    idf = 1 + np.log((1 + counts.rows) / (1 + counts.documents))
    contrast = np.minimum(counts.contrast, _CONTRAST_CAP * math.log2(labels))
    # Two labels often mean sentiment, shown by common phrases. Many mean topics, by rare words.
    # Character n-grams already add weight to those, since rare words are long.
    breadth = 0 if vocabulary.subwords else min(math.log2(labels / 2) / 2, 1)
    weights = idf ** (1 + 0.5 * breadth) * np.sqrt(contrast + _CONTRAST_FLOOR)
    weights[vocabulary.first_bigram : len(vocabulary)] *= 1 - 0.3 * breadth
    weights[len(vocabulary) :] *= _SUBWORD_SHARE
    weights[: vocabulary.reserved] = 0
    weights[: len(vocabulary)][counts.documents[: len(vocabulary)] == 0] = 0
    return np.asarray(weights, np.float32)
