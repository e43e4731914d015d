"""Which format a file has, judged by its content, and the reader that goes with it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gramshard.readers.cells import Cells
from gramshard.readers.files.partitions import label_partition, partitions_of, varying_partitions
from gramshard.readers.formats import (
    FORMATS,
)
from gramshard.readers.formats.base import FileStart
from gramshard.readers.labels import label_key
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.runtime.errors import (
    AmbiguousError,
    EmptyFileError,
    GramshardError,
    refuse_given,
)
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns, LabelForm
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.paths import AnyPath

_FORMAT_SETTINGS = ("text", "label", "header", "delimiter", "quote", "encoding", "rows", "sheet")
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
    heeded = {name for each in formats for name in FORMATS[each].settings}
    heeded |= {"label" for layout in layouts if layout.columns.label_form.partition}
    given = {name: getattr(settings, name) for name in _FORMAT_SETTINGS if name not in heeded}
    unused = {name: value for name, value in given.items() if value != ()}
    refuse_given(unused, f"does not apply to {' or '.join(formats)} input")


def read_cells(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    return FORMATS[layout.format].read(layout, wanted, batch_chars)


def _describe_labelled(
    request: ReadRequest, label: str | None, partitions: Sequence[str]
) -> FileLayout:
    """The label may be given, or be a folder's, or be a column of the file."""
    folders, key = partitions_of(request.path), None
    if label is None and request.labelled and folders:
        key = label_partition(request, folders, partitions, _describe)
    if not request.labelled or (label is None and key is None):
        return _describe(request)
    settings = replace(request.settings, label=None) if key else request.settings
    layout = _describe(replace(request, settings=settings, answers=()))
    columns = layout.columns.model_copy(update={"label_form": LabelForm(partition=key)})
    remarks = [*layout.remarks, *([] if key else [f"every row has the label {label}"])]
    given = {"label": folders[key] if key else label, "columns": columns, "remarks": remarks}
    return layout.model_copy(update=given)


def _describe(request: ReadRequest) -> FileLayout:
    start = FileStart(request.path, request.settings)
    layout = next(each for each in FORMATS.values() if each.matches(start)).describe(request)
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
