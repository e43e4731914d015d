"""Copying scattered rows of ids, in compiled loops that prefetch them."""

import numpy as np

from gramshard.runtime.jit import Ints, Longs, OutInts, OutLongMatrix, compiled, prefetch
from gramshard.runtime.ragged import Array, Ragged, offsets_of

_ROWS_AHEAD, _IDS_PER_CACHE_LINE = 2, 16


def gather(ids: Ragged, rows: Array) -> Ragged:
    """Return these rows of int32 ids."""
    starts, lengths = _spans(ids, rows)
    offsets = offsets_of(lengths)
    values = np.empty(offsets[-1], np.int32)
    _copy_flat(ids.values, starts, lengths, offsets, values)
    return Ragged(values, offsets)


def gather_padded(ids: Ragged, rows: Array) -> tuple[Array, Array]:
    """Return these rows as a zero-padded int64 matrix of at least one column, and their lengths."""
    starts, lengths = _spans(ids, rows)
    matrix = np.empty((len(rows), lengths.max(initial=1)), np.int64)
    _copy_padded(ids.values, starts, lengths, matrix)
    return matrix, lengths


def _spans(ids: Ragged, rows: Array) -> tuple[Array, Array]:
    starts = ids.offsets[rows]
    return starts, ids.offsets[1:][rows] - starts


@compiled
def _prefetch_row(ids: Ints, starts: Longs, lengths: Longs, row: int) -> None:
    if row < len(starts):
        for at in range(starts[row], starts[row] + lengths[row], _IDS_PER_CACHE_LINE):
            prefetch(ids, at)


# Slices stay within their arrays whatever offsets a shard holds, and let the copies be vectorized.
@compiled
def _copy_flat(ids: Ints, starts: Longs, lengths: Longs, offsets: Longs, values: OutInts) -> None:
    for row in range(len(starts)):
        _prefetch_row(ids, starts, lengths, row + _ROWS_AHEAD)
        target = values[offsets[row] : offsets[row + 1]]
        source = ids[starts[row] :][: len(target)]
        for at in range(len(source)):
            target[at] = source[at]


@compiled
def _copy_padded(ids: Ints, starts: Longs, lengths: Longs, matrix: OutLongMatrix) -> None:
    for row in range(len(starts)):
        _prefetch_row(ids, starts, lengths, row + _ROWS_AHEAD)
        target = matrix[row]
        source = ids[starts[row] :][: len(target[: lengths[row]])]
        for at in range(len(source)):
            target[at] = source[at]
        target[len(source) :] = 0
