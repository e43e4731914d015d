"""Sample a file's first records, and describe the values in each column."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import TypeVar

from gramshard.readers.label_sets import FLAGS
from gramshard.readers.labels import label_key
from gramshard.readers.values.numbers import is_numeric

# Common column names, best first. A column with any other name is classified by its values.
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
# A name that ends in one of these breaks a tie between columns that could be the label.
_LABEL_WORDS = KNOWN_LABEL_NAMES | {
    *("classes", "categories", "cats", "intents", "topics", "tags", "emotion", "emotions"),
    *("choices", "accept"),
}
UNNAMED = len(LABEL_NAMES) + 1  # the rank of a name that does not suggest a label

T = TypeVar("T")
Sample = list[tuple[int, list[str]]]  # record numbers and cells, without blank records
SAMPLE_ROWS, _USEFUL_ROWS, _SAMPLE_CHARS = 1_000, 30, 2**19
_LONGEST_CELL = 1_000  # the rest of a cell tells nothing more about its column
_LONGEST_USUAL_LABEL = 60
_MONTH = "(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
# This matches a number, an amount, a date or a time.
_FIGURE = re.compile(
    r"[-+\d\s.,:/%$€£¥()]+(?:[ap]m)?|\d{4}-\d\d-\d\d[ T].*"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d+[- ])?{_MONTH}[-.,\s]+\d[-+\d\s,:]*(?:[a-z]{{2,3}})?",
    re.IGNORECASE,
)
_CODE = re.compile(r"(?=[!-~]*\d)[!-~]+|https?://\S+")  # a link, or a word with a digit in it


def take_sample(records: Iterable[T], size_of: Callable[[T], int]) -> list[T]:
    """Return the first thousand records, or fewer if they are long."""
    sample, size = [], 0
    for record in islice(records, SAMPLE_ROWS):
        sample.append(record)
        size += size_of(record)
        if size > (_SAMPLE_CHARS if len(sample) >= _USEFUL_ROWS else 16 * _SAMPLE_CHARS):
            break
    return sample


def name_key(name: str) -> str:
    """Return a key that is equal for column names such as `Review_Text` and ` review text`."""
    return " ".join(name[:_LONGEST_CELL].replace("_", " ").split()).casefold()


def label_rank(name: str) -> int:
    """Rank how strongly a column name suggests the label, from 0 (most) to `UNNAMED` (least)."""
    key = name_key(name)
    for rank, names in enumerate(LABEL_NAMES):
        if key in names:
            return rank
    last_word = re.split(r"[ .-]", key)[-1]
    return UNNAMED - 1 if last_word in _LABEL_WORDS else UNNAMED


@dataclass(frozen=True)
class ColumnSample:
    """One column's cells in a sample of `rows` rows."""

    cells: list[str]  # the non-blank cells, stripped
    rows: int

    @cached_property
    def values(self) -> Counter[str]:
        """The number of cells with each label key."""
        return Counter(map(label_key, self.cells))

    @cached_property
    def mean_length(self) -> float:
        return fmean(map(len, self.cells)) if self.cells else 0.0

    @cached_property
    def singleton_share(self) -> float:
        """The fraction of cells whose value appears only once."""
        return sum(count == 1 for count in self.values.values()) / len(self.cells)

    @cached_property
    def could_be_label(self) -> bool:
        return (
            2 * len(self.cells) > self.rows
            and self.mean_length <= _LONGEST_USUAL_LABEL
            and len(self.values) <= max(2, 0.75 * len(self.cells))
        )

    @cached_property
    def has_numbers(self) -> bool:
        """Whether most of the cells are numbers."""
        return 2 * sum(map(is_numeric, self.cells)) > len(self.cells)

    def holds(self, keys: Collection[str]) -> bool:
        """Return whether nearly all the cells are among these label keys."""
        return sum(self.values[key] for key in keys) >= 0.95 * len(self.cells) > 0

    @cached_property
    def has_flags(self) -> bool:
        return self.holds([*FLAGS, "-1"])

    @cached_property
    def has_content(self) -> bool:
        """False if the column is nearly empty, holds numbers or dates, or repeats a few words."""
        is_category = len(self.values) <= len(self.cells) / 10 and not self.is_prose
        figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in self.cells)
        is_filled = len(self.cells) > self.rows / 10
        return is_filled and figures < 0.9 * len(self.cells) and not is_category

    @cached_property
    def could_be_text(self) -> bool:
        identifiers = sum(bool(_FIGURE.fullmatch(x) or _CODE.fullmatch(x)) for x in self.cells)
        return identifiers < 0.9 * len(self.cells)

    @cached_property
    def is_prose(self) -> bool:
        """Whether most cells hold several words, allowing for scripts that use no spaces."""
        phrases = sum(" " in cell or (len(cell) > 8 and not cell.isascii()) for cell in self.cells)
        return self.could_be_text and 2 * phrases > len(self.cells)


def columns_of(records: list[list[str]], width: int) -> list[ColumnSample]:
    """Return a sample of each column, taken from the records that have this width."""
    rows = [record for record in records if len(record) == width]
    return [
        ColumnSample([cell for row in rows if (cell := row[at][:_LONGEST_CELL].strip())], len(rows))
        for at in range(width)
    ]


def usual_width(records: list[list[str]]) -> int:
    """Return the most common number of cells in a record. A tie goes to the first seen."""
    return Counter(len(record) for record in records).most_common(1)[0][0]
