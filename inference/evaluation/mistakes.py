"""A model's mistakes, ranked by its confidence. The first ones are often wrong labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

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


def with_kept_types(mistakes: Sequence[Mistake], types: Mapping[str, str]) -> list[Mistake]:
    """Give the mistakes' kept columns, which a file's reader leaves as text, these types."""
    texts = pa.struct(dict.fromkeys(types, pa.string()))
    columns = pa.array([x.columns for x in mistakes], texts).cast(pa.struct(list(types.items())))
    return [replace(x, columns=own) for x, own in zip(mistakes, columns.to_pylist(), strict=True)]


def shown_mistakes(ranked: Sequence[Mistake]) -> list[Mistake]:
    """Return the most confident few, with only the start of each text."""
    return [replace(x, text=x.text[:_SHOWN_CHARS]) for x in ranked[:_SHOWN]]


class MistakeLog:
    """Collects all the mistakes, or only the start of the most confident few."""

    def __init__(self, keeps_all: bool) -> None:
        self._limit = None if keeps_all else _SHOWN
        self._found: list[Mistake] = []

    def add(
        self,
        wrong: Array,
        confidence: Array,
        labels_of: Callable[[int], tuple[str, str]],
        quote: Callable[[int], Quote],
    ) -> None:
        """Add a batch's `wrong` rows. `labels_of` gives a row's true and predicted labels."""
        if len(self._found) == self._limit:  # quoting is slow, and most rows would be dropped
            wrong = wrong[confidence[wrong] > self._found[-1].probability]
        for at in wrong[np.argsort(-confidence[wrong], kind="stable")[: self._limit]].tolist():
            label, answer = labels_of(at)
            self._found.append(Mistake(label, answer, float(confidence[at]), *quote(at)))
        if self._limit:
            self._found = shown_mistakes(self.ranked())

    def ranked(self) -> list[Mistake]:
        return sorted(self._found, key=lambda mistake: -mistake.probability)
