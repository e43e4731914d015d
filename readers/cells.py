"""The batch type that every format is read into: the chosen columns as Arrow strings."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramshard.readers.label_sets import label_cell
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import FileLayout
from gramshard.readers.limits import MAX_ROW_CHARS, row_too_long
from gramshard.readers.rejects import Reject
from gramshard.readers.values.kept import kept_from_python
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import Columns

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ROW_OVERHEAD = 16  # so that empty rows fill a batch too


@dataclass(frozen=True)
class Cells:
    """A batch of rows, with their record numbers and the malformed rows found among them."""

    records: Array
    columns: Mapping[int, pa.StringArray]  # keyed by column position; a missing value is ""
    malformed: list[Reject]
    content: Callable[[int], str]  # returns a row's original text, to report a rejected row
    source: Any = None  # the rows in their original types: an Arrow table, or `Row`s and `Reject`s
    kept: Mapping[int, pa.StructArray] = field(default_factory=dict)  # see `readers.values.kept`


class Row(NamedTuple):
    """A row of a format that Python parses."""

    record: int
    values: Sequence[Any]  # one for each column
    content: str


def string_array(texts: list[str]) -> pa.StringArray:
    """Return the texts as an Arrow array, with a space in place of each lone surrogate.

    JSON and Python can hold a lone surrogate, such as half an emoji, but UTF-8 cannot.
    """
    valid = [text if text.isascii() else _SURROGATE.sub(" ", text) for text in texts]
    return pa.array(valid, pa.string())


def typed_array(values: list[Any]) -> pa.Array:
    """Return the values under their common type, or as text if they have none."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        array = pa.array(values)
        return array.cast(pa.string()) if array.type == pa.null() else array
    return string_array(list(map(cell_text, values)))


def batch_rows(
    rows: Iterable[Row | Reject], layout: FileLayout, wanted: list[int], batch_chars: int
) -> Iterator[Cells]:
    """Yield the `wanted` columns of the rows, in batches of about `batch_chars` characters."""
    pending: list[Row | Reject] = []
    size = 0
    for row in rows:
        if len(row.content) > MAX_ROW_CHARS:
            raise row_too_long(layout.path, row.content)
        pending.append(row)
        size += len(row.content) + _ROW_OVERHEAD
        if size >= batch_chars:
            yield _to_cells(pending, wanted, layout.columns)
            pending, size = [], 0
    if pending:
        yield _to_cells(pending, wanted, layout.columns)


def _to_cells(pending: list[Row | Reject], wanted: list[int], chosen: Columns) -> Cells:
    rows = [row for row in pending if isinstance(row, Row)]
    malformed = [row for row in pending if isinstance(row, Reject)]
    records = np.array([row.record for row in rows], np.int64)
    columns = {}
    for at in wanted:
        as_cell = label_cell if at == chosen.label else cell_text
        columns[at] = string_array([as_cell(row.values[at]) for row in rows])
    kept = {at: kept_from_python([row.values[at] for row in rows]) for at in chosen.kept.values()}
    return Cells(records, columns, malformed, lambda at: rows[at].content, pending, kept)
