"""Detect a file's format and columns from its content, and read it with that format's reader."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gramshard.readers.cells import Cells
from gramshard.readers.files.partitions import label_partition, partitions_of, varying_partitions
from gramshard.readers.formats import FORMATS
from gramshard.readers.formats.base import FileStart
from gramshard.readers.labels import label_key
from gramshard.readers.layout import NO_EXTRAS, ExtraColumns, FileLayout, ReadRequest
from gramshard.runtime.errors import AmbiguousError, EmptyFileError, GramshardError, require_unset
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns, LabelForm
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.paths import AnyPath

_FORMAT_SETTINGS = ("text", "label", "header", "delimiter", "quote", "encoding", "rows", "sheet")
_SCANNED_CHARS, _MAX_SCANNED_BATCHES = 2**22, 32


def detect_layout(
    path: AnyPath,
    settings: ReadSettings,
    like: Columns | None = None,
    known_labels: Collection[str] | None = None,
    labels: str = "one",
    label: str | None = None,
    partitions: Sequence[str] = (),
    extras: ExtraColumns = NO_EXTRAS,
) -> FileLayout:
    """Return the file's layout, or raise one error that names every flag needed to read it.

    `like` holds the columns of a related file, which are preferred if this file has them. If
    `known_labels`, the labels of a model, are given, only the file's texts are read. If `label` is
    given, every row has that label. The folder keys in `partitions` count as columns.
    """
    request = ReadRequest(path, settings, like, () if labels == "none" else known_labels, extras)
    problems: list[str] = []
    while True:
        try:
            layout = _describe_labelled(request, label, partitions)
        except AmbiguousError as error:
            assumed = replace(request.settings, **error.settings)  # type: ignore[arg-type]
            problems.append(str(error).removeprefix(f"{path}: ") if problems else str(error))
            if assumed != request.settings and len(problems) < len(_FORMAT_SETTINGS):
                request = replace(request, settings=assumed)
                continue
        except GramshardError:
            if not problems:  # otherwise this error may only result from an assumed setting
                raise
        if problems:
            raise GramshardError(" Also, ".join(problems))
        _check_extras(layout, extras)
        chosen = {"labels": labels, "label_separator": settings.label_separator}
        return layout.model_copy(update=chosen | {"has_target": extras.target})


def detect_layouts(
    files: list[AnyPath],
    settings: ReadSettings,
    like: Columns | None,
    known_labels: Collection[str] | None = None,
    labels: str = "one",
    label: str | None = None,
    extras: ExtraColumns = NO_EXTRAS,
) -> list[FileLayout]:
    """Return the layouts of the files that one input name expands to.

    Empty files are skipped unless all are empty, because a folder that Spark wrote may hold some.
    """
    layouts, partitions = list[FileLayout](), varying_partitions(files)
    for file in files:
        try:
            layouts.append(
                detect_layout(file, settings, like, known_labels, labels, label, partitions, extras)
            )
        except EmptyFileError:
            if not layouts and file == files[-1]:
                raise
        else:
            like = like or (None if known_labels else layouts[0].columns)
            extras = extras._replace(first=layouts[0].columns, required=False)
    refuse_unused_settings(settings, layouts)
    return layouts


def refuse_unused_settings(settings: ReadSettings, layouts: Sequence[FileLayout]) -> None:
    """Raise an error if a reading setting was given that applies to none of these files."""
    formats = sorted({layout.format for layout in layouts})
    applicable = {name for each in formats for name in FORMATS[each].settings}
    applicable |= {"label" for layout in layouts if layout.columns.label_form.partition}
    given = {name: getattr(settings, name) for name in _FORMAT_SETTINGS if name not in applicable}
    unused = {name: value for name, value in given.items() if value != ()}
    require_unset(unused, f"does not apply to {' or '.join(formats)} input")


def read_cells(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    """Yield the file's `wanted` columns, in batches of about `batch_chars` characters."""
    return FORMATS[layout.format].read(layout, wanted, batch_chars)


def _check_extras(layout: FileLayout, extras: ExtraColumns) -> None:
    """Raise an error if extra columns are needed from a file that is not a table."""
    lacks_weight = extras.weight is not None and layout.columns.weight is None
    if extras.required and (lacks_weight or (extras.keep and not layout.columns.kept)):
        flag = "--weight" if lacks_weight else "--keep-column"
        raise GramshardError(
            f"{layout.path} has no column for {flag}. Use a table, such as CSV or JSON Lines."
        )


def _describe_labelled(
    request: ReadRequest, label: str | None, partitions: Sequence[str]
) -> FileLayout:
    """Return the layout, with labels from `label`, a partition folder or a column of the file."""
    folders, key = partitions_of(request.path), None
    if label is None and request.labelled and folders:
        key = label_partition(request, folders, partitions, _describe)
    if not request.labelled or (label is None and key is None):
        return _describe(request)
    settings = replace(request.settings, label=None) if key else request.settings
    layout = _describe(replace(request, settings=settings, known_labels=()))
    columns = layout.columns.model_copy(update={"label_form": LabelForm(partition=key)})
    remarks = [*layout.remarks, *([] if key else [f"every row has the label {label}"])]
    given = {"label": folders[key] if key else label, "columns": columns, "remarks": remarks}
    return layout.model_copy(update=given)


def _describe(request: ReadRequest) -> FileLayout:
    start = FileStart(request.path, request.settings)
    layout = next(each for each in FORMATS.values() if each.matches(start)).describe(request)
    columns = layout.columns
    if columns.constants and (varied := _first_to_vary(layout, columns.constants)) is not None:
        names = columns.names or [""] * columns.width
        choices = listed([names[at] or str(at + 1) for at in (*columns.labels, varied)])
        cause = f"{request.path}: several columns could be the label."
        raise AmbiguousError(f"{cause} Pass --label one of: {choices}.", label=varied + 1)
    return layout


def _first_to_vary(layout: FileLayout, columns: list[int]) -> int | None:
    """Return the first of these columns found to hold more than one value, or None.

    In a file that is sorted by label, the label column also looks constant in the first rows.
    """
    values: dict[int, set[str]] = {at: {""} for at in columns}
    for number, cells in enumerate(read_cells(layout, columns, _SCANNED_CHARS)):
        for at, seen in values.items():
            seen.update(map(label_key, cells.columns[at].unique().to_pylist()))
            if len(seen) > 2 or number == _MAX_SCANNED_BATCHES:  # stop scanning and ask
                return at
    return None
