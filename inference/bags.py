"""Rows as bags of weighted ids, with compiled loops to build them and sum their embeddings."""

import math
from typing import NamedTuple

import numpy as np

from gramshard.runtime.jit import (
    Floats,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    compiled,
    prefetch,
)
from gramshard.runtime.ragged import Array, Ragged, offsets_of

_AHEAD = 48  # how many embeddings ahead to prefetch
_LINE = 16  # floats in a cache line
_NARROW = 3  # up to this width, one pass per dimension is faster than SIMD
_SMALL_BATCH_IDS = 4_095


class Bags(NamedTuple):
    """The weighted ids of a batch of rows, in the layout of `torch.nn.EmbeddingBag`."""

    ids: Array  # [features]
    weights: Array  # [features]
    offsets: Array  # [rows + 1]

    def sums(self, table: Array) -> Array:
        """Return each row's weighted sum of embeddings, with shape [rows, dim]."""
        sums = np.empty((len(self.offsets) - 1, table.shape[1]), np.float32)
        sum_bags(table, *self, sums)
        return sums

    def take(self, rows: Array) -> "Bags":
        """Return the bags at these positions."""
        offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows]).astype(np.int32)
        taken = Bags(np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32), offsets)
        _take_bags(*self, rows, taken.ids, taken.weights)
        return taken

    def extended(self, dense: Array, first_id: int) -> "Bags":
        """Return the bags with the ids from `first_id` on added, with `dense` as their weights."""
        rows, width = dense.shape
        ends, own = np.repeat(self.offsets[1:], width), np.tile(np.arange(width) + first_id, rows)
        offsets = self.offsets + np.arange(rows + 1, dtype=np.int32) * width
        return Bags(
            np.insert(self.ids, ends, own), np.insert(self.weights, ends, dense.ravel()), offsets
        )


def mean_bags(ids: Ragged) -> Bags:
    """Return bags that average each row's embeddings."""
    weights = np.repeat(1 / np.maximum(ids.lengths, 1), ids.lengths).astype(np.float32)
    return Bags(ids.values.astype(np.int32), weights, ids.offsets.astype(np.int32))


def weighted_bags(tokens: Ragged, extras: Ragged, weight_of: Array) -> Bags:
    """Return bags in which an id that occurs `n` times has weight `(1 + log n) * weight_of[id]`.

    Each row's weights are then scaled to unit length.
    """
    capacity = len(tokens.values) + len(extras.values)
    ids, weights = np.empty(capacity + 1, np.int32), np.zeros(capacity + 1, np.float32)
    offsets = np.zeros(len(tokens) + 1, np.int32)
    room = capacity  # a few rows are not worth measuring
    if capacity > _SMALL_BATCH_IDS:
        room = max(_SMALL_BATCH_IDS, int((tokens.lengths + extras.lengths).max()))
    slots = np.empty(2 << room.bit_length(), np.int32)
    rows = tokens.values, tokens.offsets, extras.values, extras.offsets
    _make_bags(*rows, weight_of, slots, ids, weights, offsets)
    return Bags(ids[: offsets[-1]], weights[: offsets[-1]], offsets)


@compiled
def add_scaled(target: OutFloats, source: Floats, scale: np.float32) -> None:
    for at in range(len(target)):
        target[at] += scale * source[at]


@compiled
def _take_bags(
    ids: Ints, weights: Floats, offsets: Ints, rows: Longs, new_ids: OutInts, new_weights: OutFloats
) -> None:
    size = np.uint64(0)
    for row in rows:
        start, length = np.uint64(offsets[row]), np.uint64(offsets[row + 1] - offsets[row])
        for at in range(length):
            new_ids[size + at], new_weights[size + at] = ids[start + at], weights[start + at]
        size += length


@compiled
def _count(
    found: Ints,
    weight_of: Floats,
    slots: OutInts,
    ids: OutInts,
    counts: OutFloats,
    start: int,
    size: int,
) -> int:
    """Add ids to the bag that spans `start` to `size`, and return its new end.

    `slots` is a hash table of positions in `ids`. A position before `start` belongs to an earlier
    row, so its slot counts as free.
    """
    mask = np.uint64(len(slots) - 1)
    for new in found:
        prefetch(weight_of, new)
        slot = np.uint64(new) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
        ids[np.uint64(size)] = new
        place = slots[slot] if slots[slot] >= start else size
        while ids[np.uint64(place)] != new:
            slot = slot + np.uint64(1) & mask
            place = slots[slot] if slots[slot] >= start else size
        slots[slot] = place
        counts[np.uint64(place)] += 1
        size += place == size
    return size


@compiled
def _make_bags(
    tokens: Ints,
    token_offsets: Longs,
    extras: Ints,
    extra_offsets: Longs,
    weight_of: Floats,
    slots: OutInts,
    ids: OutInts,
    weights: OutFloats,
    offsets: OutInts,
) -> None:
    for slot in range(len(slots)):
        slots[slot] = -1
    for row in range(len(offsets) - 1):
        start = int(offsets[row])
        own = tokens[token_offsets[row] : token_offsets[row + 1]]
        size = _count(own, weight_of, slots, ids, weights, start, start)
        own = extras[extra_offsets[row] : extra_offsets[row + 1]]
        offsets[row + 1] = size = _count(own, weight_of, slots, ids, weights, start, size)
        squares = np.float32(0)
        for at in range(np.uint64(start), np.uint64(size)):
            count = weights[at]
            repeats = _LOG_PLUS_ONE[np.uint8(count)] if count < 256 else 1 + math.log(count)
            weights[at] = np.float32(repeats) * weight_of[np.uint32(ids[at])]
            squares += weights[at] * weights[at]
        scale = np.float32(1 / math.sqrt(squares) if squares else 1)
        for at in range(np.uint64(start), np.uint64(size)):
            weights[at] *= scale


_LOG_PLUS_ONE = 1 + np.log(np.maximum(np.arange(256), 1))


@compiled
def _fetch(table: Matrix, embedding: int) -> None:
    """Prefetch an embedding's first two cache lines. The CPU prefetches the rest by itself."""
    prefetch(table, embedding * table.shape[1])
    prefetch(table, embedding * table.shape[1] + min(table.shape[1] - 1, _LINE))


@compiled
def _sum_narrow(
    table: Matrix, ids: Ints, weights: Floats, start: int, stop: int, total: OutFloats
) -> None:
    for unit in range(np.uint64(len(total))):
        own = np.float32(0)
        for at in range(np.uint64(start), np.uint64(stop)):
            own += weights[at] * table[np.uint32(ids[at]), unit]
        total[unit] = own


@compiled
def _add_four(total: OutFloats, table: Matrix, ids: Ints, weights: Floats) -> None:
    """Add four embeddings in one pass, so that their reads from memory overlap."""
    a, b = table[np.uint32(ids[0])], table[np.uint32(ids[1])]
    c, d = table[np.uint32(ids[2])], table[np.uint32(ids[3])]
    p, q, r, s = weights[0], weights[1], weights[2], weights[3]
    for at in range(len(total)):
        total[at] += p * a[at] + q * b[at] + r * c[at] + s * d[at]


@compiled
def sum_bags(table: Matrix, ids: Ints, weights: Floats, offsets: Ints, sums: OutMatrix) -> None:
    """Write each bag's weighted sum of embeddings to `sums`."""
    last = offsets[-1] - 1
    for row in range(len(sums)):
        total = sums[row]
        if len(total) <= _NARROW:
            _sum_narrow(table, ids, weights, offsets[row], offsets[row + 1], total)
            continue
        for unit in range(len(total)):
            total[unit] = 0
        start, stop = int(offsets[row]), int(offsets[row + 1])
        rest = stop - (stop - start) % 4
        for first in range(start, rest, 4):
            for at in range(first, first + 4):
                _fetch(table, ids[np.uint32(min(at + _AHEAD, last))])
            _add_four(total, table, ids[first:], weights[first:])
        for at in range(rest, stop):
            _fetch(table, ids[np.uint32(min(at + _AHEAD, last))])
            add_scaled(total, table[np.uint32(ids[np.uint32(at)])], weights[np.uint32(at)])


@compiled
def add_to_bags(
    table: OutMatrix,
    ids: Ints,
    weights: Floats,
    offsets: Ints,
    changes: Matrix,
    share: int,
    shares: int,
    own: OutInts,
) -> None:
    """Add each row's change to those embeddings of its bag that belong to this thread's share.

    Each embedding belongs to one share, and is updated in row order. Threads therefore need no
    lock, and the result does not depend on their number. `own` is a buffer for one bag's positions.
    """
    last = offsets[-1] - 1
    for row in range(len(changes)):
        if shares == 1 and table.shape[1] <= _NARROW:
            for unit in range(np.uint64(table.shape[1])):
                change = changes[row, unit]
                for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    table[np.uint32(ids[at]), unit] += change * weights[at]
            continue
        if shares == 1:
            for at in range(offsets[row], offsets[row + 1]):
                _fetch(table, ids[np.uint32(min(at + _AHEAD, last))])
                add_scaled(
                    table[np.uint32(ids[np.uint32(at)])], changes[row], weights[np.uint32(at)]
                )
            continue
        count = 0
        for at in range(offsets[row], offsets[row + 1]):
            own[np.uint32(count)] = at
            count += (ids[np.uint32(at)] & 255) * shares >> 8 == share
        for place in range(count):
            _fetch(table, ids[np.uint32(own[np.uint32(min(place + _AHEAD, count - 1))])])
            at = own[np.uint32(place)]
            add_scaled(table[np.uint32(ids[np.uint32(at)])], changes[row], weights[np.uint32(at)])
