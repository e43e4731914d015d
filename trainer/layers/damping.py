"""Shorten the SGD steps of rows that repeat.

The step on a summed loss is the sum of its rows' steps, so `k` copies of a row in one batch move
its logits `k` times as far, and overshoot. Copies spread over an epoch leave the row with whichever
label came last. The number of a row's copies and near copies is estimated from its features'
document frequencies, as a mean that weights the rarest features most. The estimate is about 1 for
a row with words of its own.
"""

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.bags import Bags
from gramshard.runtime.jit import Floats, Ints, Matrix, OutFloats, OutMatrix, compiled
from gramshard.runtime.ragged import Array

# These were tuned on held-out rows.
_ROWS_IN_AN_EPOCH = 24  # all of a row's copies together step at most as far as this many rows
_FREE_COPIES = 1  # not damped, since common words give an ordinary row about one copy in a batch
_SAMPLED = 32  # about this many of a row's features are sampled, at even intervals
_SUMMED_ROWS = 4  # with more rows that share a feature, it steps as far as this many would
_SUMMED_DENSE_ROWS = 16
_RARE_DOCUMENTS = 12  # a row with a feature in no more rows than this gets the whole margin
_SUBWORD_RARITY = 4  # character n-grams, which words share, make a row look this much commoner
_TINY = 1e-12


class Damping:
    """Computes a factor from 0 to 1 for the step of each row in a global batch."""

    def __init__(self, documents: Array, dense: int = 0, has_subwords: bool = False) -> None:
        """`documents` holds the number of training rows that each id appears in.

        Every bag ends in `dense` more ids, which say nothing of its copies.
        """
        self._scale = _SUBWORD_RARITY if has_subwords else 1
        rarity = (self._scale / np.maximum(np.pad(documents, (0, dense)), 1)).astype(np.float32)
        self._dense = dense
        self._rarity = torch.from_numpy(rarity)
        self._by_id = np.stack([rarity, np.zeros_like(rarity)], axis=1)  # pairs share a cache line

    def of_bags(self, bags: Bags) -> Array:
        """Return the factors, computed by a compiled loop on the CPU."""
        factors = np.empty(len(bags.offsets) - 1, np.float32)
        _damp(*bags, self._dense, self._by_id, factors)
        return factors

    def margin_shares(self, bags: Bags) -> Array:
        """Return each row's share of the margin, which is 1 if the row has a rare feature.

        A margin helps a model to generalize from few rows. It would make a much-repeated text
        certain of its commonest label.
        """
        shares = np.empty(len(bags.offsets) - 1, np.float32)
        rare = np.float32(self._scale / _RARE_DOCUMENTS)
        _share_margins(bags.ids, bags.offsets, self._dense, self._by_id, rare, shares)
        return shares

    def __call__(self, ids: Tensor, weights: Tensor, lengths: Tensor, rows: Tensor) -> Tensor:
        """Return the factors on any device, with no host sync. `rows` holds each id's row."""
        rarity = self._rarity = self._rarity.to(ids.device)
        places = torch.arange(len(ids), device=ids.device) - (lengths.cumsum(0) - lengths)[rows]
        sparse = (lengths - self._dense)[rows]
        is_sampled = (places % (sparse // _SAMPLED).clamp(min=1) == 0) & (places < sparse)
        squares = weights.square() * is_sampled

        def row_sums(values: Tensor) -> Tensor:
            return values.new_zeros(len(lengths)).index_add_(0, rows, values)

        mass = row_sums(squares) + _TINY
        factors = (_ROWS_IN_AN_EPOCH * row_sums(squares * rarity[ids]) / mass).clamp(max=1)
        counts = torch.zeros_like(rarity).index_add_(0, ids, factors[rows] * is_sampled)
        copies = (mass / row_sums(squares * (counts[ids] + _TINY).rsqrt())).square()
        return factors / (copies - _FREE_COPIES).clamp(min=1)


@compiled
def _sample(offsets: Ints, row: int, dense: int) -> range:
    start, stop = int(offsets[row]), int(offsets[row + 1]) - dense
    return range(start, stop, max((stop - start) // _SAMPLED, 1))


@compiled
def _share_margins(
    ids: Ints, offsets: Ints, dense: int, by_id: Matrix, rare: np.float32, shares: OutFloats
) -> None:
    """Fill `shares` with the rarity of each row's rarest feature, as a share of `rare`."""
    for row in range(len(shares)):
        rarest, at = np.float32(0), offsets[row]
        while rarest < rare and at < offsets[row + 1] - dense:
            rarest, at = max(rarest, by_id[np.uint32(ids[at]), 0]), at + 1
        shares[row] = min(rarest / rare, 1)


@compiled
def _damp(
    ids: Ints, weights: Floats, offsets: Ints, dense: int, by_id: OutMatrix, factors: OutFloats
) -> None:
    """Fill `factors`. `by_id` holds each id's rarity and batch count, which is 0 between calls."""
    tiny = np.float32(_TINY)
    for row in range(len(factors)):
        mass, total = tiny, np.float32(0)
        for at in _sample(offsets, row, dense):
            square = weights[at] * weights[at]
            mass, total = mass + square, total + square * by_id[np.uint32(ids[at]), 0]
        factors[row] = factor = np.float32(np.minimum(_ROWS_IN_AN_EPOCH * total / mass, 1))
        for at in _sample(offsets, row, dense):
            by_id[np.uint32(ids[at]), 1] += factor
    for row in range(len(factors)):
        mass, total = tiny, np.float32(0)
        for at in _sample(offsets, row, dense):
            square, count = weights[at] * weights[at], by_id[np.uint32(ids[at]), 1]
            mass, total = mass + square, total + square / np.sqrt(count + tiny)
        factors[row] /= max((mass / total) ** 2 - _FREE_COPIES, 1)
    for row in range(len(factors)):
        for at in _sample(offsets, row, dense):
            by_id[np.uint32(ids[at]), 1] = 0


class Averaging:
    """Averages the steps of the rows that share a feature, where SGD would sum them.

    A squared loss has unbounded gradients, so summed steps that overshoot would then diverge.
    """

    def __init__(self, sparse: int, dense: int) -> None:
        """The `dense` ids, which follow the `sparse` ones, are in every row, with either sign."""
        self._counts = torch.zeros(sparse + dense)  # of each id in the batch, and 0 between calls
        self._sparse = sparse

    def __call__(self, ids: Tensor) -> Tensor:
        """Return a factor from 0 to 1 for the step of each of a global batch's ids."""
        counts = self._counts = self._counts.to(ids.device)
        found = counts.index_add_(0, ids, counts.new_ones(len(ids))).index_select(0, ids)
        counts.index_fill_(0, ids.long(), 0)
        return (torch.where(ids < self._sparse, _SUMMED_ROWS, _SUMMED_DENSE_ROWS) / found).clamp(
            max=1
        )
