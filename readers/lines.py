"""One row a line: fastText's `__label__x text`, or plain texts to be labelled."""

import re
from collections.abc import Iterator

from gramshard.readers.cells import Cells, Row, batch_rows
from gramshard.readers.columns import text_and_label
from gramshard.readers.layout import Layout, Request
from gramshard.readers.streams import numbered_lines
from gramshard.schemas.manifest import Columns

_LABEL = re.compile(r"__label__(?<!\S__label__)(\S*)")
_LONE_LABEL = re.compile(r'(?:^|\s)__label__[^\s,;"]+(?:\s|$)')


def looks_like_fasttext(start: str, suffix: str) -> bool:
    """A table may have such labels too. It is told by its header, or by what follows a label."""
    labelled = [bool(_LONE_LABEL.search(line)) for line in start.split("\n") if line.strip()]
    if not labelled or (suffix in (".csv", ".tsv") and not labelled[0]):
        return False
    return 2 * sum(labelled) >= len(labelled)


def describe_fasttext(request: Request) -> Layout:
    columns = text_and_label(request.labelled)
    return Layout(
        path=request.path, format="fastText", columns=columns, encoding=request.settings.encoding
    )


def describe_plain(request: Request, header_record: int = 0) -> Layout:
    return Layout(
        path=request.path,
        format="lines",
        columns=Columns(width=1, names=["text"], text=[0], label=None),
        encoding=request.settings.encoding,
        header_record=header_record,
    )


def read(layout: Layout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    lines = numbered_lines(layout.path, layout.encoding, layout.excerpt)
    if layout.format == "lines":  # a blank line is an empty text, so that answers line up
        rows = (Row(n, [line], line) for n, line in lines if n > layout.header_record)
    else:
        rows = (_fasttext_row(n, line) for n, line in lines if line.strip())
    return batch_rows(rows, layout, wanted, batch_chars)


def _fasttext_row(number: int, line: str) -> Row:
    labels = list(dict.fromkeys(_LABEL.findall(line)))
    return Row(number, [_LABEL.sub("", line), labels], line)
