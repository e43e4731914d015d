"""The whole step of `Descent` on CPUs: gather, sum, loss and update. Tests hold it to autograd.

So little arithmetic is in that step that autograd's time goes to copies between operations.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.bags import Bags, add_to_bags, sum_bags
from gramshard.runtime.jit import (
    Floats,
    Longs,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    add_scaled,
    compiled,
)
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.runtime.threads import ThreadTeam
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.layers.heads import Head, HierarchicalSoftmax, Softmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.sparse_sgd import head_rate

_FLOATS_PER_THREAD = 2**19  # with fewer, waking a thread costs more than it saves
_MOST_FEEDING_THREADS = 4
# The log of odds that no float32 sum feels. Products of lower ones would underflow, which is slow.
_NEGLIGIBLE = np.float32(-40)


def prefetch_threads() -> int:
    """Reading rows and making their bags takes about as long as the step that uses them."""
    return min(max(torch.get_num_threads() // 2, 1), _MOST_FEEDING_THREADS)


class FusedSGD:
    """Any number of ranks and threads gives the same bits in the table as one does."""

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._ranks, self._head = table.weight.detach().numpy(), table.world_size, head
        self._damping = table.damping
        self._team = ThreadTeam(max(torch.get_num_threads() - prefetch_threads(), 1))

    def __call__(
        self, inputs: Sequence[Tensor], targets: Sequence[Tensor], lr: float, decay: float
    ) -> Tensor:
        """Returns this rank's even share of the step's loss."""
        bags = Bags(*(tensor.numpy() for tensor in inputs))
        sums = self._sum(bags)
        if self._ranks > 1:
            bags, sums, targets = self._of_all_ranks(inputs, sums, targets[0])
        arrays = [tensor.numpy() for tensor in targets]
        descend: Any = _step_softmax if isinstance(self._head, Softmax) else _step_tree
        with np.errstate(all="ignore"):  # the monitor reports a run that diverges
            loss, gradients = descend(self._head, sums, arrays, lr, decay)
            if self._damping:
                gradients *= self._damping.of_bags(bags)[:, None]
            self._add(bags, gradients * np.float32(-lr * decay))
        return torch.tensor(loss / self._ranks, dtype=torch.float64)

    def _shares(self, bags: Bags) -> int:
        floats = len(bags.ids) * self._table.shape[1]
        return min(max(floats // _FLOATS_PER_THREAD, 1), self._team.size)

    def _sum(self, bags: Bags) -> Array:
        rows, shares = len(bags.offsets) - 1, self._shares(bags)
        sums = np.empty((rows, self._table.shape[1]), np.float32)

        def sum_rows(share: int) -> None:
            start, stop = rows * share // shares, rows * (share + 1) // shares
            offsets = bags.offsets[start : stop + 1]
            sum_bags(self._table, bags.ids, bags.weights, offsets, sums[start:stop])

        self._team.run(sum_rows, shares)
        return sums

    def _add(self, bags: Bags, changes: Array) -> None:
        shares = self._shares(bags)
        room = np.empty((shares, np.diff(bags.offsets).max(initial=0) + 32), np.int32)
        self._team.run(
            lambda share: add_to_bags(self._table, *bags, changes, share, shares, room[share]),
            shares,
        )

    def _of_all_ranks(
        self, inputs: Sequence[Tensor], sums: Array, labels: Tensor
    ) -> tuple[Bags, Array, Sequence[Tensor]]:
        """One exchange. Each rank then makes the whole update, as it must for the table anyway."""
        own = [*inputs[:2], inputs[2].diff(), torch.from_numpy(sums).flatten(), labels.int()]
        ids, weights, lengths, all_sums, all_labels = (
            tensor.numpy() for tensor in all_gather_concat(own, self._ranks)
        )
        return (
            Bags(ids, weights, offsets_of(lengths).astype(np.int32)),
            all_sums.reshape(len(lengths), -1),
            self._head.targets(Ragged(all_labels, np.arange(len(lengths) + 1))),
        )


def _step_softmax(
    head: Softmax, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Moves the head. Returns the loss, and its gradient for the sums.

    The three products go to BLAS, which no plain loop matches once there are many labels.
    NumPy's leaves small ones to the caller's thread, where torch's would keep a core spinning.
    """
    weight, bias = head.weight.detach().numpy(), head.bias.detach().numpy()
    slopes, bias_gradient = sums @ weight.T, np.zeros_like(bias)
    loss = _to_log_odds(slopes, bias, targets[0], targets[1])
    np.exp(slopes, out=slopes)  # with vector instructions, which numba's lacks
    loss += _odds_to_slopes(slopes, targets[0], targets[1], bias_gradient)
    gradients, weight_gradient = slopes @ weight, slopes.T @ sums
    norm = math.hypot(_norm(weight_gradient.ravel()), _norm(bias_gradient))
    rate = head_rate(lr, norm) * decay
    weight -= np.multiply(weight_gradient, rate, out=weight_gradient)
    bias -= rate * bias_gradient
    return loss, gradients


def _step_tree(
    head: HierarchicalSoftmax, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    nodes, (_, row_weights, turns, rows) = head.nodes.weight.detach().numpy(), targets
    used, slots = np.empty(len(turns), np.int32), np.full(len(nodes), -1, np.int32)
    gradients = np.zeros_like(sums)
    changes = np.zeros((min(len(turns), len(nodes)), nodes.shape[1]), np.float32)
    loss, count = _tree_gradients(
        nodes, sums, row_weights, turns, rows, slots, used, changes, gradients
    )
    rate = head_rate(lr, _norm(changes[:count].ravel())) * decay
    _add_to_rows(nodes, used[:count], changes, -rate)
    return loss, gradients


@compiled
def _to_log_odds(logits: OutMatrix, bias: Floats, labels: Longs, weights: Floats) -> float:
    """Against each row's likeliest label. Returns their part of the loss."""
    loss = 0.0
    for row in range(len(logits)):
        add_scaled(logits[row], bias, np.float32(1))
        own, highest = logits[row], logits[row, 0]
        for logit in own:
            highest = max(highest, logit)
        loss += weights[row] * (highest - own[labels[row]])
        for at in range(len(own)):
            own[at] = max(own[at] - highest, _NEGLIGIBLE)
    return loss


@compiled
def _odds_to_slopes(odds: OutMatrix, labels: Longs, weights: Floats, totals: OutFloats) -> float:
    """Slopes of the loss in the logits, also added up by label. Returns the rest of the loss."""
    loss = 0.0
    for row in range(len(odds)):
        own, total = odds[row], np.float32(0)
        for at in range(len(own)):
            total += own[at]
        loss += weights[row] * math.log(total)
        scale = weights[row] / total
        for at in range(len(own)):
            own[at] *= scale
        own[labels[row]] -= weights[row]
        add_scaled(totals, own, np.float32(1))
    return loss


@compiled
def _tree_gradients(
    nodes: Matrix,
    sums: Matrix,
    row_weights: Floats,
    turns: Longs,
    rows: Longs,
    slots: OutInts,
    used: OutInts,
    node_gradients: OutMatrix,
    gradients: OutMatrix,
) -> tuple[float, int]:
    """Returns the loss, and the number of nodes `used`. Their gradients are in that order."""
    loss, count = 0.0, 0
    for at in range(len(turns)):
        node, row, sign = turns[at] >> 1, rows[at], 2 * (turns[at] & 1) - 1
        margin = sign * _dot(nodes[node], sums[row])
        tail = math.exp(-abs(margin))
        loss += row_weights[row] * (max(margin, 0) + math.log1p(tail))
        slope = np.float32(sign * row_weights[row] * (1 if margin > 0 else tail) / (1 + tail))
        if slots[node] < 0:
            slots[node], used[count] = count, node
            count += 1
        add_scaled(gradients[row], nodes[node], slope)
        add_scaled(node_gradients[slots[node]], sums[row], slope)
    return loss, count


@compiled
def _add_to_rows(table: OutMatrix, rows: Longs, changes: Matrix, scale: float) -> None:
    for at in range(len(rows)):
        add_scaled(table[rows[at]], changes[at], np.float32(scale))


@compiled
def _dot(left: Floats, right: Floats) -> np.float32:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@compiled
def _norm(values: Floats) -> float:
    return math.sqrt(_dot(values, values))
