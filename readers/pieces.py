"""Read one piece of a large file, so that many workers can share the file.

Text is split at line ends, which is correct only if no record spans lines. Each piece checks that
for its own lines, and raises `ContextNeededError` if it cannot be certain.
"""

import codecs
import re
from typing import BinaryIO

from gramshard.readers.files.streams import codec_of, compression_of, open_raw, open_text
from gramshard.readers.formats import FORMATS
from gramshard.readers.formats.csv_records import ContextNeededError
from gramshard.readers.formats.delimited import splitter_of
from gramshard.readers.layout import FileLayout, Piece
from gramshard.readers.limits import MAX_LINE_BYTES
from gramshard.readers.rows import BATCH_CHARS

_SPLITTABLE_CODECS = re.compile(r"utf-8(-sig)?|ascii|cp125\d|iso8859-\d+")


def layout_of_piece(layout: FileLayout, piece: Piece) -> FileLayout | None:
    """Return the layout that reads only this piece of the file.

    If the file cannot be split, the first piece is the whole file and the others are None.
    """
    codec = None if piece.total == 1 else _plain_codec(layout)
    splits_by = FORMATS[layout.format].splits_by
    if codec and splits_by == "batches":
        return layout.model_copy(update={"piece": piece})
    if codec and splits_by == "lines" and _SPLITTABLE_CODECS.fullmatch(codec):
        return _with_excerpt(layout, piece, codec)
    return layout if piece.number == 0 else None


def record_numbers(layout: FileLayout, rows: int) -> range:
    """Return a piece's record numbers: one for each line of an excerpt, or else 1 to `rows`."""
    if (data := layout.excerpt) is None:
        return range(1, rows + 1)
    lines = data.count(b"\n")
    if b"\r" in data:
        lines += data.count(b"\r") - data.count(b"\r\n")
    return range(2 if layout.piece.number else 1, lines + 1)


def _plain_codec(layout: FileLayout) -> str | None:
    """Return the name of the file's codec, or None for a folder or a compressed file."""
    if layout.path.is_dir():
        return None
    with open_raw(layout.path) as raw:
        is_compressed = compression_of(raw) is not None
        return None if is_compressed else codecs.lookup(codec_of(raw.peek(4), layout.encoding)).name


def _with_excerpt(layout: FileLayout, piece: Piece, codec: str) -> FileLayout:
    quoted = _detect_quoting(layout) if layout.format == "CSV" else None
    with open_raw(layout.path) as raw:
        share = piece.of(raw.seek(0, 2))
        start, stop = _line_start(raw, share.start), _line_start(raw, share.stop)
        raw.seek(start)
        # A later piece begins with a blank line, so that its start is never read as a BOM.
        data = (b"\n" if piece.number else b"") + raw.read(stop - start)
    if piece.number == 0 and data.count(b"\n") < layout.header_record:
        raise ContextNeededError
    encoding = codec.removesuffix("-sig").upper()
    header_record = 0 if piece.number else layout.header_record
    excerpt = {"piece": piece, "excerpt": data, "quoted": quoted, "encoding": encoding}
    return layout.model_copy(update=excerpt | {"header_record": header_record})


def _line_start(raw: BinaryIO, offset: int) -> int:
    """Return the offset of the first line that starts at or after `offset`."""
    if offset == 0:
        return 0
    raw.seek(offset - 1)
    if len(raw.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:  # lines end in a carriage return alone
        raise ContextNeededError
    return raw.tell()


def _detect_quoting(layout: FileLayout) -> bool | None:
    splitter = splitter_of(layout)
    if splitter.quoted is None:
        with open_text(layout.path, layout.encoding) as source:
            next(splitter.blocks(source, BATCH_CHARS, layout.path))
    return splitter.quoted
