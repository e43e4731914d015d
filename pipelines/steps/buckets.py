"""Length buckets. Rows are batched within one, so that little of a batch is padding."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gramshard.schemas.statistics import Lengths

_FIRST_BOUND = 8
_GROWTH = 1.25  # about 10% padding
_THINNEST_SHARE = 0.005
_THINNEST_ROWS = 256
_BINS = 12
_PERCENTILES = (0, 25, 50, 75, 95, 99, 100)


def automatic_bounds(rows_by_length: Mapping[int, int]) -> list[int]:
    """Upper bounds that grow geometrically. A bucket with few rows joins the next."""
    total = sum(rows_by_length.values())
    thinnest = max(_THINNEST_ROWS, _THINNEST_SHARE * total)
    bounds = []
    bound, in_bucket, left = _FIRST_BOUND, 0, total
    for length, rows in sorted(rows_by_length.items()):
        if length > bound and min(in_bucket, left) >= thinnest:
            bounds.append(bound)
            in_bucket = 0
        while length > bound:
            bound = math.ceil(bound * _GROWTH)
        in_bucket += rows
        left -= rows
    return bounds


def describe_lengths(by_length: Mapping[int, int], buckets: list[Counter[int]]) -> Lengths:
    lengths, rows = np.array(sorted(by_length.items())).T
    ranks = np.maximum(np.ceil(np.array(_PERCENTILES) * rows.sum() / 100), 1)
    at_percentile = lengths[np.searchsorted(np.cumsum(rows), ranks)].tolist()
    percentiles = dict(zip(_PERCENTILES, at_percentile, strict=True))
    # Even bins up to the 99th percentile, and one more for the tail.
    width = max(1, -(-percentiles[99] // _BINS))
    bounds = [
        *range(width, min(percentiles[99] + width, percentiles[100]), width),
        percentiles[100],
    ]
    counts = np.bincount(np.searchsorted(bounds, lengths), rows, len(bounds)).astype(int).tolist()
    return Lengths(
        histogram=list(zip(bounds, counts, strict=True)),
        percentiles=percentiles,
        bucket_padding=list(map(_padding, buckets)),
    )


def _padding(bucket: Counter[int]) -> float:
    padded = max(bucket, default=0) * bucket.total()
    return 1 - sum(length * rows for length, rows in bucket.items()) / padded if padded else 0.0
