"""Cutting delimited text into blocks of whole records that Arrow parses without doubt.

Arrow takes any quote at the start of a field as opening it, and reads on to the next quote, rows
later if need be. Here a quote that opens no well-formed field is text, and costs no row.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from gramshard.schemas.errors import GramshardError

MAX_RECORD_CHARS = 32 * 2**20
_QUOTED_TEXT = r'[^"]*+(?:""[^"]*+)*+'
_VOTING_RECORDS = 200


class Records(NamedTuple):
    text: str  # whole records, each ending in a line feed
    quoted: bool  # whether quotes in it enclose fields


class Record(NamedTuple):
    cells: list[str]
    end: int
    bare_quote: bool  # a cell begins with a quote that is part of its text


class RecordSplitter:
    """Splits one file. A TSV's quotes are judged at the first block that holds any."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._quoted: bool | None = None if delimiter == "\t" else True
        mark = re.escape(delimiter)
        pad = "" if delimiter == " " else " *+"
        sound = rf'(?:"{_QUOTED_TEXT}"|(?!{pad}")[^{mark}\n]*+)'
        self._sound_records = re.compile(rf"(?:{sound}(?:{mark}{sound})*+\n)*+")
        self._cell = re.compile(rf'(?:{pad}"({_QUOTED_TEXT})"{pad}|([^{mark}\n]*+))([{mark}\n])')
        self._open_cell = re.compile(rf'{pad}"{_QUOTED_TEXT}(?:"{pad})?\Z')

    def blocks(self, source: TextIO, size: int, name: str) -> Iterator[Records]:
        """Blocks of about `size` characters. Their bounds depend on the text alone."""
        pending = ""
        while text := pending + (fresh := source.read(max(size, len(pending)))):
            final = not fresh
            if final and not text.endswith("\n"):
                text += "\n"
            block, end = self._take_records(text, final)
            pending = text[end:]
            if len(pending) > MAX_RECORD_CHARS:
                raise GramshardError(
                    f"{name} has a row of over {MAX_RECORD_CHARS:,} characters, or a quote that "
                    f"is never closed. It begins: {pending[:60]}"
                )
            if block.text:
                yield block

    def cells(self, block: Records) -> Iterator[list[str]]:
        """Each record's cells. This is the plain, slow way, for samples and odd rows."""
        if block.quoted:
            yield from (record.cells for record in self._records(block.text))
        else:
            yield from (line.split(self._delimiter) for line in block.text.split("\n")[:-1])

    def _take_records(self, text: str, final: bool) -> tuple[Records, int]:
        if self._quoted is None:
            self._quoted = self._judge_quotes(text, final)
        if self._quoted is False:
            end = text.rfind("\n") + 1
            return Records(text[:end], quoted=False), end
        pieces, at = [], 0
        while True:
            sound = self._sound_records.match(text, at)
            assert sound  # it matches the empty string
            pieces.append(sound[0])
            record = self._record_at(text, sound.end(), final)
            if record is None:
                return Records("".join(pieces), quoted=True), sound.end()
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in record.cells)
            pieces.append(self._delimiter.join(quoted) + "\n")
            at = record.end

    def _record_at(self, text: str, at: int, final: bool) -> Record | None:
        """The record that starts at `at`, or None if the text ends before it does."""
        cells, bare_quote = [], False
        while final or not self._open_cell.match(text, at):
            if not (match := self._cell.match(text, at)):
                break
            quoted, bare, separator = match.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            bare_quote |= quoted is None and bare.startswith('"')
            at = match.end()
            if separator == "\n":
                return Record(cells, at, bare_quote)
        return None

    def _records(self, text: str) -> Iterator[Record]:
        at = 0
        while record := self._record_at(text, at, final=True):
            yield record
            at = record.end

    def _judge_quotes(self, text: str, final: bool) -> bool | None:
        """Whether a TSV's writer quoted fields, as pandas does, or wrote texts as they were."""
        if not (text.startswith('"') or '\t"' in text or '\n"' in text):
            return None
        votes: list[bool] = []
        at = 0
        while len(votes) < _VOTING_RECORDS and (record := self._record_at(text, at, final)):
            source = text[at : record.end - 1]
            if source.startswith('"') or '\t"' in source:
                votes.append(not record.bare_quote and not _is_several_rows(source))
            at = record.end
        return 2 * sum(votes) > len(votes) if votes else None


def _is_several_rows(source: str) -> bool:
    """Whether what parses as one quoted TSV record is rather rows between two stray quotes."""
    tabs = [line.count("\t") for line in source.split("\n") if line]
    return len(tabs) > 1 and len(set(tabs)) == 1 and tabs[0] > 0 and '""' not in source
