"""Read a folder that has a subfolder for each class and a file for each text."""

from collections.abc import Iterator
from itertools import islice

from gramshard.readers.cells import Cells, Row, batch_rows
from gramshard.readers.files.listing import is_clutter, split_named_by, visible_files
from gramshard.readers.files.streams import numbered_lines, open_text
from gramshard.readers.formats.base import Format
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.limits import MAX_ROW_CHARS
from gramshard.readers.sniffing.columns import text_and_label
from gramshard.runtime.errors import AmbiguousError, GramshardError, require_choice
from gramshard.runtime.messages import listed
from gramshard.storage.paths import AnyPath, as_path, fetch_each

_UNLABELLED = "unsup"  # the original IMDB keeps 50,000 unlabelled reviews in this folder
_FEW_FILES, _SOME_LINES, _MANY_LINES = 10, 20, 1_000


def describe(request: ReadRequest) -> FileLayout:
    root = request.path
    classes = _class_folders(root)
    for train in (folder for folder in classes if split_named_by(folder.name) == "train"):
        if any(path.is_dir() for path in train.iterdir()):
            raise GramshardError(
                f"{root} holds splits, not classes. Name {train}, and the others with --test "
                "or --valid."
            )
    if not any(next(visible_files(folder), None) for folder in classes):
        raise GramshardError(f"{root} holds no data file, and no subfolder of texts.")
    rows = request.settings.rows or _detect_row_unit(request, classes)
    require_choice("--rows", rows, ("files", "lines"))
    others = sorted(p.name for p in root.iterdir() if p not in classes and not is_clutter(p))
    remarks = [f"not read, as of no class: {listed(others, 5)}"] if others else []
    columns = text_and_label(request.labelled)
    return request.layout("class folders", columns, has_line_rows=rows == "lines", remarks=remarks)


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    classes = _class_folders(layout.path)
    files = ((folder.name, path) for folder in classes for path in visible_files(folder))
    rows = _line_rows(files, layout.encoding) if layout.has_line_rows else _file_rows(files, layout)
    return batch_rows(rows, layout, wanted, batch_chars)


def _detect_row_unit(request: ReadRequest, classes: list[AnyPath]) -> str:
    """Return "files" if each file is clearly one text, and otherwise raise `AmbiguousError`.

    Each line may be a text if the classes have a few long files, or files of very many lines.
    """
    firsts = [list(islice(visible_files(folder), _FEW_FILES)) for folder in classes[:_FEW_FILES]]
    for files in filter(None, firsts):
        lines = islice(numbered_lines(files[0], request.settings.encoding), _MANY_LINES)
        filled = sum(bool(line.strip()) for _, line in lines)
        if filled < (_SOME_LINES if len(files) < _FEW_FILES else 0.99 * _MANY_LINES):
            return "files"
    raise AmbiguousError(
        f"{request.path} has files of many lines in its class folders. Pass --rows lines if each "
        "line is a text, or --rows files if each file is one.",
        rows="lines",
    )


def _line_rows(files: Iterator[tuple[str, AnyPath]], encoding: str | None) -> Iterator[Row]:
    lines = ((label, line) for label, path in files for _, line in numbered_lines(path, encoding))
    return (Row(n, [line, label], line) for n, (label, line) in enumerate(lines, 1) if line.strip())


def _class_folders(root: AnyPath) -> list[AnyPath]:
    folders = sorted((p for p in root.iterdir() if p.is_dir() and not is_clutter(p)), key=str)
    return [folder for folder in folders if folder.name != _UNLABELLED]


def _file_rows(files: Iterator[tuple[str, AnyPath]], layout: FileLayout) -> Iterator[Row]:
    def read_one(file: tuple[int, tuple[str, AnyPath]]) -> Row:
        record, (label, path) = file
        # Open a fresh path object, because a listed one would keep the file's bytes in memory.
        with open_text(as_path(str(path)), layout.encoding) as source:
            text = source.read(MAX_ROW_CHARS + 1)
        name = "/".join(path.parts[len(layout.path.parts) :])
        return Row(record, [text, label], f"{name}: {text}")

    return fetch_each(layout.path, read_one, enumerate(files, 1))


_SETTINGS = ["encoding", "rows"]
CLASS_FOLDERS = Format("class folders", lambda x: x.path.is_dir(), describe, read, _SETTINGS)
