"""Compiled loops over rows of ids, for the steps that run once for every token."""

import numpy as np

from gramshard.runtime.jit import Ints, Longs, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged

_COPIED = 4


def expand(lists: Ragged, rows: Ragged) -> Ragged:
    """Return `rows` with each value `i` replaced by all the values of `lists[i]`."""
    offsets = np.zeros(len(rows) + 1, np.int64)
    _measure(lists.offsets, rows.values, rows.offsets, offsets)
    values = np.empty(offsets[-1] + _COPIED, np.int32)
    _expand(lists.values, lists.offsets, rows.values, values)
    return Ragged(values[:-_COPIED], offsets)


def translate(rows: Ragged, ids: Array) -> Ragged:
    """Return `rows` with each value `i` replaced by `ids[i]`."""
    values = np.empty(len(rows.values), np.int32)
    _translate(rows.values, ids, values)
    return rows.with_values(values)


def drop_absent(rows: Ragged, shift: int) -> Ragged:
    """Return `rows` without their negative values, and with `shift` added to the rest."""
    values, offsets = np.empty(len(rows.values), np.int32), np.zeros(len(rows) + 1, np.int64)
    _keep_present(rows.values, rows.offsets, shift, values, offsets)
    return Ragged(values[: offsets[-1]], offsets)


@compiled
def _measure(list_offsets: Longs, numbers: Ints, rows: Longs, offsets: OutLongs) -> None:
    size = 0
    for row in range(len(rows) - 1):
        for number in numbers[rows[row] : rows[row + 1]]:
            size += list_offsets[np.uint32(number + 1)] - list_offsets[np.uint32(number)]
        offsets[row + 1] = size


@compiled
def _expand(listed: Ints, list_offsets: Longs, numbers: Ints, values: OutInts) -> None:
    """Copy short lists at a fixed length to save a branch. The next list overwrites the excess."""
    size = 0
    for number in numbers:
        start, stop = list_offsets[np.uint32(number)], list_offsets[np.uint32(number + 1)]
        if stop - start <= _COPIED and start + _COPIED <= len(listed):
            for at in range(_COPIED):
                values[np.uint64(size + at)] = listed[np.uint64(start + at)]
        else:
            for at in range(stop - start):
                values[np.uint64(size + at)] = listed[np.uint64(start + at)]
        size += stop - start


@compiled
def _translate(positions: Ints, ids: Ints, values: OutInts) -> None:
    for at in range(len(positions)):
        values[at] = ids[np.uint32(positions[at])]


@compiled
def _keep_present(ids: Ints, rows: Longs, shift: int, values: OutInts, offsets: OutLongs) -> None:
    size = np.uint64(0)
    for row in range(len(rows) - 1):
        for value in ids[rows[row] : rows[row + 1]]:
            values[size] = value + shift
            size += np.uint64(value >= 0)
        offsets[row + 1] = size
