"""A model's mistakes, the worst first. The first ones are often wrong labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from gramshard.inference.predictions import shortest
from gramshard.runtime.ragged import Array

_SHOWN, _SHOWN_CHARS = 50, 1_000


class Quote(NamedTuple):
    """A row's text, and where it is. `place` says that in words."""

    text: str
    place: str
    file: str
    record: int
    columns: Mapping[str, Any]


@dataclass(frozen=True)
class Mistake:
    """A misclassified row: its true `label`, the predicted `answer`, and its source `place`.

    With a multi-label model, the labels are joined by "; ", and `probability` is the model's
    confidence in its worst error: a false label's probability, or one minus a missed label's.
    `columns` holds the row's values in the columns that `keep_column` named.
    """

    label: str
    answer: str
    probability: float
    text: str
    place: str
    file: str
    record: int
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    CELL_TYPES: ClassVar[dict[str, pa.DataType]] = {
        **dict.fromkeys(("label", "predicted_label"), pa.string()),
        "probability": pa.float64(),
    }

    @property
    def severity(self) -> float:
        return self.probability

    def cells(self) -> list[Any]:
        """Return the values of `CELL_TYPES`, which a file of mistakes has after the text."""
        return [self.label, self.answer, round(self.probability, 6)]


@dataclass(frozen=True)
class Residual:
    """A regression model's mistake: a row's true `target`, and the predicted `score`.

    Its other fields are those of a `Mistake`.
    """

    target: float
    score: float
    text: str
    place: str
    file: str
    record: int
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    CELL_TYPES: ClassVar[dict[str, pa.DataType]] = dict.fromkeys(
        ("target", "score", "error"), pa.float64()
    )

    @property
    def error(self) -> float:
        """How far the score is above the target."""
        return self.score - self.target

    @property
    def severity(self) -> float:
        return abs(self.error)

    def cells(self) -> list[Any]:
        return list(map(shortest, (self.target, self.score, self.error)))


AnyMistake = Mistake | Residual
M = TypeVar("M", bound=AnyMistake)


def with_kept_types(mistakes: Sequence[M], types: Mapping[str, str]) -> list[M]:
    """Give the mistakes' kept columns, which a file's reader leaves as text, these types."""
    texts = pa.struct(dict.fromkeys(types, pa.string()))
    columns = pa.array([x.columns for x in mistakes], texts).cast(pa.struct(list(types.items())))
    return [replace(x, columns=own) for x, own in zip(mistakes, columns.to_pylist(), strict=True)]


def shown_mistakes(ranked: Sequence[M]) -> list[M]:
    """Return the worst few, with only the start of each text."""
    return [replace(x, text=x.text[:_SHOWN_CHARS]) for x in ranked[:_SHOWN]]


class MistakeLog(Generic[M]):
    """Collects all the mistakes, or only the start of the worst few."""

    def __init__(self, keeps_all: bool) -> None:
        self._limit = None if keeps_all else _SHOWN
        self._found: list[M] = []

    def add(self, wrong: Array, severity: Array, describe: Callable[[int], M]) -> None:
        """Add a batch's `wrong` rows. `describe` makes the mistake of the row at a position."""
        if len(self._found) == self._limit:  # quoting is slow, and most rows would be dropped
            wrong = wrong[severity[wrong] > self._found[-1].severity]
        worst = wrong[np.argsort(-severity[wrong], kind="stable")[: self._limit]]
        self._found += map(describe, worst.tolist())
        if self._limit:
            self._found = shown_mistakes(self.ranked())

    def ranked(self) -> list[M]:
        return sorted(self._found, key=lambda mistake: -mistake.severity)
