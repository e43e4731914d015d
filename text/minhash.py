"""MinHash with locality-sensitive hashing, to propose similar texts, and Jaccard to check them.

One permutation serves the whole signature: a shingle's hash picks a bin, and each bin keeps its
least hash. A band is a few bins, and two texts are candidates if they agree on a whole band.
"""

import math
from typing import Annotated

import numpy as np

from gramshard.runtime.jit import ArrayType, Longs, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged, run_starts
from gramshard.text.shingles import OutHashes, OutShortHashes

ShortHashes = Annotated[Array, ArrayType(np.uint32)]

BANDS = 12
_BAND_AGREEMENT = 0.32  # at the threshold, so that some band agrees for 99% of such pairs
_WIDEST_BAND = 8
_EMPTY, _BASE = 0xFFFFFFFF, 0x9E3779B97F4A7C15


def band_keys(shingles: Ragged, rows: Array, threshold: float) -> tuple[Array, Array]:
    """Return the hashes of these rows' bands, and the row that each belongs to."""
    width = math.log(_BAND_AGREEMENT) / math.log(min(threshold, 0.99))
    bins = np.empty(BANDS * min(max(int(width), 2), _WIDEST_BAND), np.uint32)
    keys, owners = np.empty(BANDS * len(rows), np.uint64), np.empty(BANDS * len(rows), np.int64)
    count = _hash_bands(shingles.values, shingles.offsets, rows, bins, keys, owners)
    return keys[:count], owners[:count]


def as_sets(shingles: Ragged) -> Ragged:
    """Return each row's distinct shingles, in ascending order."""
    packed = np.sort(shingles.value_rows() << 32 | shingles.values)
    packed = packed[run_starts(packed)]
    offsets = np.searchsorted(packed, np.arange(len(shingles) + 1) << 32)
    return Ragged(packed.astype(np.uint32), offsets)


def jaccard(first: Ragged, second: Ragged, rows: Array) -> Array:
    """Return the similarity of each set `first[i]` to `second[rows[i]]`. Two empty sets have 0."""
    shared = np.empty(len(rows), np.int64)
    _count_shared(first.values, first.offsets, second.values, second.offsets, rows, shared)
    return np.asarray(shared / np.maximum(first.lengths + second.lengths[rows] - shared, 1))


@compiled
def _hash_bands(
    shingles: ShortHashes,
    offsets: Longs,
    rows: Longs,
    bins: OutShortHashes,
    keys: OutHashes,
    owners: OutLongs,
) -> int:
    """Write the keys and return their number.

    A band with fewer than two filled bins gets no key, as one common phrase could match it.
    """
    count, width = 0, len(bins) // BANDS
    for row in rows:
        for at in range(len(bins)):
            bins[at] = _EMPTY
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            chosen = np.uint64(shingles[at]) * np.uint64(len(bins)) >> np.uint64(32)
            bins[chosen] = min(bins[chosen], shingles[at])
        for band in range(BANDS):
            key, filled = np.uint64(0), 0
            for at in range(np.uint64(band * width), np.uint64(band * width + width)):
                key = (key + np.uint64(bins[at])) * np.uint64(_BASE)
                filled += bins[at] != _EMPTY
            keys[count], owners[count] = key, row
            count += filled >= 2
    return count


@compiled
def _count_shared(
    first: ShortHashes,
    first_offsets: Longs,
    second: ShortHashes,
    second_offsets: Longs,
    rows: Longs,
    shared: OutLongs,
) -> None:
    for pair in range(len(rows)):
        left, right, count = first_offsets[pair], second_offsets[rows[pair]], 0
        while left < first_offsets[pair + 1] and right < second_offsets[rows[pair] + 1]:
            ours, theirs = first[left], second[right]
            count += ours == theirs
            left += ours <= theirs
            right += theirs <= ours
        shared[pair] = count
