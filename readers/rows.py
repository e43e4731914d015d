"""A file's rows, as Arrow batches. Each row is either in a batch or among its rejects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramshard.readers.layout import Layout
from gramshard.readers.records import Records, RecordSplitter
from gramshard.readers.rejects import Reject
from gramshard.readers.text_files import open_text
from gramshard.schemas.manifest import Columns

BATCH_CHARS = 4 * 2**20


@dataclass(frozen=True)
class Rows:
    """Columns: `record`, `label` if the file is read with labels, and one for each text field."""

    batch: pa.RecordBatch
    rejects: Sequence[Reject] = ()

    def __len__(self) -> int:
        return len(self.batch) + len(self.rejects)

    @property
    def texts(self) -> list[pa.StringArray]:
        return [self.batch[name] for name in self.batch.schema.names if name.startswith("text")]

    def first(self, count: int) -> "Rows":
        """The first `count` rows, kept or rejected."""
        if count >= len(self):
            return self
        kept = self.batch["record"].to_numpy()
        stop = sorted([*kept.tolist(), *(reject.record for reject in self.rejects)])[count]
        rejects = [reject for reject in self.rejects if reject.record < stop]
        return Rows(self.batch.filter(kept < stop), rejects)


def read_rows(
    layout: Layout, limit: int | None = None, batch_chars: int = BATCH_CHARS
) -> Iterator[Rows]:
    """Rows in file order. Read without labels, no row is rejected, so that each gets an answer."""
    read = _read_table if layout.delimiter else _read_lines
    for rows in read(layout, batch_chars):
        if limit is not None:
            rows = rows.first(limit)
            limit -= len(rows)
        if len(rows):
            yield rows
        if limit == 0:
            return


def _read_lines(layout: Layout, batch_chars: int) -> Iterator[Rows]:
    with open_text(layout.path, layout.encoding) as source:
        for _ in range(layout.header_record):
            source.readline()
        done = layout.header_record
        while lines := source.readlines(batch_chars):
            records = np.arange(len(lines)) + done + 1
            yield Rows(pa.record_batch({"record": records, "text0": lines}))
            done += len(lines)


def _read_table(layout: Layout, batch_chars: int) -> Iterator[Rows]:
    assert layout.delimiter
    splitter = RecordSplitter(layout.delimiter)
    done = 0
    with open_text(layout.path, layout.encoding) as source:
        for block in splitter.blocks(source, batch_chars, str(layout.path)):
            table, odd = _parse(block, layout, done)
            done += len(table) + len(odd)
            odd = {record: text for record, text in odd.items() if record > layout.header_record}
            mended, rejects = _mend(odd, block.quoted, layout, splitter)
            if mended:
                table = pa.concat_tables([table, pa.Table.from_pylist(mended, table.schema)])
                table = table.sort_by("record")
            yield _select(table, rejects, layout)


def _parse(block: Records, layout: Layout, done: int) -> tuple[pa.Table, dict[int, str]]:
    """The records that have the table's width, and the source of the others, by their number."""
    odd: dict[int, str] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        odd[done + row.number] = row.text
        return "skip"

    data = block.text.encode()
    names = [str(at) for at in range(layout.columns.width)]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if block.quoted else False,
            newlines_in_values=block.quoted,
            ignore_empty_lines=False,  # they have a number, as in a spreadsheet
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    records = np.arange(len(table) + len(odd)) + done + 1
    return table.append_column("record", pa.array(records[~np.isin(records, list(odd))])), odd


def _mend(
    odd: dict[int, str], quoted: bool, layout: Layout, splitter: RecordSplitter
) -> tuple[list[dict[str, object]], list[Reject]]:
    """Sort records of another width into rows that can be read after all, and rejects."""
    columns = layout.columns
    mended: list[dict[str, object]] = []
    rejects = []
    for record, source in odd.items():
        cells = next(splitter.cells(Records(source + "\n", quoted)))
        filled = max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)
        if filled and not filled <= columns.width <= len(cells):
            if columns.label is not None:
                rejects.append(Reject(record, "wrong number of fields", source))
                continue
            cells = [""] * columns.width
            cells[columns.text[0]] = source
        cells += [""] * columns.width
        mended.append({str(at): cells[at] for at in range(columns.width)} | {"record": record})
    return mended, rejects


def _select(table: pa.Table, rejects: list[Reject], layout: Layout) -> Rows:
    columns = layout.columns
    cells = [pc.utf8_trim_whitespace(table[at].combine_chunks()) for at in range(columns.width)]
    filled = np.array([pc.binary_length(column).to_numpy() > 0 for column in cells])
    records = table["record"].to_numpy()
    is_row = (records > layout.header_record) & ~_repeats_header(cells, columns)
    if columns.width > 1:  # in a lone column, a blank line is how an empty text is saved
        is_row &= filled.any(axis=0)
    chosen = {"record": records} | {f"text{n}": cells[at] for n, at in enumerate(columns.text)}
    if columns.label is not None:
        chosen["label"] = cells[columns.label]
        needs = {"no label": filled[columns.label], "no text": filled[columns.text].any(axis=0)}
        for reason, has_it in needs.items():
            for at in np.flatnonzero(is_row & ~has_it):
                content = str(layout.delimiter).join(column[at].as_py() for column in cells)
                rejects.append(Reject(int(records[at]), reason, content))
            is_row &= has_it
    return Rows(pa.record_batch(chosen).filter(is_row), sorted(rejects))


def _repeats_header(cells: list[pa.StringArray], columns: Columns) -> np.ndarray:
    """Files joined with `cat` keep their headers."""
    if columns.names is None or columns.width == 1:
        return np.zeros(len(cells[0]), bool)
    same = (
        pc.equal(pc.utf8_ltrim(column, "\ufeff"), name)
        for column, name in zip(cells, columns.names, strict=True)
    )
    return np.asarray(reduce(pc.and_, same))
