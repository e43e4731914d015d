"""Read one row per line: fastText's `__label__x text`, a label and a text, or a text alone."""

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

_LABELS = {  # keyed by the separator that can end a label, in addition to whitespace
    "": re.compile(r"__label__(?<!\S__label__)\S*"),
    ",": re.compile(r"__label__(?<![^\s,]__label__)[^\s,]*,?"),
    ";": re.compile(r"__label__(?<![^\s;]__label__)[^\s;]*;?"),
}
_LONE_LABEL = re.compile(r'(?:^|\s)__label__[^\s,;"]+(?:\s|$)')
_SPACED_LABEL = re.compile(r"__label__[^\t]{1,60}(?=\t)")


def _is_fasttext(start: FileStart) -> bool:
    """Return whether the file is in fastText's format.

    A table may have `__label__` values too. It is recognized by its header or by what follows them.
    """
    lines = [line for line in start.text.split("\n") if line.strip()]
    labelled = [bool(_LONE_LABEL.search(line)) for line in lines]
    if start.settings.delimiter or not lines or _has_spaced_labels(lines):
        return False
    if 2 * sum(labelled) >= len(lines):
        return labelled[0] or suffix_of(start.path) not in (".csv", ".tsv") or _is_ragged(lines)
    return _is_ragged(lines)


def starts_with_labels(lines: list[str]) -> bool:
    """Return whether the lines' first words repeat enough to be labels, as in TREC's files."""
    return 4 * len({line.split()[0] for line in lines if line.strip()}) <= len(lines)


def sample_lines(request: ReadRequest) -> list[tuple[int, str]]:
    """Return the file's first non-blank lines, with their numbers."""
    lines = numbered_lines(request.path, request.settings.encoding)
    return take_sample((line for line in lines if line[1].strip()), lambda line: len(line[1]))


def _describe_fasttext(request: ReadRequest) -> FileLayout:
    lines = [line for _, line in sample_lines(request)]
    ends = Counter(end[1] for x in lines if (end := re.match(r"__label__[^\s,;]+([,;])", x)))
    separator = next((end for end, count in ends.items() if count >= 0.9 * len(lines)), "")
    return request.layout("fastText", text_and_label(request.labelled), delimiter=separator)


def split_once(line: str, label_is_last: bool) -> list[str]:
    """Split a line into two cells, at its first or its last whitespace."""
    cells = line.strip().rsplit(None, 1) if label_is_last else line.strip().split(None, 1)
    return [*cells, ""][:2]


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    lines = numbered_lines(layout.path, layout.encoding, layout.excerpt)
    lines = ((n, line) for n, line in lines if n > layout.header_record)
    if layout.format == "lines":  # a blank line is an empty text, so that predictions line up
        rows = (Row(n, [line], line) for n, line in lines)
    elif layout.format == "fastText":
        label = _LABELS[layout.delimiter]
        filled = ((n, line) for n, line in lines if line.strip())
        rows = (Row(n, [label.sub("", x), " ".join(label.findall(x))], x) for n, x in filled)
    else:
        is_last = layout.columns.text == [0]
        rows = (Row(n, split_once(line, is_last), line) for n, line in lines if line.strip())
    return batch_rows(rows, layout, wanted, batch_chars)


def _has_spaced_labels(lines: list[str]) -> bool:
    """Return whether the lines look like `__label__New York<TAB>text`, which is a table."""
    heads = [head[0] for line in lines if (head := _SPACED_LABEL.match(line))]
    is_spaced = any(re.search(r" (?!__label__)\S", head) for head in heads)
    return is_spaced and len(heads) >= 0.9 * len(lines) and 2 * len({*heads}) <= len(heads) + 2


def _is_ragged(lines: list[str]) -> bool:
    """Return whether the lines begin with labels and no separator splits them into equal rows."""
    labelled = [line.startswith("__label__") for line in lines]
    if not labelled[0] or 2 * sum(labelled) < len(lines):
        return False
    whole = lines[:-1] or lines  # the last line may be truncated
    for separator in ",;":
        rows = csv.reader((line.replace("\0", "") + "\n" for line in whole), delimiter=separator)
        if len(widths := {len(row) for row in rows}) == 1 and widths != {1}:
            return False
    return True


FASTTEXT = Format(
    "fastText", _is_fasttext, _describe_fasttext, read, ["encoding"], splits_by="lines"
)
