"""Batch sizes under a budget of padded tokens.

A batch takes as many rows as fit if each were as long as its bucket's bound. In a bucket with a
long tail that would waste most of the budget, so its rows are measured and it is divided by length.
Changing these rules changes what a saved position means.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gramshard.runtime.ragged import Array
from gramshard.trainer.data.sampler import BucketBlocks

# Reading this many blocks in advance costs no more than reading one window.
_FEW_BLOCKS = 512
# Ranges of lengths, each about a quarter longer than the one before. They are exact integers.
_BOUNDS = np.unique([5**power // 4**power for power in range(100)])


def fit_to_budget(
    buckets: list[BucketBlocks], max_tokens: int, read_lengths: Callable[[Array], Iterator[Array]]
) -> list[BucketBlocks]:
    """Return buckets whose batches fit. `read_lengths` yields the row lengths of each block."""
    fitted = []
    for bucket in buckets:
        is_wide = 2 * bucket.longest > 3 * bucket.shortest
        if is_wide and (bucket is buckets[-1] or len(bucket.positions) <= _FEW_BLOCKS):
            fitted += _divide(bucket, max_tokens, read_lengths(bucket.positions))
        else:
            fitted.append(replace(bucket, batch_size=_rows_that_fit(max_tokens, bucket.longest)))
    return fitted


def _rows_that_fit(max_tokens: int, length: int) -> int:
    return max(1, max_tokens // max(1, length))


def _divide(bucket: BucketBlocks, max_tokens: int, blocks: Iterator[Array]) -> list[BucketBlocks]:
    """Divide a bucket into ranges of lengths. Neighbours stay together if that costs no step."""
    counts = np.zeros((len(_BOUNDS), len(bucket.positions)), np.int32)
    longest = np.zeros(len(_BOUNDS), np.int64)
    for block, lengths in enumerate(blocks):
        ranges = np.searchsorted(_BOUNDS, lengths)
        counts[:, block] = np.bincount(ranges, minlength=len(_BOUNDS))
        np.maximum.at(longest, ranges, lengths)
    parts: list[BucketBlocks] = []
    for at in np.flatnonzero(counts.any(axis=1))[::-1]:
        low, high = int(_BOUNDS[at - 1]) + 1 if at else 0, int(longest[at])
        size = _rows_that_fit(max_tokens, high)
        part = BucketBlocks(bucket.positions, counts[at], size, low, high, shares_blocks=True)
        if parts:
            joined = replace(parts[-1], rows=parts[-1].rows + part.rows, shortest=low)
            if joined.steps <= parts[-1].steps + part.steps:
                parts[-1] = joined
                continue
        parts.append(part)
    return [replace(x, positions=x.positions[x.rows > 0], rows=x.rows[x.rows > 0]) for x in parts]
