"""Why a model gave its answer: how far each n-gram of a text moved it from the runner-up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from gramshard.inference.classifier import Classifier
from gramshard.runtime.errors import require
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.tokenizer_rules import markers_of
from gramshard.text.tokenizers.base import TokenRows
from gramshard.trainer.layers.heads import Sigmoids, Softmax
from gramshard.trainer.models.bag import Bag
from gramshard.trainer.models.fasttext import FastText

_MOST_LEFT_OUT = 200  # distinct tokens of a text, each of which costs a pass of the model
_SUBWORDS = "<character n-grams>"


@dataclass(frozen=True)
class Reason:
    ngram: str
    weight: float  # in log-odds: above 0 for the answer, below 0 against it


@dataclass(frozen=True)
class Explanation:
    against: str | None  # the runner-up; None if each label is judged by itself
    log_odds: float
    exact: bool  # whether `bias` and the weights add up to `log_odds`
    bias: float
    ngrams: list[Reason]  # those that speak most for the answer first


@torch.no_grad()
def explain(classifier: Classifier, fields: Sequence[pa.StringArray]) -> list[Explanation]:
    require(classifier.manifest.settings.model != "fill-mask", "A filled mask has no --explain.")
    rows = (
        classifier.tokenize([field[at : at + 1] for field in fields])
        for at in range(len(fields[0]))
    )
    model = classifier.model
    is_linear = isinstance(model, FastText | Bag) and isinstance(model.head, Softmax | Sigmoids)
    return [(_added_up if is_linear else _left_out)(classifier, row) for row in rows]


def _added_up(classifier: Classifier, row: TokenRows) -> Explanation:
    model, vocabulary = classifier.model, classifier.model.spec.vocabulary
    assert isinstance(model, FastText | Bag) and isinstance(model.head, Softmax | Sigmoids)
    encoded = classifier.encoder.encode(row)
    if len(classifier.featureless_rows(*encoded)):
        scores = _log_scores(classifier, row, np.ones(len(row.ids.values), bool))
        signs, against = _contest(classifier, scores)
        return Explanation(against, float(signs @ scores), True, float(signs @ scores), [])
    ids, weights, _ = inputs = model.on_device(model.prepare(*encoded))
    logits = model.head.logits(model.encode(*inputs))[0]
    signs, against = _contest(classifier, logits)
    moves = (model.table.weight[ids] @ (signs @ model.head.weight)) * weights
    by_ngram: Counter[str] = Counter()
    for at, move in zip(ids.tolist(), moves.tolist(), strict=True):
        by_ngram[vocabulary.text_of(at) if at < len(vocabulary) else _SUBWORDS] += move
    bias = float(signs @ model.head.bias)
    return Explanation(against, float(signs @ logits), True, bias, _ranked(dict(by_ngram)))


def _left_out(classifier: Classifier, row: TokenRows) -> Explanation:
    """A token's weight is what the log-odds lose when the text is read without it."""
    markers = markers_of(classifier.model.spec.rules)
    inner = row.ids.values[markers[0] : len(row.ids.values) - markers[1]]
    tokens = list(dict.fromkeys(inner.tolist()))[:_MOST_LEFT_OUT]
    whole = _log_scores(classifier, row, np.ones(len(row.ids.values), bool))
    signs, against = _contest(classifier, whole)
    weights = {
        row.dictionary[at].as_py(): float(
            signs @ (whole - _log_scores(classifier, row, row.ids.values != at))
        )
        for at in tokens
    }
    return Explanation(against, float(signs @ whole), False, 0.0, _ranked(weights))


def _log_scores(classifier: Classifier, row: TokenRows, kept: Array) -> torch.Tensor:
    ids: Ragged = row.ids.keep_values(kept)
    encoded = classifier.encoder.encode(replace(row, ids=ids, new_sentence=row.new_sentence[kept]))
    (probabilities,) = map(torch.from_numpy, classifier.probabilities(*encoded))
    if classifier.model.spec.several_labels:
        return probabilities[0].logit(eps=1e-7)
    return probabilities[0].clamp(min=1e-30).log()


def _contest(classifier: Classifier, scores: torch.Tensor) -> tuple[torch.Tensor, str | None]:
    """1 for the answer and -1 for its runner-up, among the labels; and the runner-up's name."""
    first, *others = scores.topk(min(2, len(scores))).indices.tolist()
    signs = torch.zeros_like(scores)
    signs[first] = 1
    if classifier.model.spec.several_labels:
        return signs, None
    signs[others[0]] = -1
    return signs, classifier.labels[others[0]]


def _ranked(weights: dict[str, float]) -> list[Reason]:
    ordered = sorted(weights.items(), key=lambda entry: -entry[1])
    return [Reason(ngram, weight) for ngram, weight in ordered if weight]
