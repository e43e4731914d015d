"""Normalize labels, so that `Pos`, ` pos` and `pos` are one label, and so are `1` and `1.0`."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.files.streams import open_text
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
# Pasted text brings zero-width characters, and old tools end a file with NUL or Ctrl-Z.
LABEL_PADDING = _WHITESPACE + "\u200b\u200e\u200f\ufeff\0\x1a"
LABEL_JOINER = "\x1f"  # separates the labels of a multi-label row
NO_LABEL = "unlabelled"  # the label of every row in a dataset that is built without labels
_NULL_WORDS = ("n/a", "nan", "none", "null", "unknown", NO_LABEL, "unlabeled")
PLACEHOLDERS = ("-1", "-100", "?", "-", *_NULL_WORDS)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as a CJK keyboard types ASCII
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)")


def cell_text(value: Any) -> str:
    """Return a typed value as the text that a CSV file would hold."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if value != value else repr(value).removesuffix(".0")
        case list():
            return " ".join(map(cell_text, value))
        case dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def normalize_label(spelling: str) -> str:
    """Return the label without padding, a `__label__` prefix, or an integer's trailing `.0`."""
    label = unicodedata.normalize("NFC", " ".join(spelling.strip(LABEL_PADDING).split()))
    label = re.sub(r"^__label__(?=.)", "", label)
    return re.sub(r"^(-?[0-9]+)(?:\.0+)?(?:[eE]\+0+)?$", r"\1", label)


@lru_cache(maxsize=2**13)
def label_key(spelling: str) -> str:
    """Return a key that is equal for all spellings of one label."""
    return normalize_label(spelling.translate(_FULL_WIDTH)).casefold()


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the numeric labels by value, followed by the rest in case-insensitive order."""

    def order(label: str) -> tuple[int, Decimal | int, str]:
        return (0, Decimal(label), label) if is_number(label) else (1, 0, label.casefold())

    return sorted(labels, key=order)


def most_common_spellings(rows_by_spelling: Mapping[str, int]) -> dict[str, str]:
    """Map each label's key to the spelling that the most rows use."""
    rows: Counter[str] = Counter()
    for spelling, count in rows_by_spelling.items():
        rows[normalize_label(spelling)] += count
    rarest_first = sorted(rows, key=lambda label: (rows[label], label))
    return {label_key(label): label for label in rarest_first}


def refuse_placeholder(source: str, spellings: Iterable[str], known: Container[str]) -> None:
    """Raise an error if every row has one placeholder label, as in a benchmark's hidden test set.

    `known` holds the keys of the training labels.
    """
    keys = set(map(label_key, spellings))
    if len(keys) == 1 and (key := keys.pop()) in PLACEHOLDERS and key not in known:
        raise GramshardError(
            f'{source} is unlabelled: every row has the label "{key}", which training never has. '
            "Leave it out of the build and of eval, and label it with predict --file."
        )


def read_label_names(path: AnyPath) -> list[str]:
    """Return the label names in a file that has one on each line."""
    with open_text(path, None) as source:
        return [line.strip() for line in source if line.strip()]


def split_labels(cells: pa.StringArray, multi_label: bool) -> tuple[pa.StringArray, Array]:
    """Return all the rows' labels, and the row index of each. Empty labels are left out."""
    if not multi_label:
        return cells, np.arange(len(cells))
    lists = pc.split_pattern(cells, LABEL_JOINER)
    labels = pc.utf8_trim(lists.flatten(), LABEL_PADDING)
    is_filled = np.asarray(pc.not_equal(labels, ""))
    return labels.filter(is_filled), pc.list_parent_indices(lists).to_numpy()[is_filled]
