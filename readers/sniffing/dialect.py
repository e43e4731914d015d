"""Detect which character separates a file's fields, from its first records."""

from typing import NamedTuple

from gramshard.readers.files.streams import open_text, suffix_of
from gramshard.readers.formats.csv_records import RecordSplitter
from gramshard.readers.layout import ReadRequest
from gramshard.readers.limits import MAX_COLUMNS
from gramshard.readers.sniffing.header import find_named_header
from gramshard.readers.sniffing.sample import Sample, columns_of, name_key, take_sample, usual_width
from gramshard.runtime.errors import AmbiguousError, EmptyFileError

_DELIMITERS = "\t,;|"
_BLOCK_CHARS = 2**19


class _Score(NamedTuple):
    """How well a delimiter fits a sample. Scores are compared field by field."""

    has_header: bool
    tenths_that_fit: int
    has_labels: bool


def choose_delimiter(request: ReadRequest) -> tuple[str, Sample] | None:
    """Return the delimiter and the sample that it gives.

    Return None if no delimiter splits the records, as in a file of unlabelled texts.
    """
    if given := request.settings.delimiter:
        return given, read_sample(request, given)
    samples = {delimiter: read_sample(request, delimiter) for delimiter in _DELIMITERS}
    scores = {x: score for x in _DELIMITERS if (score := _score(samples[x], x, request))}
    if not request.labelled and _is_one_named_column(samples[","], request):
        return None
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise AmbiguousError(
            f'{request.path} could be separated by "{best[0]}" or "{best[1]}". Pass --delimiter.',
            delimiter=best[0],
        )
    return (best[0], samples[best[0]]) if best else None


def read_sample(request: ReadRequest, delimiter: str) -> Sample:
    """Return the file's first non-blank records, split at this delimiter."""
    splitter = RecordSplitter(delimiter, request.settings.quote)
    with open_text(request.path, request.settings.encoding) as source:
        blocks = splitter.blocks(source, _BLOCK_CHARS, request.path)
        records = (cells for block in blocks for cells in splitter.cells(block))
        stripped = ([cell.strip() for cell in cells[: MAX_COLUMNS + 1]] for cells in records)
        filled = ((number, cells) for number, cells in enumerate(stripped, 1) if any(cells))
        sample = take_sample(filled, lambda record: sum(map(len, record[1])))
    if not sample:
        raise EmptyFileError(f"{request.path} is empty.")
    return sample


def _score(sample: Sample, delimiter: str, request: ReadRequest) -> _Score | None:
    records = [cells for _, cells in sample]
    header = find_named_header(records, request.expected_names)
    width = usual_width(records) if header is None else len(records[header])
    rows = records[header or 0 :]
    fit = sum(len(row) == width for row in rows) / len(rows)
    if width < 2 or (header is None and not _is_plausible(fit, delimiter, request)):
        return None
    has_labels = any(map(request.could_be_label, columns_of(rows, width)))
    # A word between commas in prose can pass for a header, but then other rows do not fit it.
    return _Score(header is not None and fit > 0.5, round(10 * fit), has_labels)


def _is_plausible(fit: float, delimiter: str, request: ReadRequest) -> bool:
    if request.labelled:
        return fit >= 0.6
    # Commas in lines of plain text do not make columns, however regular they happen to be.
    is_table = delimiter == "\t" or suffix_of(request.path) == ".csv" or bool(request.settings.text)
    return is_table and fit >= 0.9


def _is_one_named_column(sample: Sample, request: ReadRequest) -> bool:
    first = sample[0][1]
    return len(first) == 1 and name_key(first[0]) in {"text", *request.expected_names}
