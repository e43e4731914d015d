"""What every format is read into: the chosen columns as Arrow strings, a batch at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramshard.readers.labels import LABEL_JOINER
from gramshard.readers.layout import Layout
from gramshard.readers.limits import MAX_ROW_CHARS, row_too_long
from gramshard.readers.rejects import SEVERAL_LABELS, Reject
from gramshard.schemas.ragged import Array

_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_ROW_OVERHEAD = 16  # so that empty rows fill a batch too


@dataclass(frozen=True)
class Cells:
    records: Array
    columns: Mapping[int, pa.StringArray]  # by position; a missing value is ""
    malformed: list[Reject]
    content: Callable[[int], str]  # a row as it stands in the file, should it be rejected
    source: Any = (
        None  # the batch with the file's own types: an Arrow table, or `Row`s and `Reject`s
    )


class Row(NamedTuple):
    """A row of a format that Python parses."""

    record: int
    values: Sequence[Any]  # by position
    content: str


def string_array(texts: list[str]) -> pa.StringArray:
    """Half an emoji, which JSON and Python can hold and UTF-8 cannot, becomes a space."""
    whole = [text if text.isascii() else _HALF_CHARACTER.sub(" ", text) for text in texts]
    return pa.array(whole, pa.string())


def cell_text(value: Any) -> str:
    """A typed value as a CSV file would hold it."""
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


def batch_rows(
    rows: Iterable[Row | Reject], layout: Layout, wanted: list[int], batch_chars: int
) -> Iterator[Cells]:
    held: list[Row | Reject] = []
    size = 0
    for row in rows:
        if len(row.content) > MAX_ROW_CHARS:
            raise row_too_long(layout.path, row.content)
        held.append(_with_one_label(row, layout))
        size += len(row.content) + _ROW_OVERHEAD
        if size >= batch_chars:
            yield _to_cells(held, wanted)
            held, size = [], 0
    if held:
        yield _to_cells(held, wanted)


def joined_labels(labels: list[Any]) -> str:
    return LABEL_JOINER.join(map(cell_text, labels))


def _with_one_label(row: Row | Reject, layout: Layout) -> Row | Reject:
    """In the label's cell, which may join several."""
    if isinstance(row, Reject) or (at := layout.columns.label) is None:
        return row
    value = row.values[at]
    if isinstance(value, list) and layout.labels == "several":
        return row._replace(values=[*row.values[:at], joined_labels(value), *row.values[at + 1 :]])
    if isinstance(value, dict) or (isinstance(value, list) and len(value) > 1):
        return Reject(row.record, SEVERAL_LABELS, row.content)
    return row


def _to_cells(held: list[Row | Reject], wanted: list[int]) -> Cells:
    rows = [row for row in held if isinstance(row, Row)]
    return Cells(
        records=np.array([row.record for row in rows], np.int64),
        columns={at: string_array([cell_text(row.values[at]) for row in rows]) for at in wanted},
        malformed=[row for row in held if isinstance(row, Reject)],
        content=lambda at: rows[at].content,
        source=held,
    )
