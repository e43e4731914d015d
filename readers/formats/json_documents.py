"""Find the rows of a JSON document, which may be under any key, and stored by row or by column."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from gramshard.readers.files.streams import open_text
from gramshard.readers.formats.json_values import Cursor, Value
from gramshard.readers.layout import ReadRequest, RowsAt
from gramshard.readers.sniffing.sample import SAMPLE_ROWS, name_key
from gramshard.runtime.errors import AmbiguousError, GramshardError
from gramshard.runtime.messages import listed
from gramshard.storage.paths import AnyPath

_MAX_KEY_DEPTH = 6  # the most keys on the path to the rows


class _Shape(NamedTuple):
    """A summary of a JSON value's structure."""

    opening: str  # `{`, `[`, or the start of a plain value
    size: int
    members: dict[Any, "_Shape"]  # an object's first members, or an array's first element
    values: list[Any]  # the first elements of an array of plain values


def find_rows(request: ReadRequest) -> RowsAt | None:
    """Return where the rows are, if the file is one object that holds them, or else None."""
    path, wanted = request.path, request.settings.rows
    shape, is_whole_file = _Shape("", 0, {}, []), False
    # A broken or overlong first row is reported later, when the rows are read.
    ignored = () if wanted else (GramshardError,)
    with open_text(path, request.settings.encoding) as source, suppress(*ignored):
        if (cursor := Cursor(source, path)).peek() == "{":
            shape, is_whole_file = _survey(cursor, 0), not cursor.peek()
    is_row = shape.members.get("text", shape).opening == '"'
    if not wanted and (is_row or not is_whole_file):
        return None
    found = {".".join(rows.keys): rows for rows in _tables(shape, [], bool(wanted))}
    if wanted:
        chosen = [name for name in found if name_key(name) == name_key(wanted)]
    else:
        depth = min((len(rows.keys) for rows in found.values()), default=0)
        chosen = [name for name, rows in found.items() if len(rows.keys) == depth]
    if len(chosen) == 1 or not (chosen or wanted):
        return found[chosen[0]] if chosen else None
    if not (choices := chosen or list(filter(None, found))):
        raise GramshardError(f"{path} has no key that holds rows. Leave --rows out.")
    cause = f'no rows are under "{wanted}"' if wanted else "several keys could hold the rows"
    message = f"{path}: {cause}. Pass --rows one of: {listed(choices)}."
    raise AmbiguousError(message, rows=choices[0])


def document_values(path: AnyPath, encoding: str | None, rows: RowsAt | None) -> Iterator[Value]:
    """Yield the values at `rows`.

    If `rows` is None, yield the elements of a top-level array, or consecutive values as jq writes.
    """
    records = count(1)
    keys, by_column = (rows.keys, rows.by_column) if rows else ([], False)
    with open_text(path, encoding) as source:
        cursor = Cursor(source, path)
        while opening := cursor.peek():
            if rows or opening == "[":
                found = _rows_below(cursor, keys, by_column)
            else:
                found = iter([cursor.value()])
            yield from (Value(next(records), *value) for value in found)


def _rows_below(cursor: Cursor, keys: Sequence[str], by_column: bool) -> Iterator[tuple[Any, str]]:
    if cursor.peek() not in "[{":
        yield cursor.value()  # this is not a row, so it will be rejected
    elif keys:
        for key in cursor.members():
            if key == keys[0]:
                yield from _rows_below(cursor, keys[1:], by_column)
            else:
                _survey(cursor, 1)
    elif by_column:
        rows: dict[Any, dict[str, tuple[Any, str]]] = defaultdict(dict)
        for name in cursor.members():
            for place in cursor.members():
                rows[place][name] = cursor.value()
        for row in rows.values():
            written = (f"{json.dumps(name)}: {source}" for name, (_, source) in row.items())
            yield {name: parsed for name, (parsed, _) in row.items()}, f"{{{', '.join(written)}}}"
    else:
        yield from (cursor.value() for _ in cursor.members())


def _survey(cursor: Cursor, depth: int) -> _Shape:
    """Skip over a value of any size, and return its shape."""
    opening, members, values, size = cursor.peek(), {}, list[Any](), 0
    if opening not in ("[", "{") or depth > _MAX_KEY_DEPTH:
        cursor.value()
        return _Shape(opening, 0, {}, [])
    for size, key in enumerate(cursor.members(), 1):
        if opening == "{" and size <= SAMPLE_ROWS and isinstance(key, str):
            members[key] = _survey(cursor, depth + 1)
            continue
        if size == 1:
            members[key] = _Shape(cursor.peek(), 0, {}, [])
        parsed, _ = cursor.value()
        if isinstance(parsed, str) and size <= SAMPLE_ROWS:
            values.append(parsed)
    return _Shape(opening, size, members, values)


def _tables(shape: _Shape, keys: list[str], any_array: bool) -> Iterator[RowsAt]:
    """Yield every place at or below this value that could hold rows."""
    inner = list(shape.members.values())
    if shape.opening != "{" or not inner:
        return
    first = inner[0]
    are_alike = all(x.opening == first.opening and x.size == first.size > 0 for x in inner)
    if first.opening == "[":
        if are_alike and any(x.values for x in inner):
            yield RowsAt(keys=keys, by_column=True)
    elif all(x.opening == "{" and x.members.keys() & first.members.keys() for x in inner):
        is_longer = first.size > shape.size > 1 and not _is_numbered(shape)
        if all(map(_is_numbered, inner)) or (are_alike and is_longer):
            yield RowsAt(keys=keys, by_column=True)
        elif shape.size > 1:
            yield RowsAt(keys=keys)
    for key, member in shape.members.items():
        is_nested = member.members.get(0, member).opening in "[{"
        has_rows = member.size > 1 and not member.values and is_nested
        if member.opening == "[" and (has_rows or any_array):
            names = shape.members["columns"].values if "columns" in shape.members else []
            yield RowsAt(keys=[*keys, key], names=names)  # as pandas' `orient="split"` has them
        yield from _tables(member, [*keys, key], any_array)


def _is_numbered(shape: _Shape) -> bool:
    return all(key.lstrip("-").isdecimal() for key in shape.members)
