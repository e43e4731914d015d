"""The meaning of a manifest's `padding_fraction`."""

from collections import Counter

import numpy as np

PADDING_BATCH_SIZE = 64


def padding_fraction(buckets: list[Counter[int]]) -> float:
    """Return the share of padding in an average epoch's batches of 64 rows."""
    padded = 0.0
    for bucket in filter(Counter.total, buckets):
        full, rest = divmod(bucket.total(), PADDING_BATCH_SIZE)
        for batches, size in ((full, PADDING_BATCH_SIZE), (1, rest)):
            padded += batches * size * _expected_longest(bucket, min(size, bucket.total()))
    tokens = sum(length * rows for bucket in buckets for length, rows in bucket.items())
    return round(1 - tokens / padded, 6) if padded else 0.0


def _expected_longest(bucket: Counter[int], drawn: int) -> float:
    """Return the mean length of the longest of `drawn` rows, sampled without replacement."""
    lengths, rows = np.array(sorted(bucket.items())).T
    no_longer, earlier = np.cumsum(rows)[:, None], np.arange(drawn)
    # For each length, the probability that no row that is drawn is longer.
    within = np.prod(np.maximum(no_longer - earlier, 0) / (rows.sum() - earlier), axis=1)
    return float(lengths[-1] - (np.diff(lengths) * within[:-1]).sum())
