"""A file's first records, and what each of their columns looks like."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import TypeVar

from gramshard.readers.labels import label_key

# Header names, best first. A name outside these lists is judged by its column's values.
LABEL_NAMES = (
    ("label", "labels"),
    ("class", "category", "sentiment", "target", "intent", "topic", "polarity", "class index"),
)
TITLE_NAMES = ("title", "headline", "subject", "review title")
BODY_NAMES = (
    *("text", "text a", "body", "content", "description", "abstract", "article", "document"),
    *("review", "review text", "review body", "sentence", "message", "comment", "tweet"),
)
KNOWN_LABEL_NAMES = frozenset(name for tier in LABEL_NAMES for name in tier)
KNOWN_TEXT_NAMES = frozenset(TITLE_NAMES + BODY_NAMES)

T = TypeVar("T")
Sample = list[tuple[int, list[str]]]  # record numbers and cells, without blank records
SAMPLE_ROWS, _USEFUL_ROWS, _SAMPLE_CHARS = 1_000, 30, 2**19
_LONGEST_CELL = 1_000  # the rest of a cell tells nothing more about its column
_LONGEST_USUAL_LABEL = 60
# A number, a date, a link, or a code with a digit in it.
_IDENTIFIER = re.compile(r"[-\d\s.,:/%]+|\d{4}-\d\d-\d\d[ T].*|(?=[!-~]*\d)[!-~]+|https?://\S+")


def take_sample(records: Iterable[T], size_of: Callable[[T], int]) -> list[T]:
    """The first records: a thousand, or fewer if they are long."""
    sample, size = [], 0
    for record in islice(records, SAMPLE_ROWS):
        sample.append(record)
        size += size_of(record)
        if size > (_SAMPLE_CHARS if len(sample) >= _USEFUL_ROWS else 16 * _SAMPLE_CHARS):
            break
    return sample


def name_key(name: str) -> str:
    """Equal for `Review_Text` and ` review text`."""
    return " ".join(name[:_LONGEST_CELL].replace("_", " ").split()).casefold()


@dataclass(frozen=True)
class Column:
    cells: list[str]  # the filled ones, stripped
    rows: int

    @cached_property
    def values(self) -> Counter[str]:
        return Counter(map(label_key, self.cells))

    @cached_property
    def mean_length(self) -> float:
        return fmean(map(len, self.cells)) if self.cells else 0.0

    @cached_property
    def lone_share(self) -> float:
        """Of its cells, those whose value no other has."""
        return sum(count == 1 for count in self.values.values()) / len(self.cells)

    @cached_property
    def could_be_label(self) -> bool:
        return (
            2 * len(self.cells) > self.rows
            and self.mean_length <= _LONGEST_USUAL_LABEL
            and len(self.values) <= max(2, 0.75 * len(self.cells))
        )

    @cached_property
    def could_be_text(self) -> bool:
        identifiers = sum(bool(_IDENTIFIER.fullmatch(cell)) for cell in self.cells)
        return identifiers < 0.9 * len(self.cells)

    @cached_property
    def is_prose(self) -> bool:
        """Whether its cells are mostly several words. Not every script puts spaces between them."""
        phrases = sum(" " in cell or (len(cell) > 8 and not cell.isascii()) for cell in self.cells)
        return self.could_be_text and 2 * phrases > len(self.cells)


def columns_of(records: list[list[str]], width: int) -> list[Column]:
    rows = [record for record in records if len(record) == width]
    return [
        Column([cell for row in rows if (cell := row[at][:_LONGEST_CELL].strip())], len(rows))
        for at in range(width)
    ]


def usual_width(records: list[list[str]]) -> int:
    """The commonest number of cells. Of equally common ones, the first met."""
    return Counter(len(record) for record in records).most_common(1)[0][0]
