"""What every format is read into: the chosen columns as Arrow strings, a batch at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramshard.readers.label_sets import label_cell
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import FileLayout
from gramshard.readers.limits import MAX_ROW_CHARS, row_too_long
from gramshard.readers.rejects import Reject
from gramshard.runtime.ragged import Array

_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_ROW_OVERHEAD = 16  # so that empty rows fill a batch too


@dataclass(frozen=True)
class Cells:
    records: Array
    columns: Mapping[int, pa.StringArray]  # by position; a missing value is ""
    malformed: list[Reject]
    content: Callable[[int], str]  # a row as it stands in the file, should it be rejected
    source: Any = None  # with the file's own types: an Arrow table, or `Row`s and `Reject`s


class Row(NamedTuple):
    """A row of a format that Python parses."""

    record: int
    values: Sequence[Any]  # by position
    content: str


def string_array(texts: list[str]) -> pa.StringArray:
    """Half an emoji, which JSON and Python can hold and UTF-8 cannot, becomes a space."""
    whole = [text if text.isascii() else _HALF_CHARACTER.sub(" ", text) for text in texts]
    return pa.array(whole, pa.string())


def batch_rows(
    rows: Iterable[Row | Reject], layout: FileLayout, wanted: list[int], batch_chars: int
) -> Iterator[Cells]:
    held: list[Row | Reject] = []
    size = 0
    for row in rows:
        if len(row.content) > MAX_ROW_CHARS:
            raise row_too_long(layout.path, row.content)
        held.append(row)
        size += len(row.content) + _ROW_OVERHEAD
        if size >= batch_chars:
            yield _to_cells(held, wanted, layout.columns.label)
            held, size = [], 0
    if held:
        yield _to_cells(held, wanted, layout.columns.label)


def _to_cells(held: list[Row | Reject], wanted: list[int], label: int | None) -> Cells:
    rows = [row for row in held if isinstance(row, Row)]
    return Cells(
        records=np.array([row.record for row in rows], np.int64),
        columns={
            at: string_array([as_cell(row.values[at]) for row in rows])
            for at in wanted
            for as_cell in [label_cell if at == label else cell_text]
        },
        malformed=[row for row in held if isinstance(row, Reject)],
        content=lambda at: rows[at].content,
        source=held,
    )
