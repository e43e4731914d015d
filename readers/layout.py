"""How a delimited file is laid out, worked out from its first records."""

from itertools import islice
from pathlib import Path

from gramshard.readers.columns import Table, choose_columns
from gramshard.readers.header import find_named_header, find_other_header
from gramshard.readers.records import RecordSplitter
from gramshard.readers.sample import columns_of, name_key, usual_width
from gramshard.readers.text_files import open_text, suffix_of
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import Record
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import ReadSettings

_DELIMITERS = "\t,;|"
_SAMPLE_RECORDS = 1_000
_SAMPLE_CHARS = 2**19
_LEAST_SAMPLE_RECORDS = 20  # read on for these when the rows are whole books
_LONGEST_SAMPLE_CELL = 1_000


class Layout(Record):
    path: Path
    encoding: str | None
    delimiter: str | None  # None: each line is one text
    header_record: int  # counted from 1; 0 without a header
    columns: Columns


def detect_layout(
    path: Path, settings: ReadSettings, like: Columns | None = None, labelled: bool = True
) -> Layout:
    """Raises an error that names the flag to pass wherever the file leaves doubt.

    `like` holds the columns of a related file, to be preferred where this one has them.
    """
    expected = _expected_names(settings, like)
    delimiters = settings.delimiter or _DELIMITERS
    samples = {mark: _read_sample(path, settings.encoding, mark) for mark in delimiters}
    if not all(any(map(any, records)) for records in samples.values()):
        raise GramshardError(f"{path} is empty.")
    delimiter = settings.delimiter or _choose_delimiter(path, samples, expected, labelled)
    records = samples[delimiter or ","]
    header = None if settings.header is False else find_named_header(records, expected)
    if delimiter is None:
        return _single_column_layout(path, settings, header, records)
    if header is None and settings.header is not False:
        header = find_other_header(records, bool(settings.header), str(path))
    names = None if header is None else records[header]
    rows = records if header is None else records[header + 1 :]
    if not any(map(any, rows)):
        raise GramshardError(f"{path} has a header and no rows.")
    width = len(names) if names else usual_width(rows)
    if labelled and width < 2:
        raise _one_column_error(path)
    table = Table(str(path), names, columns_of(rows, width))
    return Layout(
        path=path,
        encoding=settings.encoding,
        delimiter=delimiter,
        header_record=0 if header is None else header + 1,
        columns=choose_columns(table, settings, like, labelled),
    )


def _expected_names(settings: ReadSettings, like: Columns | None) -> set[str]:
    names = [name for name in (*settings.text, settings.label) if name and not name.isdecimal()]
    if like and like.names:
        names += [like.names[at] for at in (*like.text, like.label) if at is not None]
    return set(map(name_key, names))


def _read_sample(path: Path, encoding: str | None, delimiter: str) -> list[list[str]]:
    splitter = RecordSplitter(delimiter)
    records: list[list[str]] = []
    with open_text(path, encoding) as source:
        for block in splitter.blocks(source, _SAMPLE_CHARS, str(path)):
            if block.text.count("\0", 0, 200) > 20:
                raise GramshardError(
                    f"{path} is not UTF-8 text. Name its encoding, as in --encoding utf-16-le."
                )
            cells = islice(splitter.cells(block), _SAMPLE_RECORDS)
            records += ([cell[:_LONGEST_SAMPLE_CELL].strip() for cell in row] for row in cells)
            if len(records) >= _LEAST_SAMPLE_RECORDS and any(map(any, records)):
                break
    return records


def _choose_delimiter(
    path: Path, samples: dict[str, list[list[str]]], expected: set[str], labelled: bool
) -> str | None:
    """None for unlabelled texts that stand one to a line."""
    scores = {mark: score for mark in samples if (score := _score(samples[mark], expected))}
    if not labelled:  # commas in lines of text are no columns, however regular they are
        usual = {".csv": _DELIMITERS, ".tsv": "\t"}.get(suffix_of(path), "")
        scores = {
            mark: (named, fit, has_label)
            for mark, (named, fit, has_label) in scores.items()
            if named or (fit == 10 and (mark in usual or mark == "\t"))
        }
        if not scores or _is_one_named_column(samples[","], expected):
            return None
    if not scores:
        raise _one_column_error(path)
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise GramshardError(
            f'{path} could be separated by "{best[0]}" or by "{best[1]}". Pass --delimiter.'
        )
    return best[0]


def _score(records: list[list[str]], expected: set[str]) -> tuple[bool, int, bool] | None:
    """Whether a header is found, the tenths of the rows that fit, and whether labels are seen."""
    header = find_named_header(records, expected)
    width = usual_width(records) if header is None else len(records[header])
    rows = [record for record in records[header or 0 :] if any(record)]
    fit = sum(len(row) == width for row in rows) / len(rows)
    if width < 2 or (header is None and fit < 0.6):
        return None
    has_label = any(column.could_be_label for column in columns_of(rows, width))
    return header is not None, round(10 * fit), has_label


def _is_one_named_column(records: list[list[str]], expected: set[str]) -> bool:
    first = next(record for record in records if any(record))
    return len(first) == 1 and name_key(first[0]) in {"text", *expected}


def _single_column_layout(
    path: Path, settings: ReadSettings, header: int | None, records: list[list[str]]
) -> Layout:
    is_table = suffix_of(path) in (".csv", ".tsv")
    if settings.header:
        header = header or 0
    elif not is_table and not settings.text:
        header = None
    names = None if header is None else records[header][:1]
    table = Table(str(path), names, columns_of(records, 1))
    for choice in settings.text:
        table.position_of(choice, "--text")
    return Layout(
        path=path,
        encoding=settings.encoding,
        delimiter=("\t" if suffix_of(path) == ".tsv" else ",") if is_table else None,
        header_record=0 if header is None else header + 1,
        columns=Columns(width=1, names=names, text=[0], label=None),
    )


def _one_column_error(path: Path) -> GramshardError:
    return GramshardError(
        f"{path}: no comma, semicolon or tab divides its rows evenly into a text and a label. "
        "Quote the texts that hold the separator, or name it with --delimiter."
    )
