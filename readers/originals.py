"""A file's rows with every field and type as the file has them, for writing them out again."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gramshard.readers.arrow_values import plain
from gramshard.readers.cells import Row
from gramshard.readers.formats import read_cells
from gramshard.readers.layout import Layout
from gramshard.readers.rejects import Reject
from gramshard.readers.rows import BATCH_CHARS, Rows, rows_to_answer


class Key(NamedTuple):
    """Tells apart the columns of one name."""

    name: str
    repeat: int = 0  # how many before it have that name


Column: TypeAlias = pa.Array | list[Any]  # a list if the file gives each value its own type


class SpelledFloat(float):
    """A JSON number that keeps its digits, so that `1.10` stays apart from `1.1` in a cell."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


_decode = json.JSONDecoder(parse_float=SpelledFloat, strict=False).decode


@dataclass(frozen=True)
class Originals:
    texts: list[pa.StringArray]  # to be answered
    columns: dict[Key, Column]
    objects: list[str] | None = None  # of a JSON file: each row as it was written


def read_originals(layout: Layout) -> Iterator[Originals]:
    """A malformed row has its whole content in the text column, as it has for its answer."""
    names = layout.columns.names or [f"column {at + 1}" for at in range(layout.columns.width)]
    keys = list(_keys_of(names))
    for cells in read_cells(layout, list(range(len(names))), BATCH_CHARS):
        if not len(rows := rows_to_answer(cells, layout.columns)):
            continue
        if isinstance(cells.source, pa.Table):
            typed = (column.combine_chunks() for column in cells.source.columns)
            yield Originals(rows.texts, dict(zip(keys, typed, strict=True)))
        elif layout.format.startswith("JSON"):
            yield _of_json(rows, cells.source, names[layout.columns.text[0]])
        elif layout.format == "Excel":
            values = zip(*(row.values for row in cells.source if isinstance(row, Row)), strict=True)
            yield Originals(rows.texts, dict(zip(keys, map(list, values), strict=True)))
        else:
            yield Originals(rows.texts, dict(zip(keys, rows.cells, strict=True)))


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(plain(column).to_pylist())


def _keys_of(names: Iterable[str]) -> Iterator[Key]:
    seen: Counter[str] = Counter()
    for name in names:
        yield Key(name, seen[name])
        seen[name] += 1


def _of_json(rows: Rows, source: Iterable[Row | Reject], text_name: str) -> Originals:
    objects = [_json_object(row, text_name) for row in source]
    parsed = list(map(_decode, objects))
    names = dict.fromkeys(name for fields in parsed for name in fields)
    columns: dict[Key, Column] = {Key(x): [fields.get(x) for fields in parsed] for x in names}
    return Originals(rows.texts, columns, objects)


def _json_object(row: Row | Reject, text_name: str) -> str:
    if isinstance(row, Reject):
        return json.dumps({text_name: row.content}, ensure_ascii=False)
    return row.content if row.content.startswith("{") else f'{{"text": {row.content}}}'
