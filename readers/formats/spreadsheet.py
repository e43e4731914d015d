"""Read one sheet of an Excel workbook, taking its cells' values and never their formulas."""

import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gramshard.readers.cells import Cells, Row, batch_rows
from gramshard.readers.files.streams import open_seekable
from gramshard.readers.formats.base import Format
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.limits import MAX_WORKBOOK_STRING_BYTES
from gramshard.readers.sniffing.columns import choose_columns
from gramshard.readers.sniffing.header import find_named_header, split_header
from gramshard.readers.sniffing.sample import Sample, name_key, take_sample
from gramshard.runtime.errors import AmbiguousError, EmptyFileError, GramshardError
from gramshard.storage.paths import AnyPath

# openpyxl lets through whatever its parsers raise.
_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, TypeError, OSError)


def describe(request: ReadRequest) -> FileLayout:
    with _open(request.path) as workbook:
        sheets = workbook.worksheets
        if not request.settings.sheet:
            sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        samples = {sheet.title: sample for sheet in sheets if (sample := _sample(sheet))}
    title = _choose_sheet(request, samples)
    header, table = split_header(_padded(samples[title]), request)
    others = ", ".join(other for other in samples if other != title)
    return FileLayout(
        path=request.path,
        format="Excel",
        columns=choose_columns(table, request),
        sheet=title,
        header_record=0 if header is None else samples[title][header][0],
        remarks=[f"sheet {title} was read, and not: {others}"] if others else [],
    )


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    width, names = layout.columns.width, layout.columns.names
    with _open(layout.path) as workbook:
        found = _filled_rows(workbook[layout.sheet])
        rows = (
            Row(number, (cells + [None] * width)[:width], "\t".join(map(cell_text, cells)))
            for number, cells in (_with_gaps(found) if width == 1 else found)
            if number > layout.header_record
        )
        rows = (row for row in rows if width == 1 or _texts(row.values) != names)
        yield from batch_rows(rows, layout, wanted, batch_chars)


@contextmanager
def _open(path: AnyPath) -> Iterator[Any]:
    import openpyxl

    with open_seekable(path) as source:
        try:
            _check_archive(path, zipfile.ZipFile(source))
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                workbook = openpyxl.load_workbook(source, read_only=True, data_only=True)
            yield workbook
        except _DAMAGE as error:
            raise GramshardError(f"{path} is cut off or damaged: {error}") from error


def _check_archive(path: AnyPath, archive: zipfile.ZipFile) -> None:
    if not {"[Content_Types].xml", "xl/workbook.xml"} <= set(archive.namelist()):
        raise GramshardError(
            f"{path} is a zip archive, not a workbook. Unpack it, or save it as .xlsx or CSV."
        )
    # Sheets are streamed. Everything else, notably the shared strings, is loaded whole.
    loaded = (part for part in archive.infolist() if not part.filename.startswith("xl/worksheets/"))
    if sum(part.file_size for part in loaded) > MAX_WORKBOOK_STRING_BYTES:
        raise GramshardError(
            f"{path} holds over {MAX_WORKBOOK_STRING_BYTES:,} bytes of text, which is the limit "
            "for a workbook. Save it as CSV."
        )


def _sample(sheet: Any) -> Sample:
    rows = ((number, _texts(cells)) for number, cells in _filled_rows(sheet))
    return take_sample(rows, lambda row: sum(map(len, row[1])))


def _texts(values: Iterable[Any]) -> list[str]:
    return [cell_text(value).strip() for value in values]


def _filled_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number and cells of each non-blank row, without its trailing blank cells."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # programs often record the wrong dimensions
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        # Excel writes a control character, and a carriage return, as `_x000D_`.
        cells = [unescape(value) if isinstance(value, str) else value for value in row]
        while cells and not cell_text(cells[-1]).strip():
            cells.pop()
        if cells:
            yield number, cells


def _with_gaps(rows: Iterator[tuple[int, list[Any]]]) -> Iterator[tuple[int, list[Any]]]:
    """Restore the blank rows above each filled one. In a one-column sheet they are empty texts."""
    last = 0
    for number, cells in rows:
        yield from ((gap, []) for gap in range(last + 1, number))
        yield number, cells
        last = number


def _padded(sample: Sample) -> list[list[str]]:
    width = max(len(cells) for _, cells in sample)
    return [cells + [""] * (width - len(cells)) for _, cells in sample]


def _choose_sheet(request: ReadRequest, samples: dict[str, Sample]) -> str:
    if not samples:
        raise EmptyFileError(f"{request.path} is empty.")
    if wanted := request.settings.sheet:
        found = [title for title in samples if name_key(title) == name_key(wanted)]
    else:
        grids = {title: _padded(sample) for title, sample in samples.items()}
        tables = [title for title, grid in grids.items() if len(grid) > 2 and len(grid[0]) > 1]
        expected = request.expected_names
        headed = [x for x in tables if find_named_header(grids[x], expected) is not None]
        found = headed or tables or list(samples)
    if len(found) != 1:
        cause = "several sheets could hold the rows" if found else f'no filled sheet is "{wanted}"'
        choices = ", ".join(found or samples)
        message = f"{request.path}: {cause}. Pass --sheet one of: {choices}."
        raise AmbiguousError(message, sheet=next(iter(found or samples)))
    return found[0]


_SETTINGS = ["text", "label", "header", "sheet"]
EXCEL = Format(
    "Excel", lambda x: x.data.startswith(b"PK\3\4"), describe, read, _SETTINGS, [".xlsx"]
)
