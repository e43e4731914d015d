"""Read rows with all their original fields and types, so that they can be written out again."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gramshard.readers.arrow_values import to_plain_types
from gramshard.readers.cells import Row
from gramshard.readers.detection import read_cells
from gramshard.readers.formats import json_rows
from gramshard.readers.layout import FileLayout
from gramshard.readers.rows import BATCH_CHARS, unlabelled_rows
from gramshard.readers.sniffing.sample import take_sample


class ColumnKey(NamedTuple):
    """A column's name, with a number that distinguishes columns of the same name."""

    name: str
    repeat: int = 0  # the number of earlier columns with the same name


Column: TypeAlias = pa.Array | list[Any]  # a list if the file gives each value its own type


class SpelledFloat(float):
    """A JSON number that keeps its digits, so that `1.10` is not written back as `1.1`."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


_decode = json.JSONDecoder(parse_float=SpelledFloat, strict=False).raw_decode


@dataclass(frozen=True)
class OriginalRows:
    """A batch of rows: the texts for the model, and every column in its original type."""

    texts: list[pa.StringArray]  # the texts to predict labels for
    given_columns: dict[ColumnKey, Column]
    objects: list[str] | None = None  # for a JSON file, each row as it was written, in their place

    @property
    def columns(self) -> dict[ColumnKey, Column]:
        """Every column. Objects are parsed only now, as writing them back needs no parsing."""
        return _json_columns(self.objects) if self.objects else self.given_columns


def read_originals(layout: FileLayout, batch_chars: int = BATCH_CHARS) -> Iterator[OriginalRows]:
    """Yield the file's rows in batches. A malformed row's whole content becomes its text."""
    names = _names_of(layout)
    keys = list(_keys_of(names))
    wanted = sorted(layout.columns.text if layout.is_json else range(len(names)))
    for cells in read_cells(layout, wanted, batch_chars):
        if not len(rows := unlabelled_rows(cells, layout.columns)):
            continue
        if isinstance(cells.source, pa.Table):
            typed = (column.combine_chunks() for column in cells.source.columns)
            yield OriginalRows(rows.texts, dict(zip(keys, typed, strict=True)))
        elif layout.is_json:
            parsed = cells.source
            objects = [_json_object(row.content, isinstance(row, Row), layout) for row in parsed]
            yield OriginalRows(rows.texts, {}, objects)
        elif layout.format == "Excel":
            values = zip(*(row.values for row in cells.source if isinstance(row, Row)), strict=True)
            yield OriginalRows(rows.texts, dict(zip(keys, map(list, values), strict=True)))
        else:
            yield OriginalRows(rows.texts, dict(zip(keys, rows.cells, strict=True)))


def columns_for_schema(layout: FileLayout) -> Iterator[dict[ColumnKey, Column]]:
    """Yield enough batches to show every column name and type.

    That is the whole file for JSON and Excel, in which each value has its own type.
    """
    if not layout.is_json:
        count = None if layout.format == "Excel" else 1
        yield from (rows.columns for rows in islice(read_originals(layout), count))
        return
    values = json_rows.values_in(layout)
    objects = (_json_object(x.source, not json_rows.fault_of(x, layout), layout) for x in values)
    while batch := take_sample(objects, len):
        yield _json_columns(batch)


def values_of(column: Column) -> list[Any]:
    """Return the column as a list of Python values."""
    return column if isinstance(column, list) else list(to_plain_types(column).to_pylist())


def _keys_of(names: Iterable[str]) -> Iterator[ColumnKey]:
    seen: Counter[str] = Counter()
    for name in names:
        yield ColumnKey(name, seen[name])
        seen[name] += 1


def _json_columns(objects: list[str]) -> dict[ColumnKey, Column]:
    parsed = [fields for fields, _ in map(_decode, objects)]
    names = dict.fromkeys(chain.from_iterable(parsed))
    return {ColumnKey(name): [fields.get(name) for fields in parsed] for name in names}


def _json_object(source: str, is_row: bool, layout: FileLayout) -> str:
    """Return a row as the text of a JSON object. A malformed row goes in the text field."""
    if not is_row:
        fields = {_names_of(layout)[layout.columns.text[0]]: source}
    elif layout.has_array_rows:
        fields = dict(zip(_names_of(layout), _decode(source)[0], strict=True))
    else:
        return json_rows.object_source(source)
    return json.dumps(fields, ensure_ascii=False)


def _names_of(layout: FileLayout) -> list[str]:
    return layout.columns.names or [f"column {at + 1}" for at in range(layout.columns.width)]
