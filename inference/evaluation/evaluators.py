"""Scoring single-label, multi-label and regression models on batches of labelled rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gramshard.inference.evaluation import metrics
from gramshard.inference.evaluation.mistakes import Mistake, MistakeLog, Quote, Residual
from gramshard.inference.evaluation.ranking import RankingCounts
from gramshard.inference.evaluation.regression import RegressionEvaluation
from gramshard.inference.held_out import HeldOut
from gramshard.inference.predictions import top_outputs
from gramshard.readers.labels import (
    label_key,
    most_common_spellings,
    refuse_placeholder,
    sort_labels,
)
from gramshard.runtime.hashing import random_ints
from gramshard.runtime.ragged import Array

if TYPE_CHECKING:
    from gramshard.inference.base_classifier import BaseClassifier

_CURVES = 6  # for the labels with the most rows


class EvalBatch(NamedTuple):
    """A batch of encoded rows with their true labels."""

    numbers: Array
    encoded: tuple[Any, ...]  # as the classifier's `encode` returns them
    labels: list[str]  # as the source spells them
    label_rows: Array  # the row that each label belongs to
    quote: Callable[[int], Quote]  # by a row's position in the batch
    targets: Array | None = None  # in regression
    hashes: Array | None = None  # of validation rows, by which `HeldOut` finds them


class EvalSource(NamedTuple):
    """The rows to evaluate on, from a split or a file."""

    name: str
    batches: Iterator[EvalBatch]
    rejects: Counter[str]  # complete only after all batches have been read
    keeps_all_mistakes: bool = False
    held_out: HeldOut | None = None  # for validation rows that the model was also trained on

    def predicted(
        self, classifier: "BaseClassifier"
    ) -> Iterator[tuple[EvalBatch, Iterator[Array]]]:
        """Yield each batch with its probabilities in pieces, from a model that did not train on it.

        Only the first piece is computed ahead, on another thread, so that memory stays bounded.
        """

        def predict(rows: EvalBatch) -> tuple[EvalBatch, Iterator[Array]]:
            pieces = classifier.probabilities(*rows.encoded)
            if self.held_out and rows.hashes is not None:
                pieces = self.held_out.replace_in(pieces, rows.hashes)
            return rows, chain([next(pieces)], pieces)

        return classifier.map(predict, (rows for rows in self.batches if len(rows.numbers)))


class _Piece(NamedTuple):
    """Some rows' probabilities, with their true labels."""

    probabilities: Array  # [rows, outputs]
    true_rows: Array  # for each true label: its row,
    true_outputs: Array  # its output, which is one past the last if the model never saw it,
    spellings: list[str]  # and its spelling in the source
    quote: Callable[[int], Quote]


class _Diagnosis:
    """Accumulates the `Diagnostics` that both kinds of classifier have."""

    def __init__(self, classifier: "BaseClassifier", source: EvalSource) -> None:
        self._labels, self._reliability = classifier.labels, metrics.CalibrationError()
        self._ranking = RankingCounts(len(self._labels))
        self._support = np.zeros(len(self._labels), np.int64)
        self.mistakes = MistakeLog[Mistake](source.keeps_all_mistakes)

    def add(self, piece: _Piece, confidence: Array, is_right: Array) -> None:
        """Count a piece. The two arrays describe each row's likeliest label."""
        known = piece.true_outputs < len(self._labels)
        self._ranking.add(piece.probabilities, piece.true_rows[known], piece.true_outputs[known])
        self._support += np.bincount(piece.true_outputs[known], minlength=len(self._labels))
        self._reliability.add(confidence, is_right)

    def fields(self) -> dict[str, Any]:
        occurring = np.flatnonzero(self._support).tolist()
        largest = sorted(occurring, key=lambda at: -self._support[at])[:_CURVES]
        return {
            "mistakes": self.mistakes.ranked(),
            "calibration_error": self._reliability.error,
            "reliability": self._reliability.bins,
            "rankings": {self._labels[at]: self._ranking.scores(at) for at in occurring},
            "curves": {self._labels[at]: self._ranking.curve(at) for at in largest},
        }


def score_labels(
    classifier: "BaseClassifier", source: EvalSource, threshold: float | None
) -> metrics.Evaluation:
    """Evaluate a single-label model."""
    counts: Counter[tuple[str, int]] = Counter()  # by the source's label and the model's output
    diagnosis, covered, right = _Diagnosis(classifier, source), 0, 0
    for piece in _pieces(classifier, source):
        outputs, confidence = (
            x[:, 0] for x in top_outputs(piece.probabilities, 1, classifier.class_weights)
        )
        is_right = outputs == piece.true_outputs
        counts.update(zip(piece.spellings, outputs.tolist(), strict=True))
        is_covered = confidence >= np.float64(threshold or 0)
        covered += int(is_covered.sum())
        right += int(is_right[is_covered].sum())
        diagnosis.add(piece, confidence, is_right)
        describe = partial(_mistake, classifier, piece, confidence, outputs[:, None].__getitem__)
        diagnosis.mistakes.add(np.flatnonzero(~is_right), confidence, describe)
    result = replace(_evaluation(classifier, source, counts), **diagnosis.fields())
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
    classifier: "BaseClassifier", source: EvalSource, top_k: int, threshold: float | None
) -> metrics.LabelSetEvaluation:
    """Evaluate a multi-label model."""
    totals = _LabelSetTotals(classifier, source, top_k, threshold)
    for piece in _pieces(classifier, source):
        totals.add(piece)
    unseen, total = totals.unseen, totals.row_sizes.total()
    if not totals.counts[2].any() and unseen.total() == total:
        refuse_placeholder(source.name, unseen, ())
    names, unseen_labels = _name_labels(classifier, unseen)
    missed = Counter(names[label_key(spelling)] for spelling in unseen.elements())
    by_label = dict(zip(classifier.labels, map(tuple, totals.counts.T.tolist()), strict=True))
    return metrics.LabelSetEvaluation(
        source=source.name,
        rows=total,
        rejected=source.rejects.total(),
        threshold=classifier.threshold if threshold is None else threshold,
        unseen_labels=unseen_labels,
        answered=totals.answered,
        exact_rows=sum(n for (right, size), n in totals.row_sizes.items() if 2 * right == size),
        counts=by_label | {label: (0, 0, missed[label]) for label in unseen_labels},
        right_at_rank=totals.right_at_rank.tolist(),
        row_sizes=totals.row_sizes,
        commonest_set_rows=max(totals.label_sets.values(), default=0),
        **totals.diagnosis.fields(),
    )


class _LabelSetTotals:
    """Accumulates what a `LabelSetEvaluation` is made of."""

    def __init__(
        self, classifier: "BaseClassifier", source: EvalSource, top_k: int, threshold: float | None
    ) -> None:
        self._classifier, self._threshold = classifier, threshold
        labels = len(classifier.labels)
        self._hashes = random_ints(labels + 1, 0, "label sets")
        self.diagnosis, self.answered = _Diagnosis(classifier, source), 0
        self.counts = np.zeros((3, labels), np.int64)  # correct, predicted, true
        self.right_at_rank = np.zeros(min(top_k, labels), np.int64)
        self.unseen: Counter[str] = Counter()
        self.row_sizes: Counter[tuple[int, int]] = Counter()
        # Rows by a hash of their labels, if all of those are known.
        self.label_sets: Counter[int] = Counter()

    def add(self, piece: _Piece) -> None:
        probabilities = piece.probabilities
        rows, labels = probabilities.shape
        predicted = self._classifier.decide(probabilities, self._threshold)
        true = np.zeros((rows, labels + 1), bool)
        true[piece.true_rows, piece.true_outputs] = True
        known, has_unseen = true[:, :-1], true[:, -1]
        self.unseen.update(piece.spellings[x] for x in np.flatnonzero(piece.true_outputs == labels))
        kinds = np.stack([known & predicted, predicted, known])
        self.counts += kinds.sum(axis=1)
        right, answers = kinds[:2].sum(axis=2)
        sizes = answers + np.bincount(piece.true_rows, minlength=rows)
        self.row_sizes.update(zip(right.tolist(), sizes.tolist(), strict=True))
        self.answered += int(np.count_nonzero(answers))
        hashes = np.zeros(rows, self._hashes.dtype)
        np.add.at(hashes, piece.true_rows, self._hashes[piece.true_outputs])
        self.label_sets.update(hashes[~has_unseen].tolist())
        outputs, top = top_outputs(probabilities, len(self.right_at_rank))
        hits = np.take_along_axis(known, outputs, 1)
        self.right_at_rank += hits.sum(axis=0)
        self.diagnosis.add(piece, top[:, 0], hits[:, 0])
        errors = (np.abs(probabilities - known) * (known != predicted)).max(axis=1)
        errors = np.maximum(errors, has_unseen)
        describe = partial(
            _mistake, self._classifier, piece, errors, lambda row: np.flatnonzero(predicted[row])
        )
        self.diagnosis.mistakes.add(np.flatnonzero(2 * right != sizes), errors, describe)


def score_values(classifier: "BaseClassifier", source: EvalSource) -> RegressionEvaluation:
    """Evaluate a regression model. An exact rank correlation needs every row's two values."""
    targets, scores, mistakes = [], [], MistakeLog[Residual](source.keeps_all_mistakes)
    for rows, pieces in source.predicted(classifier):
        assert rows.targets is not None
        targets.append(true := rows.targets.copy())  # a view would keep its whole block in memory
        scores.append(found := np.concatenate(list(pieces))[:, 0])
        errors = np.abs(found.astype(np.float64) - true)
        mistakes.add(np.flatnonzero(errors), errors, partial(_residual, true, found, rows.quote))
    values = np.concatenate(targets), np.concatenate(scores)
    return RegressionEvaluation(source.name, source.rejects.total(), *values, mistakes.ranked())


def _residual(targets: Array, scores: Array, quote: Callable[[int], Quote], row: int) -> Residual:
    return Residual(float(targets[row]), float(scores[row]), *quote(row))


def _pieces(classifier: "BaseClassifier", source: EvalSource) -> Iterator[_Piece]:
    """Yield the probabilities of all rows. A label that a row lists twice counts once."""
    outputs = {label: at for at, label in enumerate(classifier.labels)}
    places = {key: outputs[label] for key, label in classifier.known_labels.items()}
    for rows, pieces in source.predicted(classifier):
        keys = {spelling: label_key(spelling) for spelling in set(rows.labels)}
        listed = zip(rows.label_rows.tolist(), rows.labels, strict=True)
        distinct = {(row, places.get(keys[x], keys[x])): x for row, x in listed}
        spellings = list(distinct.values())
        true_rows = np.array([row for row, _ in distinct], np.int64)
        true = np.array([places.get(keys[x], len(outputs)) for x in spellings], np.int64)
        done = 0
        for piece in pieces:
            own = slice(*np.searchsorted(true_rows, [done, done + len(piece)]))
            quote = partial(_quote_from, rows, done)
            yield _Piece(piece, true_rows[own] - done, true[own], spellings[own], quote)
            done += len(piece)


def _quote_from(rows: EvalBatch, first: int, at: int) -> Quote:
    return rows.quote(first + at)


def _mistake(
    classifier: "BaseClassifier",
    piece: _Piece,
    confidence: Array,
    outputs_of: Callable[[int], Array],
    row: int,
) -> Mistake:
    """Describe a row. Its true labels and its predicted ones are each joined into one text."""
    spellings = piece.spellings[slice(*np.searchsorted(piece.true_rows, [row, row + 1]))]
    true = (classifier.known_labels.get(label_key(x), x) for x in spellings)
    answer = "; ".join(classifier.labels[at] for at in outputs_of(row))
    return Mistake("; ".join(true), answer, float(confidence[row]), *piece.quote(row))


def _name_labels(
    classifier: "BaseClassifier", spellings: Counter[str]
) -> tuple[dict[str, str], list[str]]:
    """Return each label's name by its key, and the names that the model never saw."""
    known = classifier.known_labels
    unseen = {key: x for key, x in most_common_spellings(spellings).items() if key not in known}
    return known | unseen, sort_labels(unseen.values())
