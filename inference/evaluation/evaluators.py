"""Scoring single-label and multi-label models on batches of labelled rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramshard.inference.evaluation import metrics
from gramshard.inference.predictions import top_outputs
from gramshard.readers.labels import (
    label_key,
    most_common_spellings,
    refuse_placeholder,
    sort_labels,
)
from gramshard.runtime.ragged import Array

if TYPE_CHECKING:
    from gramshard.inference.base_classifier import BaseClassifier

_MISTAKES, _QUOTED_CHARS = 50, 1_000


class EvalBatch(NamedTuple):
    """A batch of encoded rows with their true labels."""

    numbers: Array
    encoded: tuple[Any, ...]  # as the classifier's `encode` returns them
    labels: list[str]  # as the source spells them
    label_rows: Array  # the row that each label belongs to
    quote: Callable[[int], tuple[str, str]]  # returns a row's text and its location


class EvalSource(NamedTuple):
    """The rows to evaluate on, from a split or a file."""

    name: str
    batches: Iterator[EvalBatch]
    rejects: Counter[str]  # complete only after all batches have been read


def score_labels(
    classifier: "BaseClassifier", source: EvalSource, threshold: float | None
) -> metrics.Evaluation:
    """Evaluate a single-label model."""
    counts: Counter[tuple[str, int]] = Counter()  # by the source's label and the model's output
    mistakes: list[metrics.Mistake] = []
    reliability, covered, right = metrics.CalibrationError(), 0, 0
    for rows in filter(lambda rows: rows.labels, source.batches):
        ranked = [top_outputs(piece, 1) for piece in classifier.probabilities(*rows.encoded)]
        outputs, confidence = (np.concatenate(x)[:, 0] for x in zip(*ranked, strict=True))
        names = {x: classifier.known_labels.get(label_key(x), x) for x in set(rows.labels)}
        true = [names[spelling] for spelling in rows.labels]
        predicted = [classifier.labels[output] for output in outputs]
        is_right = np.array([x == y for x, y in zip(true, predicted, strict=True)])
        counts.update(zip(rows.labels, outputs.tolist(), strict=True))
        reliability.add(confidence, is_right)
        is_covered = confidence >= np.float64(threshold or 0)
        covered += int(is_covered.sum())
        right += int(is_right[is_covered].sum())
        wrong = np.flatnonzero(~is_right)
        for at in wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]].tolist():
            if len(mistakes) < _MISTAKES or confidence[at] > mistakes[_MISTAKES - 1].probability:
                text, place = rows.quote(at)
                probability, start = float(confidence[at]), text[:_QUOTED_CHARS]
                mistakes.append(metrics.Mistake(true[at], predicted[at], probability, start, place))
        mistakes = sorted(mistakes, key=lambda mistake: -mistake.probability)[:_MISTAKES]
    result = _evaluation(classifier, source, counts)
    result = replace(result, mistakes=mistakes, calibration_error=reliability.error)
    return replace(result, threshold=threshold, answered=covered, answered_right=right)


def _evaluation(
    classifier: "BaseClassifier",
    source: EvalSource,
    counts: Counter[tuple[str, int]],
) -> metrics.Evaluation:
    spellings: Counter[str] = Counter()
    for (spelling, _), count in counts.items():
        spellings[spelling] += count
    refuse_placeholder(source.name, spellings, classifier.known_labels)
    names, unseen = _name_labels(classifier, spellings)
    pairs: Counter[tuple[str, str]] = Counter()
    for (spelling, output), count in counts.items():
        pairs[names[label_key(spelling)], classifier.labels[output]] += count
    labels, rejected = classifier.labels + unseen, source.rejects.total()
    return metrics.Evaluation(source.name, labels, unseen, pairs, rejected)


def score_label_sets(
    classifier: "BaseClassifier", source: EvalSource, top_k: int, threshold: float
) -> metrics.LabelSetEvaluation:
    """Evaluate a multi-label model."""
    counts = np.zeros((3, len(classifier.labels)), np.int64)  # correct, predicted, true
    right_at_rank = np.zeros(min(top_k, len(classifier.labels)), np.int64)
    unseen: Counter[str] = Counter()
    total = exact = 0
    for piece, true in _with_true_labels(classifier, source, unseen):
        known, predicted = true[:, :-1], piece >= np.float64(threshold)
        counts += np.stack([known & predicted, predicted, known]).sum(axis=1)
        right_at_rank += np.take_along_axis(known, top_outputs(piece, top_k)[0], 1).sum(axis=0)
        exact += int(((known == predicted).all(axis=1) & ~true[:, -1]).sum())
        total += len(piece)
    if not counts[2].any() and unseen.total() == total:
        refuse_placeholder(source.name, unseen, ())
    names, unseen_labels = _name_labels(classifier, unseen)
    missed = Counter(names[label_key(spelling)] for spelling in unseen.elements())
    by_label = dict(zip(classifier.labels, map(tuple, counts.T.tolist()), strict=True))
    return metrics.LabelSetEvaluation(
        source=source.name,
        rows=total,
        rejected=source.rejects.total(),
        threshold=threshold,
        unseen_labels=unseen_labels,
        exact_rows=exact,
        counts=by_label | {label: (0, 0, missed[label]) for label in unseen_labels},
        right_at_rank=right_at_rank.tolist(),
    )


def _with_true_labels(
    classifier: "BaseClassifier", source: EvalSource, unseen: Counter[str]
) -> Iterator[tuple[Array, Array]]:
    """Yield probabilities with a matching matrix of true labels, and count `unseen` labels.

    The matrix has one extra column, which marks the rows that have any unseen label.
    """
    outputs = {label: at for at, label in enumerate(classifier.labels)}
    places = {key: outputs[label] for key, label in classifier.known_labels.items()}
    for rows in source.batches:
        listed = zip(rows.label_rows.tolist(), rows.labels, strict=True)
        spellings = {(row, label_key(label)): label for row, label in listed}
        unseen.update(label for (_, key), label in spellings.items() if key not in places)
        cells = [(row, places.get(key, len(outputs))) for row, key in spellings]
        pairs = np.array(cells, int).reshape(-1, 2)
        done = 0
        for piece in classifier.probabilities(*rows.encoded):
            true = np.zeros((len(piece), len(outputs) + 1), bool)
            own = pairs[(pairs[:, 0] >= done) & (pairs[:, 0] < done + len(piece))]
            true[own[:, 0] - done, own[:, 1]] = True
            done += len(piece)
            yield piece, true


def _name_labels(
    classifier: "BaseClassifier", spellings: Counter[str]
) -> tuple[dict[str, str], list[str]]:
    """Return each label's name by its key, and the names that the model never saw."""
    known = classifier.known_labels
    unseen = {key: x for key, x in most_common_spellings(spellings).items() if key not in known}
    return known | unseen, sort_labels(unseen.values())
