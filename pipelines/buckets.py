"""Length buckets. Rows are batched within one, so that little of a batch is padding."""

import math
from collections.abc import Mapping

_FIRST_BOUND = 8
_GROWTH = 1.25  # about 10% padding
_THINNEST_SHARE = 0.005
_THINNEST_ROWS = 256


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
