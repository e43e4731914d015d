"""Accuracy, precision, recall, F1 and calibration error, from counts of predictions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gramshard.inference.evaluation.mistakes import Mistake, Mistakes
from gramshard.inference.evaluation.ranking import Ranking
from gramshard.inference.evaluation.regression import Z_95, RegressionEvaluation
from gramshard.runtime.notebook import html_figures, html_table
from gramshard.runtime.ragged import Array

_SHARED = ("calibration_error", "interval", "baseline_accuracy", "beats_baseline")  # keys in JSON
_BINS = 10  # of equal width
_WIDEST_CONFUSION, _MISTAKES_SHOWN = 12, 5  # in a notebook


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


@dataclass(frozen=True)
class LabelScores(ClassScores):
    """A label's scores, with two that need no threshold. Those are None if they are undefined."""

    average_precision: float | None = None
    roc_auc: float | None = None


class ReliabilityBin(NamedTuple):
    """The rows whose confidence lies in one tenth of its range."""

    confidence: float  # their mean
    accuracy: float
    rows: int


class CalibrationError:
    """Accumulates the expected calibration error: the mean gap from confidence to accuracy."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, _BINS))  # of the confidence, the right rows and all rows

    def add(self, probabilities: Array, is_right: Array) -> None:
        bins = np.minimum(np.nan_to_num(probabilities) * _BINS, _BINS - 1).astype(int)
        self._sums += [np.bincount(bins, x, _BINS) for x in (probabilities, is_right, None)]

    @property
    def error(self) -> float:
        confidence, right, rows = self._sums
        return float(np.abs(confidence - right).sum() / max(rows.sum(), 1))

    @property
    def bins(self) -> list[ReliabilityBin]:
        return [ReliabilityBin(x / n, y / n, int(n)) for x, y, n in self._sums.T.tolist() if n]


def wilson_interval(share: float, rows: float) -> tuple[float, float]:
    """Return a share's 95% interval. Unlike the normal one, it holds near 0 and 1."""
    prior = Z_95**2 / rows
    middle = (share + prior / 2) / (1 + prior)
    margin = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return max(middle - margin, 0), min(middle + margin, 1)


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """What both kinds of classifier report about their probabilities."""

    mistakes: Mistakes[Mistake] = field(default_factory=Mistakes)  # the most confident first
    calibration_error: float = 0.0  # of the likeliest label
    reliability: Sequence[ReliabilityBin] = ()
    rankings: Mapping[str, Ranking] = field(default_factory=dict)
    curves: Mapping[str, list[tuple[float, float]]] = field(default_factory=dict)  # of a few labels

    def _label_scores(self, label: str, *counts: int) -> LabelScores:
        return LabelScores(*vars(ClassScores.of(*counts)).values(), *self.rankings.get(label, ()))

    def _details_html(self, classes: Mapping[str, LabelScores]) -> str:
        header = ["label", *(x.name for x in fields(LabelScores))]
        rows = [[label, *vars(scores).values()] for label, scores in classes.items()]
        worst = self.mistakes[:_MISTAKES_SHOWN]
        return html_table("Classes", header, rows) + (worst._repr_html_() if worst else "")


@dataclass(frozen=True)
class Evaluation(Diagnostics):
    """The scores of a single-label model, which `evaluate` returns.

    The main ones are `accuracy`, `macro_f1`, `classes` (precision, recall and F1 by label) and
    `confusion`. A threshold affects only `coverage` and `answered_accuracy`.
    """

    source: str  # a split's name, or a file's path
    labels: list[str]  # the model's labels, then any that it never saw
    unseen_labels: list[str]
    pairs: Counter[tuple[str, str]]  # row counts by true and predicted label
    rejected: int  # malformed rows of the source, which no score includes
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
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the accuracy."""
        return wilson_interval(self.accuracy, self.rows)

    @property
    def majority_label(self) -> str:
        """The commonest true label among those that the model knows."""
        known = self.labels[: len(self.labels) - len(self.unseen_labels)]
        return max(known, key=lambda label: self.classes[label].support)

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always predicting `majority_label`."""
        return self.classes[self.majority_label].support / self.rows

    @property
    def beats_baseline(self) -> bool:
        return self.interval[0] > self.baseline_accuracy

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
    def classes(self) -> dict[str, LabelScores]:
        support: Counter[str] = Counter()
        predicted: Counter[str] = Counter()
        for (label, prediction), rows in self.pairs.items():
            support[label] += rows
            predicted[prediction] += rows
        return {
            x: self._label_scores(x, self.pairs[x, x], predicted[x], support[x])
            for x in self.labels
        }

    @property
    def confusion(self) -> list[list[int]]:
        """The confusion matrix: true labels by predicted labels, in the order of `labels`."""
        return [[self.pairs[label, other] for other in self.labels] for label in self.labels]

    def _repr_html_(self) -> str:
        names = ["rows", "rejected", "accuracy", "macro_f1", "baseline_accuracy"]
        names += [] if self.threshold is None else ["threshold", "coverage", "answered_accuracy"]
        html = html_figures(f"Scores on {self.source}", {x: getattr(self, x) for x in names})
        if len(self.labels) <= _WIDEST_CONFUSION:
            rows = [[x, *counts] for x, counts in zip(self.labels, self.confusion, strict=True)]
            html += html_table("Confusion matrix", ["true \\ predicted", *self.labels], rows)
        return html + self._details_html(self.classes)

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "labels", "unseen_labels")
        more = () if self.threshold is None else ("threshold", "coverage", "answered_accuracy")
        return {name: getattr(self, name) for name in (*names, *more, "confusion", *_SHARED)} | {
            "classes": {label: asdict(scores) for label, scores in self.classes.items()},
        }


@dataclass(frozen=True)
class LabelSetEvaluation(Diagnostics):
    """The scores of a multi-label model, which `evaluate` returns.

    `accuracy` is the exact-match ratio. It, `micro`, `macro_f1` and `classes` (precision, recall
    and F1 by label) depend on `threshold`. `at_k` does not.
    """

    source: str
    rows: int
    rejected: int
    threshold: float
    unseen_labels: list[str]
    answered: int  # rows that get a label
    exact_rows: int  # rows whose predicted labels equal their true labels
    counts: dict[str, tuple[int, ...]]  # by label: its correct, predicted and true rows
    right_at_rank: list[int]
    row_sizes: Counter[tuple[int, int]]  # row counts by right labels, and predicted plus true ones
    commonest_set_rows: int  # rows that have the commonest set of labels

    @property
    def accuracy(self) -> float:
        return self.exact_rows / self.rows

    @cached_property
    def classes(self) -> dict[str, LabelScores]:
        return {label: self._label_scores(label, *counts) for label, counts in self.counts.items()}

    @property
    def macro_f1(self) -> float:
        occurring = [self.classes[label].f1 for label, counts in self.counts.items() if any(counts)]
        return fmean(occurring or [0])

    @cached_property
    def micro(self) -> ClassScores:
        return ClassScores.of(*map(sum, zip(*self.counts.values(), strict=True)))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of micro F1, which treats it as a ratio of sums over rows."""
        f1, sizes = self.micro.f1, self.row_sizes.items()
        squares = sum(rows * (2 * right - f1 * size) ** 2 for (right, size), rows in sizes)
        total = sum(rows * size for (_, size), rows in sizes)
        # A share of this many rows would have the same variance.
        return wilson_interval(f1, f1 * (1 - f1) * total**2 / squares if squares else self.rows)

    @property
    def baseline_accuracy(self) -> float:
        """The exact-match ratio of always predicting the commonest set of labels."""
        return self.commonest_set_rows / self.rows

    @property
    def baseline_micro_f1(self) -> float:
        """The micro F1 of always predicting the commonest labels, as many as score best."""
        known = (x.support for label, x in self.classes.items() if label not in self.unseen_labels)
        ranks = enumerate(accumulate(sorted(known, reverse=True)), 1)
        return max(
            ClassScores.of(right, k * self.rows, self.micro.support).f1 for k, right in ranks
        )

    @property
    def beats_baseline(self) -> bool:
        return self.interval[0] > self.baseline_micro_f1

    @property
    def coverage(self) -> float:
        """The share of rows for which some label reaches the threshold."""
        return self.answered / self.rows

    @property
    def at_k(self) -> dict[int, ClassScores]:
        """The scores when the `k` likeliest labels are predicted, as in fastText's `test`."""
        ranks = enumerate(accumulate(self.right_at_rank), 1)
        return {k: ClassScores.of(right, k * self.rows, self.micro.support) for k, right in ranks}

    def _repr_html_(self) -> str:
        names = ("macro_f1", "accuracy", "baseline_micro_f1", "threshold", "coverage")
        figures = {"rows": self.rows, "rejected": self.rejected, "micro_f1": self.micro.f1}
        figures |= {name: getattr(self, name) for name in names}
        return html_figures(f"Scores on {self.source}", figures) + self._details_html(self.classes)

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "unseen_labels", "threshold")
        more = (*_SHARED, "baseline_micro_f1", "coverage")
        return {name: getattr(self, name) for name in (*names, *more)} | {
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

    def _repr_html_(self) -> str:
        return html_figures("Scores", asdict(self))


AnyEvaluation = Evaluation | LabelSetEvaluation | MaskEvaluation | RegressionEvaluation
