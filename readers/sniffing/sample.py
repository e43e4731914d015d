"""A file's first records, and what each of their columns looks like."""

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
# A name that ends in one of these breaks a tie between columns that could be the label.
_LABEL_WORDS = KNOWN_LABEL_NAMES | {
    *("classes", "categories", "cats", "intents", "topics", "tags", "emotion", "emotions"),
    *("choices", "accept"),
}
UNNAMED = len(LABEL_NAMES) + 1
VERDICTS = ("accept", "reject", "ignore")  # of a suggested label, in Prodigy's `answer`

T = TypeVar("T")
Sample = list[tuple[int, list[str]]]  # record numbers and cells, without blank records
SAMPLE_ROWS, _USEFUL_ROWS, _SAMPLE_CHARS = 1_000, 30, 2**19
_LONGEST_CELL = 1_000  # the rest of a cell tells nothing more about its column
_LONGEST_USUAL_LABEL = 60
_MONTH = "(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
# A number, an amount, a date or a time.
_FIGURE = re.compile(
    r"[-+\d\s.,:/%$€£¥()]+(?:[ap]m)?|\d{4}-\d\d-\d\d[ T].*"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d+[- ])?{_MONTH}[-.,\s]+\d[-+\d\s,:]*(?:[a-z]{{2,3}})?",
    re.IGNORECASE,
)
_CODE = re.compile(r"(?=[!-~]*\d)[!-~]+|https?://\S+")  # a link, or a word with a digit in it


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


def label_rank(name: str) -> int:
    """How surely a column of this name is the label: from 0, down to `UNNAMED`."""
    key = name_key(name)
    tier = next((at for at, names in enumerate(LABEL_NAMES) if key in names), None)
    last_word = re.split(r"[ .-]", key)[-1]
    return tier if tier is not None else UNNAMED - (last_word in _LABEL_WORDS)


@dataclass(frozen=True)
class ColumnSample:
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

    def holds(self, keys: Collection[str]) -> bool:
        """Whether nearly all its cells are among these."""
        return sum(self.values[key] for key in keys) >= 0.95 * len(self.cells) > 0

    @cached_property
    def has_flags(self) -> bool:
        return self.holds([*FLAGS, "-1"])

    @cached_property
    def has_content(self) -> bool:
        """False if it is nearly empty, or holds figures, or a few words over and over."""
        is_category = len(self.values) <= len(self.cells) / 10 and not self.is_prose
        figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in self.cells)
        return (
            len(self.cells) > self.rows / 10 and figures < 0.9 * len(self.cells) and not is_category
        )

    @cached_property
    def could_be_text(self) -> bool:
        identifiers = sum(bool(_FIGURE.fullmatch(x) or _CODE.fullmatch(x)) for x in self.cells)
        return identifiers < 0.9 * len(self.cells)

    @cached_property
    def is_prose(self) -> bool:
        """Whether its cells are mostly several words. Not every script puts spaces between them."""
        phrases = sum(" " in cell or (len(cell) > 8 and not cell.isascii()) for cell in self.cells)
        return self.could_be_text and 2 * phrases > len(self.cells)


def columns_of(records: list[list[str]], width: int) -> list[ColumnSample]:
    rows = [record for record in records if len(record) == width]
    return [
        ColumnSample([cell for row in rows if (cell := row[at][:_LONGEST_CELL].strip())], len(rows))
        for at in range(width)
    ]


def usual_width(records: list[list[str]]) -> int:
    """The commonest number of cells. Of equally common ones, the first met."""
    return Counter(len(record) for record in records).most_common(1)[0][0]
