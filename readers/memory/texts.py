"""A caller's texts, for prediction: a table's text columns, or a list. No row is left out."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import string_array
from gramshard.readers.formats.columnar import as_cells, sample_of
from gramshard.readers.formats.json_rows import fields_by_path
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import NO_EXTRAS, ReadRequest
from gramshard.readers.memory.rows import are_strings, fields_of, is_missing, plain
from gramshard.readers.memory.tables import (
    TABLE_NAME,
    ArrowRows,
    ObjectRows,
    is_column,
    naming_columns,
    open_rows,
)
from gramshard.readers.sniffing.columns import choose_columns
from gramshard.readers.sniffing.sample import SAMPLE_ROWS, name_key
from gramshard.readers.sniffing.table import SampleTable
from gramshard.runtime.errors import require
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import ReadSettings, column_names
from gramshard.storage.paths import as_path

BATCH_ROWS = 4_096
Fields = list[pa.StringArray]  # a batch of rows, as one array for each text column
Choice = str | int | Sequence[str | int]


class _Wanted(NamedTuple):
    text: Choice
    like: Columns | None
    labels: Collection[str]

    def positions_in(self, sample: SampleTable) -> list[int]:
        settings = ReadSettings(text=column_names(self.text))
        request = ReadRequest(as_path(TABLE_NAME), settings, self.like, self.labels, NO_EXTRAS)
        found = choose_columns(sample, request)
        if not settings.text and self.like and len(found.text) < len(self.like.text):
            own = listed(list(map(self.like.describe, self.like.text)))
            message = "The model was trained on %s, and this table gives it only %s."
            logging.getLogger(__name__).warning(message, own, found.summary())
        return found.text


def field_batches(
    texts: Any, like: Columns | None = None, labels: Collection[str] = (), text: Choice = ()
) -> Iterator[Fields]:
    """Yield the rows' texts in batches, with "" for a missing one.

    A table's columns are those that `text` names, or else they are chosen as a file's are, given a
    model's columns and labels. In a list, a row is a string, or a tuple with one for each column.
    """
    require(not isinstance(texts, str), 'Give a list of texts, as in predict(["..."]).')
    rows = open_rows(texts)
    if isinstance(rows, ObjectRows) and not column_names(text):
        rows = _unless_positional(rows.rows, like)
    if not isinstance(rows, ArrowRows | ObjectRows):
        require(not column_names(text), "--text is for a table. Leave it out.")
        return _listed_fields(rows, len(like.text) if like else 1, is_column(texts))
    wanted = _Wanted(naming_columns({"text": text}, rows)["text"], like, labels)
    if isinstance(rows, ArrowRows):
        batches = _arrow_fields(rows.batches, wanted)
    else:
        batches = _object_fields(rows.rows, wanted)
    return (list(map(pc.utf8_trim_whitespace, fields)) for fields in batches)


def _unless_positional(rows: Iterator[Any], like: Columns | None) -> ObjectRows | Iterator[Any]:
    """Take named tuples as plain ones, if they hold just the texts, but under other names."""
    first = next(rows)
    rows = chain([first], rows)
    if like and isinstance(first, tuple) and len(first) == len(like.text):
        own = {name_key(like.names[at]) for at in like.text} if like.names else None
        if own != set(map(name_key, fields_of(first) or ())):
            return map(tuple, rows)
    return ObjectRows(rows)


def _arrow_fields(batches: Iterator[pa.RecordBatch], wanted: _Wanted) -> Iterator[Fields]:
    positions: list[int] = []
    for batch in batches:
        positions = positions or wanted.positions_in(sample_of(batch, TABLE_NAME))
        yield [as_cells(batch.column(at), False) for at in positions]


def _object_fields(rows: Iterator[Any], wanted: _Wanted) -> Iterator[Fields]:
    keys: list[str] = []
    for batch in _batched(rows):
        found = [dict(fields_by_path(plain(row))) for row in batch]
        cells = [{name_key(name): x for name, x in fields.items()} for fields in found]
        if not keys:
            names = {name_key(name): name for name in chain.from_iterable(found)}
            first = [list(map(row.get, names)) for row in cells[:SAMPLE_ROWS]]
            sample = SampleTable(TABLE_NAME, list(names.values()), first, len(names))
            keys = [list(names)[at] for at in wanted.positions_in(sample)]
        yield [string_array([cell_text(row.get(key)) for row in cells]) for key in keys]


def _listed_fields(rows: Iterator[Any], width: int, is_typed: bool) -> Iterator[Fields]:
    """A table's column may hold any value, as a file's may. In a list, that is a mistake."""
    rule = f", or each row a tuple of {width} strings" if width > 1 else ""
    for given in _batched(rows):
        if are_strings(given):
            yield [string_array(given)]
            continue
        fields: Sequence[Sequence[Any]] = [batch := list(map(plain, given))]
        if all(isinstance(row, list) and len(row) == width for row in batch):
            fields = list(zip(*batch, strict=True))
        others = (x for field in fields for x in field if not isinstance(x, str))
        allowed = (is_missing(x) or (is_typed and not isinstance(x, list)) for x in others)
        require(all(allowed), f"Each text must be a string{rule}.")
        yield [string_array(list(map(cell_text, field))) for field in fields]


def _batched(rows: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, BATCH_ROWS)):
        yield batch
