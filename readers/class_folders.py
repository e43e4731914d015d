"""A folder with a subfolder for each class, and a file for each text."""

from collections.abc import Iterator
from pathlib import Path

from gramshard.readers.cells import Cells, Row, batch_rows
from gramshard.readers.columns import text_and_label
from gramshard.readers.inputs import is_clutter, split_named_by, visible_files
from gramshard.readers.layout import Layout, Request
from gramshard.readers.limits import MAX_ROW_CHARS
from gramshard.readers.streams import open_text
from gramshard.schemas.errors import GramshardError

_UNLABELLED = "unsup"  # the original IMDB keeps 50,000 reviews of no class beside its two


def describe(request: Request) -> Layout:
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
    others = sorted(p.name for p in root.iterdir() if p not in classes and not is_clutter(p))
    more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
    return Layout(
        path=root,
        format="class folders",
        columns=text_and_label(request.labelled),
        encoding=request.settings.encoding,
        remarks=[f"not read, as of no class: {', '.join(others[:5])}{more}"] if others else [],
    )


def read(layout: Layout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    return batch_rows(_rows(layout), layout, wanted, batch_chars)


def _class_folders(root: Path) -> list[Path]:
    folders = sorted(path for path in root.iterdir() if path.is_dir() and not is_clutter(path))
    return [folder for folder in folders if folder.name != _UNLABELLED]


def _rows(layout: Layout) -> Iterator[Row]:
    classes = _class_folders(layout.path)
    files = ((folder.name, path) for folder in classes for path in visible_files(folder))
    for record, (label, path) in enumerate(files, 1):
        with open_text(path, layout.encoding) as source:
            text = source.read(MAX_ROW_CHARS + 1)
        yield Row(record, [text, label], f"{path.relative_to(layout.path)}: {text}")
