"""Explaining a prediction: how much each n-gram favours the label, or raises the score."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gramshard.inference.classifier import Classifier
from gramshard.inference.linear_backend import LinearTerms
from gramshard.inference.regressor import Regressor
from gramshard.runtime.errors import require
from gramshard.runtime.ragged import Array
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.subwords import subword_ids
from gramshard.text.tokenizers.base import TokenRows

_MAX_OCCLUDED = 200  # distinct tokens of a text, each of which costs a pass of the model
_SUBWORDS, _ENCODER = "<character n-grams>", "<sentence encoder>"


@dataclass(frozen=True)
class Reason:
    """One n-gram's contribution to a prediction."""

    ngram: str
    weight: float  # in log-odds for the predicted label, or in the units of a regression's target


@dataclass(frozen=True)
class Explanation:
    """A prediction's log-odds against the runner-up, split among the text's n-grams."""

    against: str | None  # the runner-up; None for a multi-label model
    log_odds: float
    exact: bool  # whether `bias` and the weights add up to `log_odds`
    bias: float
    ngrams: list[Reason]  # sorted by descending weight


@dataclass(frozen=True)
class ScoreExplanation:
    """A regression model's score, split among the text's n-grams."""

    score: float
    exact: bool  # whether `bias` and the weights add up to `score`
    bias: float
    ngrams: list[Reason]


def explain_rows(
    classifier: Classifier, fields: Sequence[pa.StringArray]
) -> list[Explanation | ScoreExplanation]:
    require(classifier.needs_labels, "A model that predicts no labels has no --explain.")
    fields = classifier.rewritten(fields)
    rows = ([field[at : at + 1] for field in fields] for at in range(len(fields[0])))
    found = (_explain(classifier, row) for row in rows)
    return [
        ScoreExplanation(x.log_odds, x.exact, x.bias, x.ngrams) if classifier.is_regression else x
        for x in found
    ]


def _explain(classifier: Classifier, fields: Sequence[pa.StringArray]) -> Explanation:
    """Split a linear model's log-odds exactly, into one term for each n-gram and the bias."""
    encoded, vocabulary = classifier.encode(fields), classifier.stored.vocabulary
    row = classifier.tokenize(fields)
    if (terms := classifier.backend.linear_terms(*encoded)) is None:
        return _by_occlusion(classifier, row)
    if isinstance(classifier, Regressor):
        mean, std = classifier.moments
        terms = terms._replace(head=terms.head * std, bias=terms.bias * std + mean)
    if len(classifier.featureless_rows(*encoded[:2])):  # only the class priors count
        priors = _log_scores(classifier, row, np.ones(len(row.ids.values), bool))
        terms = LinearTerms(terms.ids[:0], terms.vectors[:0], terms.head, priors)
    logits = terms.head @ terms.vectors.sum(axis=0) + terms.bias
    signs, against = _contrast(classifier, logits)
    contributions = terms.vectors @ (signs @ terms.head)
    by_ngram, words_of = Counter[str](), _words_by_subword(row, vocabulary)
    for at, contribution in zip(terms.ids.tolist(), contributions.tolist(), strict=True):
        unnamed = _SUBWORDS if at < vocabulary.size else _ENCODER
        names = [vocabulary.text_of(at)] if at < len(vocabulary) else words_of.get(at, [unnamed])
        for name in names:
            by_ngram[name] += contribution / len(names)
    bias = float(signs @ terms.bias)
    return Explanation(against, float(signs @ logits), True, bias, _ranked(dict(by_ngram)))


def _words_by_subword(row: TokenRows, vocabulary: Vocabulary) -> dict[int, list[str]]:
    """Return the row's words that hold each character n-gram, and so share its contribution."""
    found: dict[int, list[str]] = {}
    if vocabulary.subwords:
        words = row.dictionary.take(row.ids.values)
        for word, ids in zip(
            words.to_pylist(), subword_ids(words, vocabulary).to_arrow().to_pylist(), strict=True
        ):
            for at in ids:
                found.setdefault(at, []).append(word)
    return found


def _by_occlusion(classifier: Classifier, row: TokenRows) -> Explanation:
    """Weigh each token by how far the log-odds drop when it is removed from the text."""
    ids, (before, after) = row.ids.values, classifier.stored.rules.markers
    whole = _log_scores(classifier, row, np.ones(len(ids), bool))
    signs, against = _contrast(classifier, whole)
    weights = {}
    for at in list(dict.fromkeys(ids[before : len(ids) - after].tolist()))[:_MAX_OCCLUDED]:
        without = _log_scores(classifier, row, ids != at)
        weights[row.dictionary[at].as_py()] = float(signs @ (whole - without))
    return Explanation(against, float(signs @ whole), False, 0.0, _ranked(weights))


def _log_scores(classifier: Classifier, row: TokenRows, kept: Array) -> Array:
    row = replace(row, ids=row.ids.keep_values(kept), new_sentence=row.new_sentence[kept])
    ((probabilities,),) = classifier.probabilities(*classifier.encoder.encode(row))
    if classifier.is_regression:
        return np.asarray(probabilities)
    if classifier.stored.multi_label:
        probabilities = probabilities.clip(1e-7, 1 - 1e-7)
        probabilities /= 1 - probabilities
    return np.asarray(np.log(probabilities.clip(min=1e-30)))


def _contrast(classifier: Classifier, scores: Array) -> tuple[Array, str | None]:
    """Return 1 for the predicted label and -1 for the runner-up; and the runner-up's name."""
    first, *others = np.argsort(-scores, kind="stable")[:2]
    signs = np.zeros_like(scores)
    signs[first] = 1
    if classifier.stored.multi_label or classifier.is_regression:
        return signs, None
    signs[others[0]] = -1
    return signs, classifier.labels[others[0]]


def _ranked(weights: dict[str, float]) -> list[Reason]:
    ordered = sorted(weights.items(), key=lambda entry: -entry[1])
    return [Reason(ngram, weight) for ngram, weight in ordered if weight]
