"""Split delimited text into blocks of whole records that Arrow can parse unambiguously.

Arrow treats any quote at the start of a field as an opening quote, and reads on to the next quote
even if that is many rows later. Here, a quote that does not open a well-formed field is ordinary
text, so no row is lost.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from gramshard.readers.limits import MAX_ROW_CHARS, row_too_long
from gramshard.schemas.manifest import Columns
from gramshard.storage.paths import AnyPath

_NOTHING = "(?!)"
_OPENING = re.compile(r'[\t\n] *+"')
_CELL_QUOTE = re.compile(r'"(?<![^\t\n]")')  # `re` is quick to find a leading literal
_VOTING_RECORDS = 200


class ContextNeededError(Exception):
    """These lines cannot be parsed alone, because their meaning may depend on the whole file."""


class RecordBlock(NamedTuple):
    """A run of whole records that can be parsed on its own."""

    text: str  # whole records, each ending in a line feed
    quoted: bool  # whether quotes in it enclose fields


class ParsedRecord(NamedTuple):
    """One record's cells, and the offset in the text at which it ends."""

    cells: list[str]
    end: int
    bare_quote: bool  # whether a cell begins with a quote that is part of its text


def row_pattern(delimiter: str, columns: Columns, labels: Sequence[str]) -> str:
    """Return a regex for a line that has the table's width and one of these labels.

    The regex treats quotes as ordinary text.
    """
    if columns.label is None or not labels:
        return _NOTHING
    separator = re.escape(delimiter)
    cells = [rf"[^{separator}\n]*+"] * columns.width
    cells[columns.label] = f" *(?:{'|'.join(map(re.escape, labels))}) *"
    return separator.join(cells) + r"\n"


class RecordSplitter:
    """Splits one file into records.

    Whether a TSV file quotes its fields is detected at the first block that holds quotes. Two lines
    that each match the regex `row` are two rows, even if stray quotes in them would pair up.
    """

    def __init__(self, delimiter: str, quote: str | None = None, row: str = _NOTHING) -> None:
        self._delimiter, self.quote = delimiter, quote if quote and quote != "none" else '"'
        self.quoted: bool | None = None if delimiter == "\t" and not quote else quote != "none"
        self._only_lines = False
        sep, q = re.escape(delimiter), re.escape(self.quote)
        text, line = (rf"[^{q}{end}]*+(?:{q}{q}[^{q}{end}]*+)*+" for end in ("", r"\n"))
        pad = "" if delimiter == " " else " *+"
        two_rows = rf"{row}\n*+{row}"
        cells = (rf"(?:{q}{inside}{q}|(?!{pad}{q})[^{sep}\n]*+)" for inside in (line, text))
        one_line, many_lines = (rf"{cell}(?:{sep}{cell})*+\n" for cell in cells)
        self._valid_records = re.compile(rf"(?:{one_line}|(?!{two_rows}){many_lines})*+")
        self._valid_lines = re.compile(rf"(?:{one_line})*+")
        self._two_rows = re.compile(two_rows)
        self._cell = re.compile(rf"(?:{pad}{q}({text}){q}{pad}|([^{sep}\n]*+))([{sep}\n])")
        self._open_cell = re.compile(rf"{pad}{q}{text}(?:{q}{pad})?\Z")

    def expect_lines(self, quoted: bool | None) -> None:
        """Prepare for an excerpt: raise `ContextNeededError` unless each line is one record."""
        self.quoted, self._only_lines, self._valid_records = quoted, True, self._valid_lines

    def blocks(self, source: TextIO, size: int, path: AnyPath) -> Iterator[RecordBlock]:
        """Yield blocks of about `size` characters. Their boundaries depend only on the text."""
        pending = ""
        while True:
            capacity = MAX_ROW_CHARS + 1 - len(pending)
            if capacity <= 0:
                raise row_too_long(path, pending)
            fresh = source.read(min(max(size, len(pending)), capacity))
            text = pending + fresh
            if not text:
                return
            if not fresh and not text.endswith("\n"):
                text += "\n"
            block, end = self._take_records(text, final=not fresh)
            pending = text[end:]
            if block.text:
                yield block

    def cells(self, block: RecordBlock) -> Iterator[list[str]]:
        """Yield each record's cells. This is slow, and is meant for samples and irregular rows."""
        if block.quoted:
            yield from (record.cells for record in self._records(block.text))
        else:
            yield from (line.split(self._delimiter) for line in block.text.split("\n")[:-1])

    def _take_records(self, text: str, final: bool) -> tuple[RecordBlock, int]:
        """Return the whole records in `text`, with stray quotes escaped, and where they end."""
        if self.quoted is None:
            if self._only_lines and _opens_a_quote(text):
                raise ContextNeededError
            self.quoted = self._detect_quoting(text, final)
        if self.quoted is False:
            end = text.rfind("\n") + 1
            return RecordBlock(text[:end], quoted=False), end
        pieces, at = [], 0
        while True:
            valid = self._valid_records.match(text, at)
            assert valid  # it matches the empty string
            pieces.append(valid[0])
            record = self._record_at(text, valid.end(), final and not self._only_lines)
            record_end = record.end if record else 0
            if self._only_lines and text.find("\n", valid.end()) + 1 != record_end:
                raise ContextNeededError
            if record is None:
                return RecordBlock("".join(pieces), quoted=True), valid.end()
            q = self.quote
            quoted = (q + cell.replace(q, 2 * q) + q for cell in record.cells)
            pieces.append(self._delimiter.join(quoted) + "\n")
            at = record.end

    def _record_at(self, text: str, at: int, final: bool) -> ParsedRecord | None:
        """Return the record that starts at `at`, or None if the text ends before it does."""
        line_end = text.find("\n", at) + 1
        if not line_end:
            return None
        if text.find(self.quote, at, line_end) < 0:
            return ParsedRecord(text[at : line_end - 1].split(self._delimiter), line_end, False)
        stop = len(text)
        if self._two_rows.match(text, at):
            stop, final = line_end, True
        cells, bare_quote = [], False
        while final or not self._open_cell.match(text, at):
            if not (match := self._cell.match(text, at, stop)):
                break
            quoted, bare, separator = match.groups()
            cells.append(bare if quoted is None else quoted.replace(2 * self.quote, self.quote))
            bare_quote |= quoted is None and bare.startswith(self.quote)
            at = match.end()
            if separator == "\n":
                return ParsedRecord(cells, at, bare_quote)
        return None

    def _records(self, text: str) -> Iterator[ParsedRecord]:
        at = 0
        while record := self._record_at(text, at, final=True):
            yield record
            at = record.end

    def _detect_quoting(self, text: str, final: bool) -> bool | None:
        """Return whether a TSV file quotes its fields, as pandas does, or None if it is unknown."""
        if not _opens_a_quote(text):
            return None
        votes: list[bool] = []
        at = 0
        while len(votes) < _VOTING_RECORDS:
            if not text.startswith(('"', " "), at):  # skip the lines in which no cell could open
                opening = _OPENING.search(text, at)
                at = max(at, text.rfind("\n", at, opening.end() if opening else len(text)) + 1)
            if not (record := self._record_at(text, at, final)):
                break
            source = text[at : record.end - 1]
            if source.startswith('"') or '\t"' in source:
                votes.append(not record.bare_quote and not _is_several_rows(source))
            at = record.end
        return 2 * sum(votes) > len(votes) if votes else None


def _opens_a_quote(text: str) -> bool:
    return bool(_CELL_QUOTE.search(text))


def _is_several_rows(source: str) -> bool:
    """Return whether one quoted TSV record is really several rows between two stray quotes."""
    tabs = [line.count("\t") for line in source.split("\n") if line]
    return len(tabs) > 1 and len(set(tabs)) == 1 and tabs[0] > 0 and '""' not in source
