"""Find a table's header, which may come after a title or be absent."""

from collections.abc import Collection

from gramshard.readers.labels import PLACEHOLDERS, is_number, label_key
from gramshard.readers.layout import ReadRequest
from gramshard.readers.limits import check_width
from gramshard.readers.sniffing.sample import (
    KNOWN_LABEL_NAMES,
    KNOWN_TEXT_NAMES,
    ColumnSample,
    columns_of,
    name_key,
    usual_width,
)
from gramshard.readers.sniffing.table import SampleTable
from gramshard.readers.values.numbers import is_numeric
from gramshard.runtime.errors import AmbiguousError, EmptyFileError, NoLabelError

_TITLE_RECORDS = 20
_MIN_EVIDENCE_ROWS = 4


def split_header(records: list[list[str]], request: ReadRequest) -> tuple[int | None, SampleTable]:
    """Return the header's index among the first non-blank records, and the table that they form."""
    file, declared = str(request.path), request.settings.header
    header = None if declared is False else find_named_header(records, request.expected_names)
    if header is None and declared is not False and request.extras.target:
        header = _find_header_over_numbers(records)
    if header is None and (declared or (declared is None and not request.extras.target)):
        header = _find_other_header(records, bool(declared), file)
    names = None if header is None else records[header]
    rows = records if header is None else records[header + 1 :]
    if not rows:
        raise EmptyFileError(f"{file} has a header and no rows.")
    width = len(names) if names else usual_width(rows)
    check_width(file, width)
    if width < 2 and request.labelled:
        raise NoLabelError(f"{file} has one column, and needs two: a text and a label.")
    return header, SampleTable(file, names, rows, width)


def find_named_header(records: list[list[str]], expected: Collection[str]) -> int | None:
    """Return the index of a record that holds common column names or `expected` ones, or None."""
    names = KNOWN_LABEL_NAMES | KNOWN_TEXT_NAMES | {*expected}
    below_title = True
    for at, record in enumerate(records[:_TITLE_RECORDS]):
        named = [place for place, cell in enumerate(record) if cell and name_key(cell) in names]
        if len(named) > 1 and not _is_among_data_rows(records, at):
            return at
        if len(named) == 1 and below_title and _heads_a_column(records[at:], named[0]):
            return at
        below_title &= sum(map(bool, record)) <= 1
    return None


def _find_header_over_numbers(records: list[list[str]]) -> int | None:
    """Return the index of the first full record, if it has a name above each column of numbers."""
    width = usual_width(records)
    full = (at for at, x in enumerate(records) if len(x) == width and sum(map(bool, x)) > 1)
    if (at := next(full, None)) is None:
        return None
    pairs = list(zip(records[at], columns_of(records[at + 1 :], width), strict=True))
    above = [cell for cell, column in pairs if column.has_numbers]
    if _numbers_its_columns(records[at]):
        return at
    has_value = any(is_numeric(cell) or label_key(cell) in PLACEHOLDERS for cell in above)
    is_row = has_value or any(_is_sentence(*pair) for pair in pairs)
    return at if any(above) and not is_row else None


def _find_other_header(records: list[list[str]], declared: bool, name: str) -> int | None:
    """Return the index of a header with unfamiliar names, if it differs from the rows below."""
    width = usual_width(records)
    full = (at for at, record in enumerate(records) if sum(map(bool, record)) >= min(2, width))
    at = next((at for at in full if len(records[at]) == width), None)
    if at is None or declared:
        return at
    first = records[at]
    columns = columns_of([record for record in records[at + 1 :] if record != first], width)
    if _numbers_its_columns(first) and any(column.is_prose for column in columns):
        return at
    pairs = list(zip(first, columns, strict=True))
    labels = [(cell, column) for cell, column in pairs if column.could_be_label]
    if not labels or any(map(is_number, first)):
        return None
    if any(label_key(cell) in column.values for cell, column in labels):
        return None
    # If many labels appear only once, one more unseen value does not indicate a header.
    cell, column = min(labels, key=lambda pair: pair[1].singleton_share)
    reads_as_names = any(_names_its_column(*pair) for pair in pairs)
    is_distinctive = len(column.cells) >= _MIN_EVIDENCE_ROWS and column.singleton_share <= 0.25
    if reads_as_names and is_distinctive and not any(_is_sentence(*pair) for pair in pairs):
        return at
    if reads_as_names or (is_distinctive and column.singleton_share <= 0.02):
        raise AmbiguousError(
            f'{name}: its first row could be a header or not, as "{cell[:60]}" appears in no other '
            "row. Pass --header or --no-header.",
            header=True,
        )
    return None


def _is_among_data_rows(records: list[list[str]], at: int) -> bool:
    """Return whether a record of column names is really a data row, or has data rows above it."""
    names = records[at]
    columns = columns_of([record for record in records[at + 1 :] if record != names], len(names))
    labels = [(place, column) for place, column in enumerate(columns) if column.could_be_label]

    def reads_as_row(record: list[str]) -> bool:
        # All label columns must agree: `Title` may repeat under `title`, beside a real `label`.
        return bool(labels) and all(c.values[label_key(record[place])] > 1 for place, c in labels)

    full_rows = (record for record in records[:at] if len(record) == len(names) and all(record))
    return reads_as_row(names) or sum(map(reads_as_row, full_rows)) > 1


def _heads_a_column(records: list[list[str]], place: int) -> bool:
    """Return whether the first record, which has one known column name, is a header.

    It is not if it is a title such as `Reviews`, or a row whose label or text is `comment`.
    """
    first, rest = records[0], [record for record in records[1:] if record != records[0]]
    if not rest:
        return True
    if sum(map(bool, first)) == 1 and name_key(first[place]) not in ("text", *KNOWN_LABEL_NAMES):
        return usual_width(rest) == 1
    columns = columns_of(rest, len(first))
    return not any(label_key(cell) in c.values for cell, c in zip(first, columns, strict=True))


def _numbers_its_columns(record: list[str]) -> bool:
    """Return whether the record counts from 0, as pandas heads columns that have no names."""
    numbered = [cell for cell in record if cell]
    return numbered == [*map(str, range(len(numbered)))]


def _is_sentence(cell: str, column: ColumnSample) -> bool:
    return column.is_prose and len(cell.split()) > 3


def _names_its_column(cell: str, column: ColumnSample) -> bool:
    over_numbers = bool(column.cells) and all(map(is_number, column.cells))
    is_short = len(cell.split()) <= 2 and 2 * len(cell) < column.mean_length
    is_name = (cell.isascii() and cell.isidentifier()) or (is_short and cell[-1:].isalnum())
    return over_numbers or (is_name and column.is_prose)
