"""Finding a table's header, which may stand below a title, or be absent."""

from collections.abc import Collection

from gramshard.readers.columns import Table
from gramshard.readers.labels import is_number, label_key
from gramshard.readers.layout import Request
from gramshard.readers.limits import MAX_COLUMNS
from gramshard.readers.sample import (
    KNOWN_LABEL_NAMES,
    KNOWN_TEXT_NAMES,
    Column,
    columns_of,
    name_key,
    usual_width,
)
from gramshard.schemas.errors import GramshardError

_TITLE_RECORDS = 20
_ROWS_TO_JUDGE_BY = 8


def split_header(records: list[list[str]], request: Request) -> tuple[int | None, Table]:
    """The header's position among a file's first filled records, and the table that they form."""
    file, declared = str(request.path), request.settings.header
    header = None if declared is False else find_named_header(records, request.expected_names)
    if header is None and declared is not False:
        header = _find_other_header(records, bool(declared), file)
    names = None if header is None else records[header]
    rows = records if header is None else records[header + 1 :]
    if not rows:
        raise GramshardError(f"{file} has a header and no rows.")
    width = len(names) if names else usual_width(rows)
    if width > MAX_COLUMNS:
        raise GramshardError(f"{file} has over {MAX_COLUMNS:,} columns, which is the limit.")
    if width < 2 and request.labelled:
        raise GramshardError(f"{file} has one column, and needs two: a text and a label.")
    return header, Table(file, names, columns_of(rows, width))


def find_named_header(records: list[list[str]], expected: Collection[str]) -> int | None:
    """The position of a record that holds usual column names, or the `expected` ones."""
    names = KNOWN_LABEL_NAMES | KNOWN_TEXT_NAMES | {*expected}
    below_title = True
    for at, record in enumerate(records[:_TITLE_RECORDS]):
        named = [place for place, cell in enumerate(record) if cell and name_key(cell) in names]
        if len(named) > 1 or (named and below_title and _heads_a_column(records[at:], named[0])):
            return at
        below_title &= sum(map(bool, record)) <= 1
    return None


def _find_other_header(records: list[list[str]], declared: bool, name: str) -> int | None:
    """The position of a header with names of its own, if the rows below set it apart."""
    width = usual_width(records)
    full = (at for at, record in enumerate(records) if sum(map(bool, record)) >= min(2, width))
    at = next((at for at in full if len(records[at]) == width), None)
    if at is None or declared:
        return at
    first, columns = records[at], columns_of(records[at + 1 :], width)
    numbered = [cell for cell in first if cell]
    if numbered == [*map(str, range(len(numbered)))] and any(c.is_prose for c in columns):
        return at  # as pandas writes a frame whose columns have no names
    labels = [pair for pair in zip(first, columns, strict=True) if _has_few_values(pair[1])]
    if not labels or any(label_key(cell) in column.values for cell, column in labels):
        return None
    if any(map(is_number, first)):
        return None
    if any(_names_its_column(cell, column) for cell, column in zip(first, columns, strict=True)):
        return at
    if len(labels[0][1].cells) < _ROWS_TO_JUDGE_BY:
        return None
    raise GramshardError(
        f'{name}: row {at + 1} could be a header or a row, as "{labels[0][0]}" stands in no other. '
        "Pass --header or --no-header."
    )


def _heads_a_column(records: list[list[str]], place: int) -> bool:
    """False for a title such as `Reviews`, and for a row whose label or text is `comment`."""
    first, rest = records[0], [record for record in records[1:] if record != records[0]]
    if not rest:
        return True
    if sum(map(bool, first)) == 1 and name_key(first[place]) not in ("text", *KNOWN_LABEL_NAMES):
        return usual_width(rest) == 1
    columns = columns_of(rest, len(first))
    return not any(label_key(cell) in c.values for cell, c in zip(first, columns, strict=True))


def _has_few_values(column: Column) -> bool:
    """Whether a value that no other row has would be a surprise in this column."""
    lone = sum(count == 1 for count in column.values.values())
    return column.could_be_label and lone <= 0.02 * len(column.cells)


def _names_its_column(cell: str, column: Column) -> bool:
    over_numbers = bool(column.cells) and all(map(is_number, column.cells))
    short_over_prose = (
        column.is_prose
        and len(cell.split()) <= 2
        and cell[-1:].isalnum()
        and 2 * len(cell) < column.mean_length
    )
    return over_numbers or short_over_prose
