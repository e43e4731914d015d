"""Which format a file has, judged by its content, and the reader that goes with it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gramshard.readers.cells import Cells
from gramshard.readers.files.partitions import partitions_of, varying_partitions
from gramshard.readers.files.streams import open_bytes, open_text, suffix_of
from gramshard.readers.formats import (
    class_folders,
    columnar,
    delimited,
    json_rows,
    lines,
    spreadsheet,
)
from gramshard.readers.labels import label_key
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.sniffing.sample import UNNAMED, label_rank, name_key
from gramshard.runtime.errors import (
    AmbiguousError,
    EmptyFileError,
    GramshardError,
    NoLabelError,
    refuse_given,
)
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns, LabelForm
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.paths import AnyPath


class _Format(NamedTuple):
    describe: Callable[[ReadRequest], FileLayout]
    read: Callable[[FileLayout, list[int], int], Iterator[Cells]]
    settings: tuple[str, ...]  # those of `_FORMAT_SETTINGS` that it heeds


_COLUMNS = ("text", "label")
_FORMAT_SETTINGS = (*_COLUMNS, "header", "delimiter", "quote", "encoding", "rows", "sheet")
_FORMATS = {
    "CSV": _Format(
        delimited.describe, delimited.read, (*_COLUMNS, "header", "delimiter", "quote", "encoding")
    ),
    "lines": _Format(lines.describe_plain, lines.read, ("text", "header", "delimiter", "encoding")),
    "fastText": _Format(lines.describe_fasttext, lines.read, ("encoding",)),
    "label and text": _Format(
        delimited.describe, lines.read, (*_COLUMNS, "header", "delimiter", "encoding")
    ),
    "JSON Lines": _Format(
        json_rows.describe_lines, json_rows.read, (*_COLUMNS, "header", "encoding", "rows")
    ),
    "JSON": _Format(
        json_rows.describe_array, json_rows.read, (*_COLUMNS, "header", "encoding", "rows")
    ),
    "Parquet": _Format(columnar.describe_parquet, columnar.read, _COLUMNS),
    "Arrow": _Format(columnar.describe_arrow, columnar.read, _COLUMNS),
    "Excel": _Format(spreadsheet.describe, spreadsheet.read, (*_COLUMNS, "header", "sheet")),
    "class folders": _Format(class_folders.describe, class_folders.read, ("encoding", "rows")),
}
_BINARY_FORMATS = {
    b"PAR1\x15": "Parquet",
    b"ARROW1\0": "Arrow",
    b"\xff" * 4: "Arrow",
    b"PK\3\4": "Excel",
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[\s*")')
_START_CHARS = 2**16
_SCANNED_CHARS, _MOST_SCANS = 2**22, 32


def detect_layout(
    path: AnyPath,
    settings: ReadSettings,
    like: Columns | None = None,
    answers: Collection[str] | None = None,
    labels: str = "one",
    label: str | None = None,
    partitions: Sequence[str] = (),
) -> FileLayout:
    """Raises one error that names the flags to pass wherever the file leaves doubt.

    Given `answers`, the labels that a model knows, the file is read for its texts alone. Given a
    `label`, every row has it. The folder keys in `partitions` count as columns.
    """
    request, needs = (
        ReadRequest(path, settings, like, () if labels == "none" else answers),
        list[str](),
    )
    while True:
        try:
            layout = _describe_labelled(request, label, partitions)
        except AmbiguousError as error:
            assumed = replace(request.settings, **error.settings)  # type: ignore[arg-type]
            needs.append(str(error).removeprefix(f"{path}: ") if needs else str(error))
            if assumed != request.settings and len(needs) < len(_FORMAT_SETTINGS):
                request = replace(request, settings=assumed)
                continue
        except GramshardError:
            if not needs:  # or it may only follow from what was assumed
                raise
        if needs:
            raise GramshardError(" Also, ".join(needs))
        chosen = {"labels": labels, "label_separator": settings.label_separator}
        return layout.model_copy(update=chosen)


def detect_layouts(
    files: list[AnyPath],
    settings: ReadSettings,
    like: Columns | None,
    answers: Collection[str] | None = None,
    labels: str = "one",
    label: str | None = None,
) -> list[FileLayout]:
    """For the files of one name. A folder or glob may hold empty ones, as Spark's do."""
    layouts, partitions = list[FileLayout](), varying_partitions(files)
    for file in files:
        try:
            layouts.append(detect_layout(file, settings, like, answers, labels, label, partitions))
        except EmptyFileError:
            if not layouts and file == files[-1]:
                raise
        else:
            like = like or (None if answers else layouts[0].columns)
    refuse_unused_settings(settings, layouts)
    return layouts


def refuse_unused_settings(settings: ReadSettings, layouts: Sequence[FileLayout]) -> None:
    """Among files of several formats, a setting need apply to only one."""
    formats = sorted({layout.format for layout in layouts})
    heeded = {name for each in formats for name in _FORMATS[each].settings}
    heeded |= {"label" for layout in layouts if layout.columns.label_form.partition}
    given = {name: getattr(settings, name) for name in _FORMAT_SETTINGS if name not in heeded}
    unused = {name: value for name, value in given.items() if value != ()}
    refuse_given(unused, f"does not apply to {' or '.join(formats)} input")


def read_cells(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    return _FORMATS[layout.format].read(layout, wanted, batch_chars)


def _describe_labelled(
    request: ReadRequest, label: str | None, partitions: Sequence[str]
) -> FileLayout:
    """The label may be given, or be a folder's, or be a column of the file."""
    folders, key = partitions_of(request.path), None
    if label is None and request.labelled and folders:
        key = _label_partition(request, folders, partitions)
    if not request.labelled or (label is None and key is None):
        return _describe(request)
    settings = replace(request.settings, label=None) if key else request.settings
    layout = _describe(replace(request, settings=settings, answers=()))
    columns = layout.columns.model_copy(update={"label_form": LabelForm(partition=key)})
    remarks = [*layout.remarks, *([] if key else [f"every row has the label {label}"])]
    given = {"label": folders[key] if key else label, "columns": columns, "remarks": remarks}
    return layout.model_copy(update=given)


def _label_partition(
    request: ReadRequest, folders: Collection[str], varying: Sequence[str]
) -> str | None:
    """A folder's key competes with the file's own columns, by name."""
    like = request.like
    wanted = request.settings.label_columns or [(like.label_form.partition or "") if like else ""]
    if any(wanted):
        return next((key for key in folders if name_key(key) == name_key(wanted[0])), None)
    if not (keys := sorted((key for key in varying if key in folders), key=label_rank)):
        return None
    ranks = {key: label_rank(key) for key in keys}
    if ranks[keys[0]] > 0:
        # A key that is named like a label also wins over a file that is in doubt about its own.
        losing = (NoLabelError, AmbiguousError) if ranks[keys[0]] < UNNAMED else (NoLabelError,)
        with suppress(*losing):
            own = _describe(request).columns
            name = own.names[own.labels[0]] if own.names else str(own.labels[0] + 1)
            ranks[name] = label_rank(name)
    best = [name for name in ranks if ranks[name] == min(ranks.values())]
    if len(best) > 1:
        cause = f"{request.path}: several columns and folders could be the label."
        raise AmbiguousError(f"{cause} Pass --label one of: {', '.join(best)}.", label=best[0])
    return best[0] if best[0] in keys else None


def _describe(request: ReadRequest) -> FileLayout:
    layout = _FORMATS[_format_of(request.path, request.settings)].describe(request)
    columns = layout.columns
    if columns.constants and (varied := _first_to_vary(layout, columns.constants)) is not None:
        names = [
            columns.names[at] if columns.names and columns.names[at] else str(at + 1)
            for at in (*columns.labels, varied)
        ]
        raise AmbiguousError(
            f"{request.path}: several columns could be the label. Pass --label one of: "
            f"{listed(names)}.",
            label=varied + 1,
        )
    return layout


def _first_to_vary(layout: FileLayout, columns: list[int]) -> int | None:
    """In a file that is sorted by it, the label too is constant in the first rows."""
    values: dict[int, set[str]] = {at: {""} for at in columns}
    for number, cells in enumerate(read_cells(layout, columns, _SCANNED_CHARS)):
        for at, seen in values.items():
            seen.update(map(label_key, cells.columns[at].unique().to_pylist()))
            if len(seen) > 2 or number == _MOST_SCANS:  # too far to look, so ask
                return at
    return None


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
    if suffix_of(path) in JSON_SUFFIXES or _JSON_START.match(start):
        return "JSON Lines" if json_rows.has_a_row_a_line(start) else "JSON"
    return "fastText" if lines.looks_like_fasttext(start, suffix_of(path)) else "CSV"
