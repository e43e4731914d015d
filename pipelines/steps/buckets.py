"""Length buckets. A batch takes its rows from one bucket, so that little of it is padding."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from gramshard.runtime.ragged import offsets_of
from gramshard.schemas.padding import padding_fraction
from gramshard.schemas.statistics import Lengths

# A bucket costs a shard, and a short batch in each epoch. So it must save this many padded tokens,
# and this share of the split's tokens. A tiny corpus then stays in one bucket, and is mixed freely.
_MIN_SAVING = 2_048
_MIN_SAVED_SHARE = 0.01
_BOUND_SPACING = 1.02  # the search tries bounds this far apart, so a few hundred at most
_BINS = 12
_PERCENTILES = (0, 25, 50, 75, 95, 99, 100)


def automatic_bounds(rows_by_length: Mapping[int, int]) -> list[int]:
    """Return the upper bounds that minimize padding plus a price for each bucket.

    The last bucket's bound is left out. Dynamic programming finds the best buckets for the rows up
    to each candidate bound in turn, with each row padded to its bucket's bound.
    """
    tokens = sum(length * rows for length, rows in rows_by_length.items())
    price = max(_MIN_SAVING, int(_MIN_SAVED_SHARE * tokens))
    candidates, rows = zip(*_merge_close_lengths(rows_by_length), strict=True)
    rows_before = offsets_of(np.array(rows))
    costs, starts = np.zeros((2, len(candidates) + 1), np.int64)
    for end, bound in enumerate(candidates, 1):
        by_start = costs[:end] + (rows_before[end] - rows_before[:end]) * bound + price
        costs[end], starts[end] = by_start.min(), by_start.argmin()
    bounds, end = [], len(candidates)
    while end := int(starts[end]):
        bounds.append(max(1, candidates[end - 1]))
    return sorted(set(bounds))


def _merge_close_lengths(rows_by_length: Mapping[int, int]) -> list[tuple[int, int]]:
    """Return ascending pairs of a length and a row count, which includes slightly shorter rows."""
    merged: Counter[int] = Counter()
    longest = max(rows_by_length)
    for length in sorted(rows_by_length, reverse=True):
        if length * _BOUND_SPACING < longest:
            longest = length
        merged[longest] += rows_by_length[length]
    return sorted(merged.items())


def describe_lengths(by_length: Mapping[int, int], buckets: list[Counter[int]]) -> Lengths:
    """Return the histogram and percentiles of the rows' lengths, and each bucket's padding."""
    lengths, rows = np.array(sorted(by_length.items())).T
    ranks = np.maximum(np.ceil(np.array(_PERCENTILES) * rows.sum() / 100), 1)
    at_percentile = lengths[np.searchsorted(np.cumsum(rows), ranks)].tolist()
    percentiles = dict(zip(_PERCENTILES, at_percentile, strict=True))
    # The bins have equal widths up to the 99th percentile, and one more holds the tail.
    width = max(1, -(-percentiles[99] // _BINS))
    longest = percentiles[100]
    bounds = [*range(width, min(percentiles[99] + width, longest), width), longest]
    counts = np.bincount(np.searchsorted(bounds, lengths), rows, len(bounds)).astype(int).tolist()
    return Lengths(
        histogram=list(zip(bounds, counts, strict=True)),
        percentiles=percentiles,
        bucket_padding=[padding_fraction([bucket]) for bucket in buckets],
    )
