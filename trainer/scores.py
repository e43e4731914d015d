"""Accuracy, precision, recall and F1, from counts of (true label, answer) pairs."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class ClassScores:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Evaluation:
    source: str  # a split's name, or a file's path
    labels: list[str]  # the model's, then any that it never saw
    unseen_labels: list[str]
    pairs: Counter[tuple[str, str]]  # rows by true label and answer
    rejected: int  # malformed rows of the source, which no score includes

    @property
    def rows(self) -> int:
        return self.pairs.total()

    @property
    def accuracy(self) -> float:
        return sum(self.pairs[label, label] for label in self.labels) / self.rows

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
        return {
            label: ClassScores(
                precision=self.pairs[label, label] / max(answered[label], 1),
                recall=self.pairs[label, label] / max(support[label], 1),
                f1=2 * self.pairs[label, label] / max(answered[label] + support[label], 1),
                support=support[label],
            )
            for label in self.labels
        }

    @property
    def confusion(self) -> list[list[int]]:
        """A row for each true label and a column for each answer, both in the order of `labels`."""
        return [[self.pairs[label, answer] for answer in self.labels] for label in self.labels]

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "accuracy", "macro_f1", "labels", "unseen_labels")
        return {name: getattr(self, name) for name in (*names, "confusion")} | {
            "classes": {label: asdict(scores) for label, scores in self.classes.items()}
        }
