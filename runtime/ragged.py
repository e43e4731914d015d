"""Rows of unequal length, held as two flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Array as Array
from gramshard.runtime.jit import Ints, Longs, OutInts, compiled

_PADDED_TOKENS = 4_096  # the most that a model which pads is given in one call


def offsets_of(lengths: Array) -> Array:
    """Return where each row starts, followed by where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_starts(keys: Array) -> Array:
    """Return the position at which each run of equal keys starts."""
    return np.flatnonzero(np.concatenate([[len(keys) > 0], keys[1:] != keys[:-1]]))


def group_by_length(lengths: Array) -> list[Array]:
    """Split the rows into groups of similar length, to limit padding. There is at least one."""
    order, starts = np.argsort(-lengths, kind="stable"), [0]
    while starts[-1] < len(order):
        starts.append(starts[-1] + max(1, _PADDED_TOKENS // max(1, lengths[order[starts[-1]]])))
    return np.split(order, starts[1:-1])


class GrowingArray:
    """An array that can be appended to. Earlier results of `values` stay unchanged."""

    def __init__(self, dtype: type, first: Sequence[int] = ()) -> None:
        self._buffer: Array = np.array(first, dtype)
        self.values = self._buffer

    def extend(self, values: Array) -> None:
        size, needed = len(self.values), len(self.values) + len(values)
        if needed > len(self._buffer):
            self._buffer = np.empty(2 * needed, self._buffer.dtype)
            self._buffer[:size] = self.values
        self._buffer[size:needed] = values
        self.values = self._buffer[:needed]


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. The offsets start at 0."""

    values: Array
    offsets: Array

    @classmethod
    def from_arrow(cls, lists: pa.ListArray) -> Self:
        offsets = lists.offsets.to_numpy().astype(np.int64)
        return cls(lists.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])

    @classmethod
    def empty(cls, rows: int, dtype: type) -> Self:
        return cls(np.zeros(0, dtype), np.zeros(rows + 1, np.int64))

    def to_arrow(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(pa.array(self.offsets, pa.int32()), self.values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def value_rows(self) -> Array:
        """Return the row that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def with_values(self, values: Array) -> "Ragged":
        return Ragged(values, self.offsets)

    def keep_values(self, mask: Array) -> "Ragged":
        """Return the same rows with only the values where `mask` is true."""
        kept = np.flatnonzero(mask)
        return Ragged(self.values[kept], np.searchsorted(kept, self.offsets))

    def joined(self, other: "Ragged") -> "Ragged":
        """Return each row of ids followed by the same row of `other`, as int32."""
        offsets = self.offsets + other.offsets
        values = np.empty(offsets[-1], np.int32)
        _join(self.values, self.offsets, other.values, other.offsets, values)
        return Ragged(values, offsets)

    def truncate(self, longest: int, last_kept: int = 0) -> "Ragged":
        """Truncate rows to `longest` values, always keeping their final `last_kept` values."""
        lengths = np.repeat(self.lengths, self.lengths)
        places = np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)
        return self.keep_values((places < longest - last_kept) | (places >= lengths - last_kept))

    def slice(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: Array) -> "Ragged":
        taken = self.as_bytes.take(rows)
        _, offsets, data = taken.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(rows) + 1) // self.values.itemsize
        return Ragged(np.frombuffer(data, self.values.dtype, bounds[-1]), bounds)

    @cached_property
    def as_bytes(self) -> pa.LargeBinaryArray:
        """The rows as byte strings, which Arrow copies whole. It copies lists value by value."""
        byte_offsets = self.offsets * self.values.itemsize
        buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(self.values)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)


@compiled
def _join(first: Ints, first_rows: Longs, last: Ints, last_rows: Longs, values: OutInts) -> None:
    for row in range(len(first_rows) - 1):
        for at in range(np.uint64(first_rows[row]), np.uint64(first_rows[row + 1])):
            values[at + np.uint64(last_rows[row])] = first[at]
        for at in range(np.uint64(last_rows[row]), np.uint64(last_rows[row + 1])):
            values[at + np.uint64(first_rows[row + 1])] = last[at]
