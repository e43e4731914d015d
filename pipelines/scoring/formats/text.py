"""Delimited files and plain lines. Whatever their encoding, they are written as UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.writers.cells import spreadsheet_cell
from gramshard.pipelines.scoring.formats.base import Block, CorpusFile, OutputRows, ParsedBlock
from gramshard.readers.cells import Cells, string_array
from gramshard.readers.detection import read_cells
from gramshard.readers.files.streams import codec_of, open_bytes, open_text
from gramshard.readers.formats.columnar import as_cells
from gramshard.readers.formats.csv_records import RecordBlock
from gramshard.readers.formats.delimited import read_block, splitter_of
from gramshard.readers.layout import FileLayout
from gramshard.readers.limits import MAX_LINE_BYTES, row_too_long
from gramshard.readers.transform import column_names

BLOCK_BYTES = 4 * 2**20


class TextFile(CorpusFile):
    """A block holds whole lines, as UTF-8. A fragment is compressed where it is encoded."""

    def count_units(self) -> int:
        if self.compression or not self._is_utf8:
            return 0
        return -(-self.layout.path.stat().st_size // BLOCK_BYTES)

    def blocks(self, units: range | None) -> Iterator[Block]:
        """Block `n` holds the lines that start in the `n`th stretch of the decompressed file."""
        if not self._is_utf8:
            yield from self._transcoded_blocks()
            return
        with open_bytes(self.layout.path) as source:
            if at := units.start * BLOCK_BYTES if units else 0:
                at = source.seek(at - 1) + len(source.readline(MAX_LINE_BYTES))
            for number in count() if units is None else units:
                if (size := (number + 1) * BLOCK_BYTES - at) <= 0:
                    continue
                if not (data := source.read(size)):
                    return
                end = b"" if data.endswith(b"\n") else source.readline(MAX_LINE_BYTES)
                if len(end) == MAX_LINE_BYTES:
                    raise row_too_long(self.layout.path, end[:100].decode(errors="replace"))
                at += len(data) + len(end)
                yield text_block(number, data + end)

    def join(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        yield self.compress(self._header())
        yield from fragments

    def read_lines(self, block: Block) -> Cells:
        """Parse a block with the format's usual reader."""
        data = data_of(block).to_pybytes()
        layout = self._layout_of(block).model_copy(update={"excerpt": data})
        wanted = list(range(layout.columns.width))
        if found := list(read_cells(layout, wanted, 32 * len(data) + 1)):
            return found[0]
        return Cells(np.zeros(0, int), dict.fromkeys(wanted, string_array([])), [], str, [])

    def as_fragment(self, *pieces: pa.Array | str) -> bytes:
        """Join each row's pieces, and then the rows."""
        rows = pc.binary_join_element_wise(*pieces, "")
        if not len(rows):
            return b""
        offsets = np.frombuffer(rows.buffers()[1], np.int32)
        return self.compress(rows.buffers()[2][offsets[0] : offsets[len(rows)]].to_pybytes())

    def _header(self) -> bytes:
        return b""

    def _layout_of(self, block: Block) -> FileLayout:
        header = 0 if block.number else self.layout.header_record
        return self.layout.model_copy(update={"encoding": None, "header_record": header})

    def _transcoded_blocks(self) -> Iterator[Block]:
        with open_text(self.layout.path, self.layout.encoding) as source:
            pieces = iter(lambda: source.read(BLOCK_BYTES) + source.readline(MAX_LINE_BYTES), "")
            yield from (text_block(n, text.encode()) for n, text in enumerate(pieces))

    @cached_property
    def _start(self) -> bytes:
        with open_bytes(self.layout.path) as source:
            return source.read(2**16)

    @cached_property
    def _is_utf8(self) -> bool:
        """Whether its bytes can be used as they are, which also takes line feeds."""
        codec = codecs.lookup(codec_of(self._start, self.layout.encoding)).name
        return codec.startswith("utf-8") and not re.search(rb"\r[^\n]", self._start)


class LinesFile(TextFile):
    """Each line gains the new values, after tabs."""

    def parse(self, block: Block, whole_rows: bool) -> ParsedBlock:
        return ParsedBlock(self.read_lines(block), count_lines(block), None)

    def encode(self, parsed: ParsedBlock, output: OutputRows) -> bytes:
        cells, kept = output.cells, np.flatnonzero(output.kept)
        lines = string_array([cells.content(at) for at in kept.tolist()])
        if output.transformed and output.transformed.changed:
            # fastText's labels come before the text.
            columns = sorted(cells.columns, reverse=self.layout.format == "fastText")
            joined = pc.binary_join_element_wise(*(cells.columns[at] for at in columns), " ")
            lines = pc.replace_substring_regex(joined.take(kept), r"[\r\n]", " ")
        added = (piece for column in output.added for piece in ("\t", as_text(column)))
        return self.as_fragment(lines, *added, "\n")


class CsvFile(TextFile):
    """A field may span lines, so the records' bounds can be found only by reading in order."""

    def count_units(self) -> int:
        return 0

    def blocks(self, units: range | None) -> Iterator[Block]:
        with open_text(self.layout.path, self.layout.encoding) as source:
            found = splitter_of(self.layout).blocks(source, BLOCK_BYTES, self.layout.path)
            yield from (text_block(n, x.text.encode(), x.quoted) for n, x in enumerate(found))

    def parse(self, block: Block, whole_rows: bool) -> ParsedBlock:
        layout, quoted = self._layout_of(block), block.data["quoted"][0].as_py()
        records = RecordBlock(data_of(block).to_pybytes().decode(), quoted)
        wanted = list(range(layout.columns.width))
        return ParsedBlock(*read_block(records, layout, wanted, splitter_of(layout), 0), quoted)

    def encode(self, parsed: ParsedBlock, output: OutputRows) -> bytes:
        changed = output.transformed.changed if output.transformed else {}
        columns = [
            (as_cells(changed[name], False) if name in changed else column).filter(output.kept)
            for name, column in zip(
                column_names(self.layout.columns), output.cells.columns.values(), strict=True
            )
        ]
        columns += (as_text(column, spreadsheet_cell) for column in output.added)
        return self.as_fragment(self._joined(columns, parsed.rows), "\n")

    def _header(self) -> bytes:
        """Excel takes a file for UTF-8 only if it has a byte-order mark."""
        mark = codecs.BOM_UTF8 if codec_of(self._start, None) != "UTF-8" else b""
        if not (names := self.layout.columns.names):
            return mark
        cells = [string_array([name]) for name in (*names, *self.added)]
        return mark + f"{self._joined(cells, True)[0]}\n".encode()

    def _joined(self, columns: list[pa.StringArray], is_quoted: bool) -> pa.StringArray:
        """Join each row's cells. Without quoting, a separator that a transform added is lost."""
        delimiter, quote = self.layout.delimiter, splitter_of(self.layout).quote
        breaks = rf"[\x{ord(delimiter):02x}\r\n]"
        # Most readers of TSV files take a quote for text unless it opens a field.
        quotes = ("^" if delimiter == "\t" else "") + re.escape(quote)
        cells = []
        for column in columns:
            if not is_quoted:
                column = pc.replace_substring_regex(column, breaks, " ")
            elif pc.any(needs := pc.match_substring_regex(column, f"{breaks}|{quotes}")).as_py():
                doubled = pc.replace_substring(column, quote, 2 * quote)
                quoted = pc.binary_join_element_wise(quote, doubled, quote, "")
                column = pc.if_else(needs, quoted, column)
            cells.append(column)
        return pc.binary_join_element_wise(*cells, delimiter)


def text_block(number: int, data: bytes, quoted: bool = False) -> Block:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    array = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return Block(number, pa.record_batch({"data": array, "quoted": [quoted]}))


def data_of(block: Block) -> pa.Buffer:
    return block.data["data"][0].as_buffer()


def count_lines(block: Block) -> int:
    return int(np.count_nonzero(np.frombuffer(data_of(block), np.uint8) == ord("\n")))


def as_text(column: pa.Array, escape: Callable[[str], str] = str) -> pa.StringArray:
    """Return escaped labels, or numbers in their shortest form that still reads as a float."""
    if pa.types.is_string(column.type):
        labels = column.dictionary_encode()
        return string_array(list(map(escape, labels.dictionary.to_pylist()))).take(labels.indices)
    return pc.replace_substring_regex(column.cast(pa.string()), r"^-?\d+$", r"\0.0")
