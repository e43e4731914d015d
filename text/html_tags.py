"""HTML tag removal. The regex sees each distinct `<...>` once, and never the text between them."""

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, offsets_of
from gramshard.text.kernels.patterns import matching
from gramshard.text.kernels.spans import Spans
from gramshard.text.kernels.string_table import distinct_strings


def blank_tags(texts: pa.StringArray, pattern: str) -> pa.StringArray:
    """Replace each match with a space. A match must run from `<` to `>`, with neither inside."""
    rows = Spans.of(texts)
    data = rows.data[rows.starts[0] : rows.ends[-1]]
    row_offsets = np.append(rows.starts, rows.ends[-1]) - rows.starts[0]
    brackets = _bracketed(data, row_offsets)
    distinct, numbers = distinct_strings(brackets)
    is_tag = matching(distinct.to_arrow(), f"^(?:{pattern})$")
    tags = brackets.take(is_tag[numbers])
    if not len(tags.starts):
        return texts

    # Remove all of each tag but its last byte, which becomes the space.
    cuts = np.column_stack([tags.starts, tags.ends - 1]).ravel()
    bounds = np.concatenate([[0], cuts, [len(data)]], dtype=np.int32)
    pieces = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
    kept = np.frombuffer(pieces.take(np.arange(0, len(pieces), 2)).buffers()[2], np.uint8)
    removed = offsets_of(tags.ends - 1 - tags.starts)
    kept[tags.starts - removed[:-1]] = ord(" ")
    offsets = (row_offsets - removed[np.searchsorted(tags.starts, row_offsets)]).astype(np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(kept))


def _bracketed(data: Array, row_offsets: Array) -> Spans:
    """Return each `<...>` that lies within one row and has no angle bracket inside."""
    places = np.flatnonzero(data | 2 == ord(">"))  # `<` differs from it in that bit alone
    starts, ends = places[:-1], places[1:]
    rows = np.searchsorted(row_offsets, places, side="right")
    is_pair = (data[starts] < data[ends]) & (rows[:-1] == rows[1:])
    return Spans(data, starts[is_pair].astype(np.int32), ends[is_pair].astype(np.int32) + 1)
