"""Estimate how much text a file holds from its first rows."""

from contextlib import suppress

from gramshard.readers.files.streams import compression_of, open_bytes, open_raw
from gramshard.readers.formats import FORMATS, columnar
from gramshard.readers.layout import FileLayout
from gramshard.readers.rows import read_rows
from gramshard.runtime.errors import GramshardError

_SAMPLE_BYTES = 2**20


def text_per_byte(layout: FileLayout) -> float:
    """Return the estimated bytes of text for each byte of the file."""
    if FORMATS[layout.format].splits_by == "batches":
        return columnar.text_share(layout)
    if FORMATS[layout.format].splits_by is None:
        return 1.0
    with open_bytes(layout.path) as source:
        start = source.read(_SAMPLE_BYTES)
    lines = start[: start.rfind(b"\n") + 1] or start
    share = 0.5
    with suppress(GramshardError):  # in UTF-16, the excerpt ends in the middle of a character
        batches = read_rows(layout.model_copy(update={"excerpt": lines}))
        share = sum(text.nbytes for rows in batches for text in rows.texts) / len(lines)
    return share * _expansion(layout)


def _expansion(layout: FileLayout) -> float:
    """Return the compression ratio of the file's start, or 1 if it is not compressed."""
    with open_raw(layout.path) as raw:
        compression = compression_of(raw)
        if compression is None:
            return 1.0
        unpacked = compression.open(raw)
        return len(unpacked.read(_SAMPLE_BYTES)) / raw.tell()
