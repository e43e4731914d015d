"""Accuracy, precision, recall and F1, from counts of answers."""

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
    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def of(cls, right: int, answered: int, support: int) -> "ClassScores":
        f1 = 2 * right / max(answered + support, 1)
        return cls(right / max(answered, 1), right / max(support, 1), f1, support)


class Reliability:
    """The expected calibration error: how far, on average, a probability is from being right."""

    def __init__(self) -> None:
        self._gaps, self._answers = np.zeros(_BINS), 0

    def add(self, probabilities: Array, is_right: Array) -> None:
        bins = np.minimum(np.nan_to_num(probabilities) * _BINS, _BINS - 1).astype(int)
        self._gaps += np.bincount(bins, probabilities - is_right, _BINS)
        self._answers += len(bins)

    @property
    def error(self) -> float:
        return float(np.abs(self._gaps).sum() / max(self._answers, 1))


@dataclass(frozen=True)
class Mistake:
    label: str
    answer: str
    probability: float
    text: str
    place: str


@dataclass(frozen=True)
class Evaluation:
    source: str  # a split's name, or a file's path
    labels: list[str]  # the model's, then any that it never saw
    unseen_labels: list[str]
    pairs: Counter[tuple[str, str]]  # rows by true label and answer
    rejected: int  # malformed rows of the source, which no score includes
    mistakes: Sequence[Mistake] = ()  # the most confident
    calibration_error: float = 0.0
    threshold: float | None = None  # no score above depends on it
    answered: int = 0  # rows whose likeliest label reaches it
    answered_right: int = 0

    @property
    def rows(self) -> int:
        return self.pairs.total()

    @property
    def accuracy(self) -> float:
        return sum(self.pairs[label, label] for label in self.labels) / self.rows

    @property
    def coverage(self) -> float:
        return self.answered / self.rows

    @property
    def answered_accuracy(self) -> float | None:
        return self.answered_right / self.answered if self.answered else None

    @property
    def macro_f1(self) -> float:
        """The mean over the labels that occur, as a true label or as an answer."""
        return fmean(
            self.classes[label].f1 for label in {*(x for pair in self.pairs for x in pair)}
        )

    @cached_property
    def classes(self) -> dict[str, ClassScores]:
        support: Counter[str] = Counter()
        answered: Counter[str] = Counter()
        for (label, answer), rows in self.pairs.items():
            support[label] += rows
            answered[answer] += rows
        return {x: ClassScores.of(self.pairs[x, x], answered[x], support[x]) for x in self.labels}

    @property
    def confusion(self) -> list[list[int]]:
        """A row for each true label and a column for each answer, both in the order of `labels`."""
        return [[self.pairs[label, answer] for answer in self.labels] for label in self.labels]

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "labels", "unseen_labels")
        more = () if self.threshold is None else ("threshold", "coverage", "answered_accuracy")
        return {name: getattr(self, name) for name in (*names, *more, "confusion")} | {
            "calibration_error": self.calibration_error,
            "classes": {label: asdict(scores) for label, scores in self.classes.items()},
        }


@dataclass(frozen=True)
class LabelSetEvaluation:
    """Of a model that gives several labels to a row."""

    source: str
    rows: int
    rejected: int
    threshold: float
    unseen_labels: list[str]
    exact_rows: int  # whose answered labels are just their own
    counts: dict[str, tuple[int, ...]]  # by label: rows that are right, answered, and truly its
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
        """As fastText's `test`: the `k` likeliest labels are the answer, whatever the threshold."""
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
    source: str
    rows: int
    rejected: int
    masks: int
    accuracy: float  # the share of masks whose likeliest piece is right
    top5_accuracy: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


AnyEvaluation = Evaluation | LabelSetEvaluation | MaskEvaluation
