"""Parsing JSON one row at a time, so that a broken row costs no other."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gramshard.readers.limits import MAX_JSON_DEPTH, MAX_ROW_CHARS, row_too_long
from gramshard.readers.streams import numbered_lines, open_text
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.paths import AnyPath

BROKEN = object()
# Numbers keep their spelling, so `1.10` stays apart from `1.1`. pandas writes NaN for a gap.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+(?:"|\\?$)|[][{},]', re.MULTILINE)
_SEPARATORS = re.compile(r"[\s,]*")
_READ_CHARS = 2**20


class Value(NamedTuple):
    record: int  # a line's number, or a place in the array, from 1
    parsed: Any
    source: str


def line_values(path: AnyPath, encoding: str | None, excerpt: bytes | None) -> Iterator[Value]:
    for number, line in numbered_lines(path, encoding, excerpt):
        if source := line.strip().removesuffix(","):
            yield Value(number, _parse(source, path), source)


def array_values(path: AnyPath, encoding: str | None) -> Iterator[Value]:
    """The elements of an array, or values that simply follow each other as `jq` writes them."""
    record, is_open, text, at = 0, False, "", 0
    with open_text(path, encoding) as source:
        while True:
            at = _SEPARATORS.match(text, at).end()  # type: ignore[union-attr]
            if text.startswith("]" if is_open else "[", at):
                is_open, at = not is_open, at + 1
            elif found := _next_value(text, at, path):
                record += 1
                yield Value(record, found[0], text[at : found[1]])
                at = found[1]
            elif len(text) - at > MAX_ROW_CHARS:
                raise row_too_long(path, text[at:])
            elif more := source.read(max(_READ_CHARS, len(text) - at)):
                text, at = text[at:] + more, 0
            elif is_open or at < len(text):
                raise GramshardError(
                    f"{path} is cut off, or has a bracket that is never closed, after its row "
                    f"{record:,}: {text[at : at + 60]}"
                )
            else:
                return


def _parse(source: str, path: AnyPath) -> Any:
    _check_depth(source, path)
    try:
        return _DECODER.decode(source)
    except ValueError:
        return BROKEN


def _next_value(text: str, start: int, path: AnyPath) -> tuple[Any, int] | None:
    """The value at `start` and where it ends, or None if the text may end before it does."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        for depth, end in _depths(text, start, path):
            if depth <= 0:  # a comma, or the array's own bracket, is no part of the row
                return BROKEN, max(start + 1, end - (depth < 0 or text[end - 1] == ","))
        return None
    _check_depth(text[start:end], path)
    return (value, end) if end < len(text) or text[-1] == "}" else None


def _check_depth(source: str, path: AnyPath) -> None:
    if source.count("[") + source.count("{") > MAX_JSON_DEPTH:
        for _ in _depths(source, 0, path):
            pass


def _depths(text: str, start: int, path: AnyPath) -> Iterator[tuple[int, int]]:
    """The depth after each bracket or comma that stands outside a string, and its end."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0][0] != '"':
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_JSON_DEPTH:
                raise GramshardError(
                    f"{path} has JSON nested over {MAX_JSON_DEPTH} deep, which is the limit."
                )
            yield depth, token.end()
