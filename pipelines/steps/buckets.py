"""Length buckets. A batch takes its rows from one bucket, so that little of it is padding."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gramshard.schemas.statistics import Lengths

_FIRST_BOUND = 8
_GROWTH = 1.25  # about 10% padding
_MIN_SHARE = 0.005
_MIN_ROWS = 256
_BINS = 12
_PERCENTILES = (0, 25, 50, 75, 95, 99, 100)


def automatic_bounds(rows_by_length: Mapping[int, int]) -> list[int]:
    """Return upper bounds that grow geometrically. A bucket with few rows joins the next."""
    total = sum(rows_by_length.values())
    min_rows = max(_MIN_ROWS, _MIN_SHARE * total)
    bounds = []
    bound, in_bucket, left = _FIRST_BOUND, 0, total
    for length, rows in sorted(rows_by_length.items()):
        if length > bound and min(in_bucket, left) >= min_rows:
            bounds.append(bound)
            in_bucket = 0
        while length > bound:
            bound = math.ceil(bound * _GROWTH)
        in_bucket += rows
        left -= rows
    return bounds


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


def padding_fraction(buckets: list[Counter[int]]) -> float:
    """Return the share that is padding when each row is padded to the longest in its bucket."""
    padded = sum(max(bucket, default=0) * bucket.total() for bucket in buckets)
    tokens = sum(length * rows for bucket in buckets for length, rows in bucket.items())
    return 1 - tokens / padded if padded else 0.0
