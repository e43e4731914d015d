"""Strings as ranges of a UTF-8 buffer, which compiled loops can read without a copy."""

import re
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Bytes, Ints, OutBytes, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Array


def byte_set(pattern: str) -> Array:
    """Return a table of 256 entries, with 1 for each byte in this regex character class."""
    members = re.findall(pattern.encode(), bytes(range(256)))
    return np.bincount(list(b"".join(members)), minlength=256).astype(np.uint8)


class Spans(NamedTuple):
    """Strings that share one buffer. String `i` is `data[starts[i]:ends[i]]`."""

    data: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, strings: pa.StringArray) -> Self:
        if not len(strings):  # an empty array may have no buffers
            return cls(np.zeros(0, np.uint8), *np.zeros((2, 0), np.int32))
        strings = strings if strings.type == _STRING else strings.cast(_STRING)
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
        return cls(np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:])

    @property
    def bytes(self) -> int:
        return int((self.ends - self.starts).sum())

    def take(self, chosen: Array) -> "Spans":
        return Spans(self.data, self.starts[chosen], self.ends[chosen])

    def runs(self, members: Array) -> tuple["Spans", Array]:
        """Return the maximal runs of bytes in `members`, and each string's offset among them."""
        edges = np.empty(self.bytes + len(self.starts) + 1, np.int32)
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        _find_edges(*self, members, edges, offsets)
        found = edges[: 2 * offsets[-1]]
        return Spans(self.data, found[::2].copy(), found[1::2].copy()), offsets

    def bits(self, byte_bits: Array) -> Array:
        """Return, for each string, the bitwise OR of `byte_bits` over its bytes."""
        found = np.empty(len(self.starts), np.uint8)
        _gather_bits(*self, byte_bits, found)
        return found

    def lower(self) -> "Spans":
        """Lowercase the strings as `str.lower` does. Only non-ASCII ones go through Python."""
        lowered = self._replace(data=np.frombuffer(self.data.tobytes().lower(), np.uint8))
        if not len(others := np.flatnonzero(self.bits(NOT_ASCII))):
            return lowered
        strings = self.take(others).to_arrow().to_pylist()
        rest = Spans.of(pa.array([string.lower() for string in strings], pa.string()))
        starts, ends = self.starts.copy(), self.ends.copy()
        starts[others], ends[others] = rest.starts + len(self.data), rest.ends + len(self.data)
        return Spans(np.concatenate([lowered.data, rest.data]), starts, ends)

    def packed(self, members: Array | None = None) -> tuple[Array, Array]:
        """Return the strings' bytes, concatenated, and their offsets. `members` filters bytes."""
        data, offsets = np.empty(self.bytes, np.uint8), np.zeros(len(self.starts) + 1, np.int32)
        _pack(*self, _ALL if members is None else members, data, offsets)
        return data[: offsets[-1]], offsets

    def to_arrow(self) -> pa.StringArray:
        data, offsets = map(pa.py_buffer, self.packed())
        return pa.StringArray.from_buffers(len(self.starts), offsets, data)


_STRING = pa.string()  # its offsets are 32 bits wide
_ALL, NOT_ASCII = np.ones(256, np.uint8), byte_set(r"[\x80-\xff]")


@compiled
def _find_edges(
    data: Bytes, starts: Ints, ends: Ints, members: Bytes, edges: OutInts, offsets: OutLongs
) -> None:
    """Record where runs start and end, without branches, which would mispredict at every word."""
    count = np.uint64(0)
    for string in range(len(starts)):
        was_inside = np.uint64(0)
        for at in range(np.uint64(starts[string]), np.uint64(ends[string])):
            is_inside = np.uint64(members[data[at]])
            edges[count] = at
            count += is_inside ^ was_inside
            was_inside = is_inside
        edges[count] = ends[string]
        count += was_inside
        offsets[string + 1] = count >> np.uint64(1)


@compiled
def _gather_bits(data: Bytes, starts: Ints, ends: Ints, byte_bits: Bytes, found: OutBytes) -> None:
    for string in range(len(starts)):
        bits = 0
        for at in range(np.uint64(starts[string]), np.uint64(ends[string])):
            bits |= byte_bits[data[at]]
        found[string] = bits


@compiled
def _pack(
    data: Bytes, starts: Ints, ends: Ints, members: Bytes, kept: OutBytes, offsets: OutInts
) -> None:
    size = np.uint64(0)
    for string in range(len(starts)):
        for at in range(np.uint64(starts[string]), np.uint64(ends[string])):
            byte = data[at]
            kept[size] = byte
            size += members[byte]
        offsets[string + 1] = size
