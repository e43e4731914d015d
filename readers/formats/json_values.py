"""Parse JSON one row at a time, so that a broken row affects no other and memory is bounded."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from gramshard.readers.files.streams import numbered_lines
from gramshard.readers.limits import MAX_JSON_DEPTH, MAX_ROW_CHARS, row_too_long
from gramshard.readers.values.kept import JsonNumber
from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

BROKEN = object()
# Numbers keep their spelling, so `1.10` differs from `1.1`. pandas writes NaN if one is missing.
_DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: None, strict=False
)
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+(?:"|\\?$)|[][{},]', re.MULTILINE)
_SEPARATORS = re.compile(r"[\s,:]*")
_READ_CHARS = 2**20
_NUMBER_END = 3  # `1e+` parses as a number too


class Value(NamedTuple):
    """One row's JSON, both parsed and as written. `parsed` is `BROKEN` if it is invalid."""

    record: int  # the line number or the position in the array, counted from 1
    parsed: Any
    source: str


def line_values(path: AnyPath, encoding: str | None, excerpt: bytes | None) -> Iterator[Value]:
    """Yield a value for each non-blank line of a JSON Lines file."""
    for number, line in numbered_lines(path, encoding, excerpt):
        if source := line.strip().removesuffix(","):
            yield Value(number, _parse(source, path), source)


class Cursor:
    """A position in a JSON stream, from which a value is parsed whole or member by member."""

    def __init__(self, source: TextIO, path: AnyPath) -> None:
        self._source, self._path = source, path
        self._text, self._at, self._values = "", 0, 0

    def peek(self) -> str:
        """Return the first character of the next token, or "" at the end of the stream."""
        while True:
            self._at = _SEPARATORS.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> tuple[Any, str]:
        """Consume the next value, and return it both parsed and as written."""
        self.peek()
        while True:
            found = _next_value(self._text, self._at, self._path)
            if (found and found[1] + _NUMBER_END < len(self._text)) or not self._read_more():
                break
        if not found:
            raise self._cut_off()
        start, self._at, self._values = self._at, found[1], self._values + 1
        return found[0], self._text[start : self._at]

    def members(self) -> Iterator[Any]:
        """Yield the next object's keys or array's indices. The caller must consume each value."""
        closing, count = "}" if self.peek() == "{" else "]", 0
        self._at += 1
        while (following := self.peek()) != closing:
            if not following:
                raise self._cut_off()
            yield self.value()[0] if closing == "}" else count
            count += 1
        self._at += 1

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if len(rest) > MAX_ROW_CHARS + _NUMBER_END:
            raise row_too_long(self._path, rest)
        if more := self._source.read(max(_READ_CHARS, len(rest))):
            self._text, self._at = rest + more, 0
        return bool(more)

    def _cut_off(self) -> GramshardError:
        return GramshardError(
            f"{self._path} is cut off, or has a bracket that is never closed, after its row "
            f"{self._values:,}: {self._text[self._at : self._at + 60]}"
        )


def _parse(source: str, path: AnyPath) -> Any:
    _check_depth(source, path)
    try:
        return _DECODER.decode(source)
    except ValueError:
        return BROKEN


def _next_value(text: str, start: int, path: AnyPath) -> tuple[Any, int] | None:
    """Return the value at `start` and where it ends, or None if the text may end before it does."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        for depth, end in _depths(text, start, path):
            if depth <= 0:  # a comma, or the array's own bracket, is not part of the row
                return BROKEN, max(start + 1, end - (depth < 0 or text[end - 1] == ","))
        return None
    _check_depth(text[start:end], path)
    return value, end


def _check_depth(source: str, path: AnyPath) -> None:
    if source.count("[") + source.count("{") > MAX_JSON_DEPTH:
        for _ in _depths(source, 0, path):
            pass


def _depths(text: str, start: int, path: AnyPath) -> Iterator[tuple[int, int]]:
    """Yield the depth and the end offset of each bracket or comma that is outside a string."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0][0] != '"':
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > MAX_JSON_DEPTH:
                raise GramshardError(
                    f"{path} has JSON nested over {MAX_JSON_DEPTH} deep, which is the limit."
                )
            yield depth, token.end()
