"""Accuracy, precision, recall, F1 and calibration error, from counts of predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np

from gramshard.runtime.ragged import Array

_BINS = 10  # of equal width


@dataclass(frozen=True)
class ClassScores:
    """Precision, recall and F1. `support` is the number of true labels that they cover."""

    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def of(cls, correct: int, predicted: int, support: int) -> "ClassScores":
        f1 = 2 * correct / max(predicted + support, 1)
        return cls(correct / max(predicted, 1), correct / max(support, 1), f1, support)


class CalibrationError:
    """Accumulates the expected calibration error: the mean gap from confidence to accuracy."""

    def __init__(self) -> None:
        self._gaps, self._rows = np.zeros(_BINS), 0

    def add(self, probabilities: Array, is_right: Array) -> None:
        bins = np.minimum(np.nan_to_num(probabilities) * _BINS, _BINS - 1).astype(int)
        self._gaps += np.bincount(bins, probabilities - is_right, _BINS)
        self._rows += len(bins)

    @property
    def error(self) -> float:
        return float(np.abs(self._gaps).sum() / max(self._rows, 1))


@dataclass(frozen=True)
class Mistake:
    """A misclassified row: its true `label`, the predicted `answer`, and its source `place`."""

    label: str
    answer: str
    probability: float
    text: str
    place: str


@dataclass(frozen=True)
class Evaluation:
    """The scores of a single-label model, which `evaluate` returns.

    The main ones are `accuracy`, `macro_f1`, `classes` (precision, recall and F1 by label) and
    `confusion`. A threshold affects only `coverage` and `answered_accuracy`.
    """

    source: str  # a split's name, or a file's path
    labels: list[str]  # the model's labels, then any that it never saw
    unseen_labels: list[str]
    pairs: Counter[tuple[str, str]]  # row counts by true and predicted label
    rejected: int  # malformed rows of the source, which no score includes
    mistakes: Sequence[Mistake] = ()  # the most confident ones
    calibration_error: float = 0.0
    threshold: float | None = None
    answered: int = 0  # rows whose likeliest label reaches the threshold
    answered_right: int = 0

    @property
    def rows(self) -> int:
        return self.pairs.total()

    @property
    def accuracy(self) -> float:
        return sum(self.pairs[label, label] for label in self.labels) / self.rows

    @property
    def coverage(self) -> float:
        """The share of rows whose confidence reaches the threshold."""
        return self.answered / self.rows

    @property
    def answered_accuracy(self) -> float | None:
        """The accuracy on the rows that reach the threshold, or None if there are none."""
        return self.answered_right / self.answered if self.answered else None

    @property
    def macro_f1(self) -> float:
        """The mean F1 over the labels that occur as a true or a predicted label."""
        occurring = {label for pair in self.pairs for label in pair}
        return fmean(self.classes[label].f1 for label in occurring)

    @cached_property
    def classes(self) -> dict[str, ClassScores]:
        support: Counter[str] = Counter()
        predicted: Counter[str] = Counter()
        for (label, prediction), rows in self.pairs.items():
            support[label] += rows
            predicted[prediction] += rows
        return {x: ClassScores.of(self.pairs[x, x], predicted[x], support[x]) for x in self.labels}

    @property
    def confusion(self) -> list[list[int]]:
        """The confusion matrix: true labels by predicted labels, in the order of `labels`."""
        return [[self.pairs[label, other] for other in self.labels] for label in self.labels]

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "labels", "unseen_labels")
        more = () if self.threshold is None else ("threshold", "coverage", "answered_accuracy")
        return {name: getattr(self, name) for name in (*names, *more, "confusion")} | {
            "calibration_error": self.calibration_error,
            "classes": {label: asdict(scores) for label, scores in self.classes.items()},
        }


@dataclass(frozen=True)
class LabelSetEvaluation:
    """The scores of a multi-label model, which `evaluate` returns.

    `accuracy` is the exact-match ratio. It, `micro`, `macro_f1` and `classes` (precision, recall
    and F1 by label) depend on `threshold`. `at_k` does not.
    """

    source: str
    rows: int
    rejected: int
    threshold: float
    unseen_labels: list[str]
    exact_rows: int  # rows whose predicted labels equal their true labels
    counts: dict[str, tuple[int, ...]]  # by label: its correct, predicted and true rows
    right_at_rank: list[int]

    @property
    def accuracy(self) -> float:
        return self.exact_rows / self.rows

    @cached_property
    def classes(self) -> dict[str, ClassScores]:
        return {label: ClassScores.of(*counts) for label, counts in self.counts.items()}

    @property
    def macro_f1(self) -> float:
        occurring = [self.classes[label].f1 for label, counts in self.counts.items() if any(counts)]
        return fmean(occurring or [0])

    @cached_property
    def micro(self) -> ClassScores:
        return ClassScores.of(*map(sum, zip(*self.counts.values(), strict=True)))

    @property
    def at_k(self) -> dict[int, ClassScores]:
        """The scores when the `k` likeliest labels are predicted, as in fastText's `test`."""
        ranks = enumerate(accumulate(self.right_at_rank), 1)
        return {k: ClassScores.of(right, k * self.rows, self.micro.support) for k, right in ranks}

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "unseen_labels", "threshold")
        return {name: getattr(self, name) for name in names} | {
            "labels": list(self.counts),
            "confusion": [],
            "micro": asdict(self.micro),
            "precision_at_k": {k: scores.precision for k, scores in self.at_k.items()},
            "recall_at_k": {k: scores.recall for k, scores in self.at_k.items()},
            "classes": {label: asdict(scores) for label, scores in self.classes.items()},
        }


@dataclass(frozen=True)
class MaskEvaluation:
    """The scores of a fill-mask model, which `evaluate` returns."""

    source: str
    rows: int
    rejected: int
    masks: int
    accuracy: float  # the share of masks whose likeliest piece is right
    top5_accuracy: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


AnyEvaluation = Evaluation | LabelSetEvaluation | MaskEvaluation
