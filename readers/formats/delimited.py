"""Read CSV, TSV and similar files. Arrow parses them one block of whole records at a time."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramshard.readers.cells import Cells
from gramshard.readers.files.streams import open_text, suffix_of
from gramshard.readers.formats import lines
from gramshard.readers.formats.base import Format
from gramshard.readers.formats.csv_records import RecordBlock, RecordSplitter, row_pattern
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.rejects import Reject
from gramshard.readers.sniffing.columns import choose_columns
from gramshard.readers.sniffing.dialect import choose_delimiter, read_sample
from gramshard.readers.sniffing.header import find_named_header, split_header
from gramshard.readers.sniffing.sample import KNOWN_TEXT_NAMES, Sample, name_key, usual_width
from gramshard.readers.sniffing.table import SampleTable
from gramshard.readers.values.kept import kept_from_text
from gramshard.runtime.errors import NoLabelError
from gramshard.runtime.messages import listed
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import ReadSettings

_MAX_SAMPLE_LABELS = 100


def describe(request: ReadRequest) -> FileLayout:
    chosen = choose_delimiter(request)
    if chosen is None:
        return _describe_one_column(request)
    delimiter, sample = chosen
    if delimiter == " " and _is_split_once(sample, request):
        return _describe_split_once(request)
    header, table = split_header([cells for _, cells in sample], request)
    settings = request.settings
    is_guessed = request.labelled and header is None and not (settings.delimiter or settings.label)
    if is_guessed and not any(map(request.could_be_label, table.columns)):
        _refuse_leading_labels(request, sample)  # the delimiter may only be punctuation
    columns = choose_columns(table, request)
    labels = Counter(() if columns.label is None else table.columns[columns.label].cells)
    common_labels = [label for label, _ in labels.most_common(_MAX_SAMPLE_LABELS)]
    header_record = 0 if header is None else sample[header][0]
    dialect = {"delimiter": delimiter, "quote": settings.quote}
    return request.layout("CSV", columns, header_record, sample_labels=common_labels, **dialect)


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    splitter, done = splitter_of(layout), 0
    with open_text(layout.path, layout.encoding, layout.excerpt) as source:
        for block in splitter.blocks(source, batch_chars, layout.path):
            cells, records = read_block(block, layout, wanted, splitter, done)
            done += records
            yield cells


def read_block(
    block: RecordBlock, layout: FileLayout, wanted: list[int], splitter: RecordSplitter, done: int
) -> tuple[Cells, int]:
    """Parse the block that follows `done` records. Also return its own number of records."""
    table, irregular = _parse(block, layout, done)
    records = len(table) + len(irregular)
    repaired, malformed = _repair(irregular, block.quoted, layout, splitter)
    if repaired:
        table = pa.concat_tables([table, pa.Table.from_pylist(repaired, table.schema)])
        table = table.sort_by("record")
    if not (is_row := _is_row(table, layout)).all():
        table = table.filter(is_row)
    return _to_cells(table, malformed, layout, wanted), records


def splitter_of(layout: FileLayout) -> RecordSplitter:
    """Return a record splitter for the file, or for the piece of it that the layout selects."""
    pattern = row_pattern(layout.delimiter, layout.columns, layout.sample_labels)
    splitter = RecordSplitter(layout.delimiter, layout.quote, pattern)
    if layout.piece.total > 1:
        splitter.expect_lines(layout.quoted)
    return splitter


def _is_split_once(sample: Sample, request: ReadRequest) -> bool:
    """Return whether each line is a label and a text, and not a space-separated table.

    Such a table has rows of even width, and has two columns, a header or quoted texts.
    """
    records = [cells for _, cells in sample]
    width = usual_width(records)
    if sum(len(cells) == width for cells in records) < 0.9 * len(records):
        return True
    is_quoted = any(" " in cell for cells in records for cell in cells)
    has_header = request.settings.header or find_named_header(records[:9], ()) == 0
    return width > 2 and not (is_quoted or has_header)


def _describe_split_once(request: ReadRequest) -> FileLayout:
    settings, sample = request.settings, lines.sample_lines(request)
    words = sample[0][1].split()
    is_last = settings.label == "2" or settings.text == ("1",)
    is_last |= name_key(words[0]) in KNOWN_TEXT_NAMES
    is_last &= settings.label != "1" and bool(settings.label or settings.text or len(words) == 2)
    header, table = split_header([lines.split_once(x, is_last) for _, x in sample], request)
    columns = ReadSettings(text=1 if is_last else 2, label=2 if is_last else 1)  # type: ignore[arg-type]
    chosen = choose_columns(table, replace(request, settings=columns))
    return request.layout("label and text", chosen, 0 if header is None else sample[header][0])


def _refuse_leading_labels(request: ReadRequest, sample: Sample) -> None:
    """Raise an error that suggests a space as the delimiter if lines seem to start with labels."""
    starts = [cells[0] for _, cells in sample]
    if lines.starts_with_labels(starts) and 2 * sum(" " in x for x in starts) > len(starts):
        examples = listed(list(dict.fromkeys(x.split()[0][:30] for x in starts if x)), 3)
        raise NoLabelError(
            f"{request.path} has no column of labels. If each line's first word is its label "
            f"({examples}), pass --delimiter ' '. If all its rows have one label, write "
            f"LABEL={request.path}."
        )


def _describe_one_column(request: ReadRequest) -> FileLayout:
    path, settings = request.path, request.settings
    if request.labelled:
        _refuse_leading_labels(request, read_sample(request, "\t"))
        raise NoLabelError(
            f"{path} has one column, or rows of uneven width. Each needs a text and a label. "
            "Quote the texts that hold the separator, or name it with --delimiter, and any other "
            f"quote mark with --quote. If all its rows have one label, write LABEL={path}."
        )
    delimiter = {".csv": ",", ".tsv": "\t"}.get(suffix_of(path))
    sample = read_sample(request, delimiter or "\t")
    records = [cells[:1] for _, cells in sample]
    header = 0 if settings.header else None
    if settings.header is None and (delimiter or settings.text):
        header = find_named_header(records[:1], request.expected_names)
    table = SampleTable(str(path), None if header is None else records[0], records, 1)
    for choice in settings.text:
        table.positions_of(choice, "--text")
    header_record = 0 if header is None else sample[0][0]
    if delimiter is None:
        columns = Columns(width=1, names=["text"], text=[0], label=None)
        return request.layout("lines", columns, header_record)
    columns = Columns(width=1, names=table.names, text=[0], label=None)
    return request.layout("CSV", columns, header_record, delimiter=delimiter, quote=settings.quote)


def _parse(block: RecordBlock, layout: FileLayout, done: int) -> tuple[pa.Table, dict[int, str]]:
    """Return a table of the records with the expected width, and the others' text by number."""
    irregular: dict[int, str] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        irregular[done + row.number] = row.text
        return "skip"

    data = block.text.encode()
    names = [str(at) for at in range(layout.columns.width)]
    table = None if block.quoted else _cut_even_lines(data, layout.delimiter, names)
    table = table or csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char=(layout.quote or '"') if block.quoted else False,
            newlines_in_values=block.quoted,
            ignore_empty_lines=False,  # blank lines are numbered too, as in a spreadsheet
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    records = np.arange(len(table) + len(irregular)) + done + 1
    regular = records[~np.isin(records, list(irregular))]
    return table.append_column("record", pa.array(regular)), irregular


def _cut_even_lines(data: bytes, delimiter: str, names: list[str]) -> pa.Table | None:
    """Split unquoted lines into a table, or return None unless all have the table's width.

    This is five times as fast as Arrow's parser.
    """
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero((codes == ord(delimiter)) | (codes == ord("\n")))
    line = (delimiter * (len(names) - 1) + "\n").encode()
    if codes[ends].tobytes() != line * (len(ends) // len(line)) or data.startswith(BOM_UTF8):
        return None
    bounds = np.zeros(2 * len(ends), np.int32)  # offsets of each cell and the separator after it
    bounds[1::2], bounds[2::2] = ends, ends[:-1] + 1
    pieces = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
    places = np.arange(0, len(bounds), 2).reshape(-1, len(names)).T
    return pa.table([pieces.take(column) for column in places], names)


def _repair(
    irregular: dict[int, str], quoted: bool, layout: FileLayout, splitter: RecordSplitter
) -> tuple[list[dict[str, object]], list[Reject]]:
    """Return the records of the wrong width that can be repaired, and rejects for the rest.

    A record can be repaired if its extra cells are blank, or if it is a title or a blank line.
    """
    columns = layout.columns
    repaired: list[dict[str, object]] = []
    malformed = []
    for record, source in irregular.items():
        cells = next(splitter.cells(RecordBlock(source + "\n", quoted)))
        filled = max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)
        if record <= layout.header_record or not filled or filled <= columns.width < len(cells):
            cells += [""] * columns.width
            repaired.append(
                {str(at): cells[at] for at in range(columns.width)} | {"record": record}
            )
        else:
            malformed.append(Reject(record, "wrong number of fields", source))
    return repaired, malformed


def _is_row(table: pa.Table, layout: FileLayout) -> Array:
    """Return a mask of the data rows.

    It excludes titles, the header, blank records, and the repeated headers of concatenated files.
    """
    is_row: Array = table["record"].to_numpy() > layout.header_record
    if layout.columns.width == 1:  # in a one-column file, a blank line is an empty text
        return is_row
    cells = [pc.utf8_trim_whitespace(column) for column in table.columns[:-1]]
    is_row &= np.asarray(reduce(pc.or_, (pc.not_equal(column, "") for column in cells)))
    if names := layout.columns.names:
        cells[0] = pc.utf8_ltrim(cells[0], "\ufeff")
        is_row &= np.asarray(reduce(pc.or_, map(pc.not_equal, cells, names)))
    return is_row


def _as_array(column: pa.ChunkedArray) -> pa.StringArray:
    """Return the column as one array. `combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _to_cells(
    table: pa.Table, malformed: list[Reject], layout: FileLayout, wanted: list[int]
) -> Cells:
    return Cells(
        records=table["record"].to_numpy(),
        columns={at: _as_array(table[at]) for at in wanted},
        malformed=malformed,
        content=lambda at: layout.delimiter.join(cell[at].as_py() for cell in table.columns[:-1]),
        kept={at: kept_from_text(_as_array(table[at])) for at in layout.columns.kept.values()},
    )


_SETTINGS = ["text", "header", "delimiter", "encoding"]
_SUFFIXES = [".csv", ".tsv", ".tab"]
_CSV_SETTINGS = [*_SETTINGS, "label", "quote"]
CSV = Format("CSV", lambda _: True, describe, read, _CSV_SETTINGS, _SUFFIXES, "lines")
# `describe` chooses one of these two formats when the file is not a table.
LINES = CSV._replace(name="lines", read=lines.read, settings=_SETTINGS)
LABEL_AND_TEXT = LINES._replace(name="label and text", settings=[*_SETTINGS, "label"])
