"""Which format a file has, judged by its content, and the reader that goes with it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from gramshard.readers import class_folders, columnar, delimited, json_rows, lines, spreadsheet
from gramshard.readers.cells import Cells
from gramshard.readers.layout import Layout, Request
from gramshard.readers.streams import open_bytes, open_text, suffix_of
from gramshard.schemas.errors import EmptyFileError, GramshardError
from gramshard.schemas.manifest import Columns
from gramshard.schemas.paths import AnyPath
from gramshard.schemas.settings import ReadSettings, refuse_given


class _Format(NamedTuple):
    describe: Callable[[Request], Layout]
    read: Callable[[Layout, list[int], int], Iterator[Cells]]
    settings: tuple[str, ...]  # those of `_FORMAT_SETTINGS` that it heeds


_COLUMNS = ("text", "label")
_FORMAT_SETTINGS = (*_COLUMNS, "header", "delimiter", "encoding", "sheet")
_FORMATS = {
    "CSV": _Format(delimited.describe, delimited.read, _FORMAT_SETTINGS[:-1]),
    "lines": _Format(lines.describe_plain, lines.read, ("text", "header", "delimiter", "encoding")),
    "fastText": _Format(lines.describe_fasttext, lines.read, ("encoding",)),
    "JSON Lines": _Format(json_rows.describe_lines, json_rows.read, (*_COLUMNS, "encoding")),
    "JSON": _Format(json_rows.describe_array, json_rows.read, (*_COLUMNS, "encoding")),
    "Parquet": _Format(columnar.describe_parquet, columnar.read, _COLUMNS),
    "Arrow": _Format(columnar.describe_arrow, columnar.read, _COLUMNS),
    "Excel": _Format(spreadsheet.describe, spreadsheet.read, (*_COLUMNS, "header", "sheet")),
    "class folders": _Format(class_folders.describe, class_folders.read, ("encoding",)),
}
_BINARY_FORMATS = {
    b"PAR1\x15": "Parquet",
    b"ARROW1\0": "Arrow",
    b"\xff" * 4: "Arrow",
    b"PK\3\4": "Excel",
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_START_CHARS = 2**16


def detect_layout(
    path: AnyPath,
    settings: ReadSettings,
    like: Columns | None = None,
    answers: Collection[str] | None = None,
    labels: str = "one",
) -> Layout:
    """Raises an error that names the flag to pass wherever the file leaves doubt.

    Given `answers`, the labels that a model knows, the file is read for its texts alone.
    """
    request = Request(path, settings, like, () if labels == "none" else answers)
    layout = _FORMATS[_format_of(path, settings)].describe(request)
    return layout.model_copy(update={"labels": labels, "label_separator": settings.label_separator})


def detect_layouts(
    files: list[AnyPath],
    settings: ReadSettings,
    like: Columns | None,
    answers: Collection[str] | None = None,
    labels: str = "one",
) -> list[Layout]:
    """For the files of one name. A folder or glob may hold empty ones, as Spark's do."""
    layouts: list[Layout] = []
    for file in files:
        try:
            layouts.append(detect_layout(file, settings, like, answers, labels))
        except EmptyFileError:
            if not layouts and file == files[-1]:
                raise
        else:
            like = like or (None if answers else layouts[0].columns)
    refuse_unheeded(settings, layouts)
    return layouts


def refuse_unheeded(settings: ReadSettings, layouts: Iterable[Layout]) -> None:
    """Among files of several formats, a setting need apply to only one."""
    formats = sorted({layout.format for layout in layouts})
    heeded = {name for each in formats for name in _FORMATS[each].settings}
    given = {name: getattr(settings, name) for name in _FORMAT_SETTINGS if name not in heeded}
    unused = {name: value for name, value in given.items() if value != ()}
    refuse_given(unused, f"does not apply to {' or '.join(formats)} input")


def read_cells(layout: Layout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    return _FORMATS[layout.format].read(layout, wanted, batch_chars)


def _format_of(path: AnyPath, settings: ReadSettings) -> str:
    if path.is_dir():
        return "class folders"
    with open_bytes(path) as source:
        start = source.read(512)
    for magic, name in _BINARY_FORMATS.items():
        if start.startswith(magic):
            return name
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise GramshardError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if start[257:262] == b"ustar":
        raise GramshardError(f"{path} is a tar archive. Unpack it, and name its files or folder.")
    if start and suffix_of(path) in (".parquet", ".arrow", ".feather", ".xlsx"):
        raise GramshardError(f"{path} is damaged, or is no {suffix_of(path)} file.")
    return _text_format_of(path, settings)


def _text_format_of(path: AnyPath, settings: ReadSettings) -> str:
    with open_text(path, settings.encoding) as source:
        start = source.read(_START_CHARS)
    if start.count("\0") > len(start) / 4:
        raise GramshardError(
            f"{path} is not UTF-8 text. Name its encoding, as in --encoding utf-16-le."
        )
    if settings.delimiter:
        return "CSV"
    if suffix_of(path) in JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
        return "JSON Lines" if json_rows.has_a_row_a_line(start) else "JSON"
    return "fastText" if lines.looks_like_fasttext(start, suffix_of(path)) else "CSV"
