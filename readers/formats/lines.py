"""One row a line: fastText's `__label__x text`, a label and then its text, or a text alone."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

from gramshard.readers.cells import Cells, Row, batch_rows
from gramshard.readers.files.streams import numbered_lines, suffix_of
from gramshard.readers.formats.base import FileStart, Format
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.sniffing.columns import text_and_label
from gramshard.readers.sniffing.sample import take_sample
from gramshard.schemas.manifest import Columns

_LABELS = {  # by the mark that ends a label, beside whitespace
    "": re.compile(r"__label__(?<!\S__label__)\S*"),
    ",": re.compile(r"__label__(?<![^\s,]__label__)[^\s,]*,?"),
    ";": re.compile(r"__label__(?<![^\s;]__label__)[^\s;]*;?"),
}
_LONE_LABEL = re.compile(r'(?:^|\s)__label__[^\s,;"]+(?:\s|$)')
_SPACED_LABEL = re.compile(r"__label__[^\t]{1,60}(?=\t)")


def _is_fasttext(start: FileStart) -> bool:
    """A table may have such labels too. It is told by its header, or by what follows a label."""
    lines = [line for line in start.text.split("\n") if line.strip()]
    labelled = [bool(_LONE_LABEL.search(line)) for line in lines]
    if start.settings.delimiter or not lines or _has_spaced_labels(lines):
        return False
    if 2 * sum(labelled) >= len(lines):
        return labelled[0] or suffix_of(start.path) not in (".csv", ".tsv") or _is_ragged(lines)
    return _is_ragged(lines)


def starts_with_labels(lines: list[str]) -> bool:
    """Whether so few words begin these lines that they may be labels, as in TREC's files."""
    return 4 * len({line.split()[0] for line in lines if line.strip()}) <= len(lines)


def _describe_fasttext(request: ReadRequest) -> FileLayout:
    filled = (x for _, x in numbered_lines(request.path, request.settings.encoding) if x.strip())
    lines = take_sample(filled, len)
    ends = Counter(end[1] for x in lines if (end := re.match(r"__label__[^\s,;]+([,;])", x)))
    mark = next((mark for mark, count in ends.items() if count >= 0.9 * len(lines)), "")
    return _layout(request, "fastText", text_and_label(request.labelled), delimiter=mark)


def describe_split_once(request: ReadRequest, columns: Columns, header_record: int) -> FileLayout:
    return _layout(request, "label and text", columns, header_record=header_record)


def describe_plain(request: ReadRequest, header_record: int = 0) -> FileLayout:
    columns = Columns(width=1, names=["text"], text=[0], label=None)
    return _layout(request, "lines", columns, header_record=header_record)


def split_once(line: str, label_is_last: bool) -> list[str]:
    cells = line.strip().rsplit(None, 1) if label_is_last else line.strip().split(None, 1)
    return [*cells, ""][:2]


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    lines = numbered_lines(layout.path, layout.encoding, layout.excerpt)
    lines = ((n, line) for n, line in lines if n > layout.header_record)
    if layout.format == "lines":  # a blank line is an empty text, so that answers line up
        rows = (Row(n, [line], line) for n, line in lines)
    elif layout.format == "fastText":
        label = _LABELS[layout.delimiter]
        rows = (
            Row(n, [label.sub("", x), " ".join(label.findall(x))], x) for n, x in lines if x.strip()
        )
    else:
        is_last = layout.columns.text == [0]
        rows = (Row(n, split_once(line, is_last), line) for n, line in lines if line.strip())
    return batch_rows(rows, layout, wanted, batch_chars)


def _layout(request: ReadRequest, name: str, columns: Columns, **more: object) -> FileLayout:
    fields = {"path": request.path, "format": name, "encoding": request.settings.encoding}
    return FileLayout.model_validate(fields | {"columns": columns} | more)


def _has_spaced_labels(lines: list[str]) -> bool:
    """As in `__label__New York<TAB>text`, which is a table."""
    heads = [head[0] for line in lines if (head := _SPACED_LABEL.match(line))]
    is_spaced = any(re.search(r" (?!__label__)\S", head) for head in heads)
    return is_spaced and len(heads) >= 0.9 * len(lines) and 2 * len({*heads}) <= len(heads) + 2


def _is_ragged(lines: list[str]) -> bool:
    """Whether they begin with labels, and no mark cuts them into an even table."""
    if not lines[0].startswith("__label__") or 2 * sum(
        x.startswith("__label__") for x in lines
    ) < len(lines):
        return False
    whole = lines[:-1] or lines  # the last may be cut short
    for mark in ",;":
        rows = csv.reader((line.replace("\0", "") + "\n" for line in whole), delimiter=mark)
        if len(widths := {len(row) for row in rows}) == 1 and widths != {1}:
            return False
    return True


FASTTEXT = Format(
    "fastText", _is_fasttext, _describe_fasttext, read, ["encoding"], splits_by="lines"
)
