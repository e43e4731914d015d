"""A model's mistakes, the worst first. The first ones are often wrong labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa

from gramshard.inference.predictions import shortest
from gramshard.runtime.notebook import html_table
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


class Mistakes(list[M]):
    """A list of mistakes that shows as a table in a notebook, and converts to one.

    Its columns are the kept ones, such as an id, and then those of a file of mistakes.

        evaluate("model", frame, keep_column="id").mistakes.to_pandas().set_index("id")
    """

    def __init__(
        self, found: Iterable[M] = (), kept: Mapping[str, str] | None = None, kind: Any = Mistake
    ) -> None:
        """`kept` has the types of the kept columns, and `kind` is the class of the items."""
        super().__init__(found)
        self._kept, self._kind = dict(kept or {}), kind

    @overload
    def __getitem__(self, at: SupportsIndex, /) -> M: ...
    @overload
    def __getitem__(self, at: slice, /) -> "Mistakes[M]": ...
    def __getitem__(self, at: Any, /) -> Any:
        found = super().__getitem__(at)
        return Mistakes(found, self._kept, self._kind) if isinstance(at, slice) else found

    def to_arrow(self) -> pa.Table:
        """Return the table. A kept column whose name is taken, such as `text`, is `kept_text`."""
        own = column_types(self._kind)
        types = {f"kept_{x}" if x in own else x: kind for x, kind in self._kept.items()} | own
        rows = ([*map(x.columns.get, self._kept), *own_cells(x)] for x in self)
        named = [dict(zip(types, row, strict=True)) for row in rows]
        return pa.Table.from_pylist(named, pa.schema(types))

    def to_pandas(self) -> Any:
        """Return the table as a pandas DataFrame."""
        return self.to_arrow().to_pandas()

    def _repr_html_(self) -> str:
        table = self.to_arrow()
        rows = [row.values() for row in table.to_pylist()]
        return html_table("Mistakes, the worst first", table.schema.names, rows)


def column_types(kind: type[AnyMistake]) -> dict[str, pa.DataType]:
    """Return the columns of a table of mistakes, apart from the kept ones."""
    return {"text": pa.string(), **kind.CELL_TYPES, "file": pa.string(), "record": pa.int64()}


def own_cells(mistake: AnyMistake) -> list[Any]:
    """Return the values of `column_types`."""
    return [mistake.text, *mistake.cells(), mistake.file, mistake.record]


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

    def ranked(self) -> Mistakes[M]:
        return Mistakes(sorted(self._found, key=lambda mistake: -mistake.severity))
