"""Columns as the text of CSV cells and JSON values. A column of strings stays in Arrow."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.arrow_values import as_json
from gramshard.readers.labels import cell_text, is_number
from gramshard.readers.originals import Column, SpelledFloat, values_of
from gramshard.runtime.jit import Bytes, Ints, OutBytes, OutInts, compiled
from gramshard.text.cleaning import rewrite_rows
from gramshard.text.kernels.spans import Spans, byte_set

Piece: TypeAlias = pa.StringArray | str  # a part of each row's line

_MAY_OPEN_FORMULA = r"^[\pZ\x00-\x1f\x85=+@-]"
_STRING_LISTS = pa.list_(pa.string())
_PLAIN_TYPES = {int, float, bool, type(None)}  # their JSON has no comma


def spreadsheet_cell(value: Any) -> Any:
    """Return a value as a CSV cell. Text that a spreadsheet would run as a formula is escaped."""
    if type(value) in (int, float):
        return value if value == value else ""
    if isinstance(value, SpelledFloat):
        return value.spelling
    text = value if type(value) is str else _as_cell_text(value)
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not is_number(text) else text


def _as_cell_text(value: Any) -> str:
    if isinstance(value, bytes):
        return as_json(value).strip('"')
    return as_json(value) if isinstance(value, list | dict) else cell_text(value)


def csv_pieces(column: Column, is_tsv: bool) -> list[Piece]:
    """Return the cells as `csv` writes them. CSV quotes all but numbers, and TSV what it must."""
    if _holds_strings(column):
        texts, is_quoted = pc.fill_null(column, ""), np.ones(len(column), bool)
        is_risky = np.asarray(pc.match_substring_regex(texts, _MAY_OPEN_FORMULA))
        texts = rewrite_rows(texts, is_risky, spreadsheet_cell)
    else:
        cells = list(map(spreadsheet_cell, values_of(column)))
        texts = utf8_array(list(map(str, cells)))
        is_quoted = np.array([isinstance(cell, str) for cell in cells], bool)
    if is_tsv:
        is_quoted = Spans.of(texts).bits(_NEED_QUOTES_IN_TSV) > 0
    quotes = pc.if_else(is_quoted, '"', "")
    return [quotes, _escaped(texts, _CSV_ESCAPES), quotes]


def json_pieces(column: Column) -> list[Piece]:
    """Return the values as `as_json` writes them, with null for NaN and infinity."""
    if _holds_strings(column):
        quotes = pc.if_else(pc.is_null(column), "", '"')
        return [quotes, _escaped(pc.fill_null(column, "null"), _JSON_ESCAPES), quotes]
    if not isinstance(column, list) and column.type == _STRING_LISTS and not column.null_count:
        items = pc.binary_join_element_wise(*json_pieces(column.values), "")
        return ["[", pc.binary_join(pa.ListArray.from_arrays(column.offsets, items), ", "), "]"]
    values = without_nan(values_of(column))
    if values and set(map(type, values)) <= _PLAIN_TYPES:
        return [utf8_array(as_json(values)[1:-1].split(", "))]
    return [utf8_array(list(map(as_json, values)))]


def without_nan(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: without_nan(field) for name, field in value.items()}
    return list(map(without_nan, value)) if isinstance(value, list) else value


def utf8_array(texts: list[str]) -> pa.StringArray:
    """A lone surrogate, which is valid in JSON but not in UTF-8, is kept as an escape."""
    with suppress(UnicodeError):
        return pa.array(texts, pa.string())
    return pa.array([text.encode("utf-8", "backslashreplace") for text in texts], pa.string())


def joined_lines(pieces: Sequence[Piece]) -> memoryview:
    """Join each row's pieces, and then the rows."""
    own = (x.encode("utf-8", "backslashreplace").decode() if type(x) is str else x for x in pieces)
    lines = Spans.of(pc.binary_join_element_wise(*own, ""))
    return lines.data[: lines.bytes].data


def _holds_strings(column: Column) -> bool:
    return not isinstance(column, list) and column.type == pa.string()


def _escapes(escape: Callable[[str], str]) -> Spans:
    """Return what each byte is written as."""
    written = [escape(chr(x)).encode() if x < 128 else bytes([x]) for x in range(256)]
    ends = np.cumsum([0, *map(len, written)], dtype=np.int32)
    return Spans(np.frombuffer(b"".join(written), np.uint8), ends[:-1], ends[1:])


_CSV_ESCAPES = _escapes(lambda character: character.replace('"', '""'))
_JSON_ESCAPES = _escapes(lambda character: as_json(character)[1:-1])
_NEED_QUOTES_IN_TSV = byte_set(r'[\t\r\n"]')


def _escaped(texts: pa.StringArray, escapes: Spans) -> pa.StringArray:
    strings, sizes = Spans.of(texts), (escapes.ends - escapes.starts).astype(np.uint8)
    data = np.empty(strings.bytes * int(sizes.max()), np.uint8)  # unused pages take no memory
    offsets = np.zeros(len(texts) + 1, np.int32)
    _escape(*strings, escapes.data, escapes.starts, sizes, data, offsets)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(data))


@compiled
def _escape(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    escapes: Bytes,
    escape_starts: Ints,
    sizes: Bytes,
    escaped: OutBytes,
    offsets: OutInts,
) -> None:
    size = np.uint64(0)
    for string in range(len(starts)):
        for at in range(np.uint64(starts[string]), np.uint64(ends[string])):
            escaped[size] = byte = data[at]
            if sizes[byte] == 1:
                size += np.uint64(1)
                continue
            for place in range(sizes[byte]):
                escaped[size] = escapes[escape_starts[byte] + place]
                size += np.uint64(1)
        offsets[string + 1] = size
