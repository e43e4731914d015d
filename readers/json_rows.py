"""JSON Lines, and a JSON array of objects. A nested key is named by its path, as in `a.b`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from gramshard.readers.cells import Cells, Row, batch_rows, cell_text, string_array
from gramshard.readers.columns import Table, choose_columns
from gramshard.readers.json_values import BROKEN, Value, array_values, line_values
from gramshard.readers.layout import Layout, Request
from gramshard.readers.limits import check_width
from gramshard.readers.rejects import Reject
from gramshard.readers.sample import columns_of, name_key, take_sample
from gramshard.schemas.errors import EmptyFileError, GramshardError
from gramshard.schemas.paths import AnyPath

_key_of = lru_cache(maxsize=1_024)(name_key)


def has_a_row_a_line(start: str) -> bool:
    """False for an array, and for objects that are spread over lines."""
    return not re.match(r"\s*(\[|\{[ \t]*\n|\{.*[{\[,][ \t]*\n\s+\")", start)


def describe_lines(request: Request) -> Layout:
    return _describe(request, "JSON Lines")


def describe_array(request: Request) -> Layout:
    return _describe(request, "JSON")


def read(layout: Layout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    keys = list(map(name_key, layout.columns.names or ()))
    values = values_in(layout.path, layout.format, layout.encoding, layout.excerpt)
    return batch_rows((_row(value, keys) for value in values), layout, wanted, batch_chars)


def _describe(request: Request, json_format: str) -> Layout:
    path, encoding = request.path, request.settings.encoding
    values = take_sample(values_in(path, json_format, encoding), lambda value: len(value.source))
    _check_rows(path, values)
    names: dict[str, str] = {}
    for value in values:
        for name, _ in _fields(value.parsed):
            names.setdefault(name_key(name), name)
    check_width(path, len(names))
    rows = (_row(value, list(names)) for value in values)
    cells = [list(map(cell_text, row.values)) for row in rows if isinstance(row, Row)]
    header = string_array(list(names.values())).to_pylist()
    columns = choose_columns(Table(str(path), header, columns_of(cells, len(names))), request)
    return Layout(path=path, format=json_format, columns=columns, encoding=encoding)


def values_in(
    path: AnyPath, json_format: str, encoding: str | None, excerpt: bytes | None = None
) -> Iterator[Value]:
    if json_format == "JSON":
        return array_values(path, encoding)
    return line_values(path, encoding, excerpt)


def _check_rows(path: AnyPath, values: list[Value]) -> None:
    if not values:
        raise EmptyFileError(f"{path} is empty.")
    first, expected = values[0].parsed, 'Each row must be an object: {"text": ..., "label": ...}.'
    if not any(next(_fields(value.parsed), None) for value in values):
        cause = "broken JSON" if first is BROKEN else "no JSON objects"
        raise GramshardError(f"{path} holds {cause}: {values[0].source[:60]} ... {expected}")
    if len(values) == 1 and _wraps_rows(first):
        keys = ", ".join(islice(first, 5))
        raise GramshardError(
            f"{path} holds one JSON object (with {keys}), not an array of rows. {expected}"
        )


def _wraps_rows(parsed: Any) -> bool:
    """As `{"data": [...]}` does, or the column-wise object that pandas writes by default."""
    if not isinstance(parsed, dict) or isinstance(parsed.get("text"), str):
        return False
    return any(isinstance(part, dict | list) and len(part) > 1 for part in parsed.values())


def _fields(parsed: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(parsed, str):  # a list of texts to be labelled
        yield "text", parsed
    elif isinstance(parsed, dict):
        for name, value in parsed.items():
            if isinstance(value, dict):
                yield from _fields(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value


def is_row(value: Value) -> bool:
    return value.parsed is not BROKEN and value.source.startswith(("{", '"'))


def _row(value: Value, keys: list[str]) -> Row | Reject:
    if not is_row(value):
        reason = "broken JSON" if value.parsed is BROKEN else "not a JSON object"
        return Reject(value.record, reason, value.source)
    fields = {_key_of(name): field for name, field in _fields(value.parsed)}
    return Row(value.record, list(map(fields.get, keys)), value.source)
