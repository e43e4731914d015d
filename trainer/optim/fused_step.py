"""One fused `SparseSGD` step on CPUs: gather, sum, loss and update. Tests compare it to autograd.

The step has so little arithmetic that autograd spends most of its time copying between operations.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.bags import Bags, add_scaled, add_to_bags, sum_bags
from gramshard.runtime.jit import Floats, Longs, Matrix, OutInts, OutMatrix, compiled
from gramshard.runtime.ragged import Array, offsets_of
from gramshard.runtime.threads import ThreadTeam
from gramshard.trainer.layers.heads import Head, LinearHead, Regression, Sigmoids, Softmax
from gramshard.trainer.layers.hierarchical_softmax import HierarchicalSoftmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.sparse_sgd import head_lr

_FLOATS_PER_THREAD = 2**19  # with fewer, waking a thread costs more than it saves
_MAX_PREFETCH_THREADS = 4
# Log-odds too low to change a float32 sum. Products of lower odds would underflow, which is slow.
_NEGLIGIBLE = np.float32(-40)


def prefetch_threads() -> int:
    """Return how many threads prepare batches, which takes about as long as the step does."""
    return min(max(torch.get_num_threads() // 2, 1), _MAX_PREFETCH_THREADS)


class FusedSGD:
    """The fused step. The table gets the same bits with any number of ranks and threads."""

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._ranks, self._head = table.weight.detach().numpy(), table.world_size, head
        self._damping, self._averaging = table.damping, table.averaging
        self._team = ThreadTeam(max(torch.get_num_threads() - prefetch_threads(), 1))

    def __call__(
        self, inputs: Sequence[Tensor], targets: Sequence[Tensor], lr: float, decay: float
    ) -> Tensor:
        """Update the model, and return the step's loss divided by the number of ranks."""
        bags = Bags(*(tensor.numpy() for tensor in inputs))
        sums = self._sum(bags)
        if self._ranks > 1:
            bags, sums, targets = self._gather_batch(inputs, sums, targets)
        arrays = [tensor.numpy() for tensor in targets]
        step_head: Any = _step_linear if isinstance(self._head, LinearHead) else _step_tree
        with np.errstate(all="ignore"):  # the monitor reports a run that diverges
            loss, gradients = step_head(self._head, sums, arrays, lr, decay)
            if self._damping:
                gradients *= self._damping.of_bags(bags)[:, None]
            if self._averaging:
                factors = self._averaging(torch.from_numpy(bags.ids)).numpy()
                bags = bags._replace(weights=bags.weights * factors)
            self._add(bags, gradients * np.float32(-lr * decay))
        return torch.tensor(loss / self._ranks, dtype=torch.float64)

    def _thread_count(self, bags: Bags) -> int:
        floats = len(bags.ids) * self._table.shape[1]
        return min(max(floats // _FLOATS_PER_THREAD, 1), self._team.size)

    def _sum(self, bags: Bags) -> Array:
        rows, threads = len(bags.offsets) - 1, self._thread_count(bags)
        sums = np.empty((rows, self._table.shape[1]), np.float32)

        def sum_rows(thread: int) -> None:
            start, stop = rows * thread // threads, rows * (thread + 1) // threads
            offsets = bags.offsets[start : stop + 1]
            sum_bags(self._table, bags.ids, bags.weights, offsets, sums[start:stop])

        self._team.run(sum_rows, threads)
        return sums

    def _add(self, bags: Bags, changes: Array) -> None:
        threads = self._thread_count(bags)
        scratch = np.empty((threads, np.diff(bags.offsets).max(initial=0) + 32), np.int32)

        def add_rows(thread: int) -> None:
            add_to_bags(self._table, *bags, changes, thread, threads, scratch[thread])

        self._team.run(add_rows, threads)

    def _gather_batch(
        self, inputs: Sequence[Tensor], sums: Array, targets: Sequence[Tensor]
    ) -> tuple[Bags, Array, Sequence[Tensor]]:
        """Return the bags, sums and targets of all ranks, gathered in one exchange.

        Each rank then makes the whole update, as it must for the table anyway.
        """
        own = [*inputs[:2], inputs[2].diff(), torch.from_numpy(sums).flatten()]
        gathered, targets = self._head.gather_targets(own, targets, self._ranks)
        ids, weights, lengths, all_sums = (tensor.numpy() for tensor in gathered)
        bags = Bags(ids, weights, offsets_of(lengths).astype(np.int32))
        return bags, all_sums.reshape(len(lengths), -1), targets


def _step_linear(
    head: LinearHead, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Update the head, and return the loss and its gradient with respect to `sums`.

    One array, `scores`, holds first the logits and then their gradients.

    The three matrix products go to BLAS, which beats any plain loop once there are many labels.
    NumPy's BLAS runs small products on the caller's thread, while torch's keeps a core spinning.
    """
    weight, bias = head.weight.detach().numpy(), head.bias.detach().numpy()
    scores = sums @ weight.T
    scores += bias
    labels, weights, *shares = targets
    if shares and labels.ndim == 1:
        scores[np.arange(len(labels)), labels] -= head.margins.numpy()[labels] * shares[0]
    elif shares:
        scores -= head.margins.numpy() * labels * shares[0][:, None]
    loss = _TO_GRADIENTS[type(head)](scores, labels, weights)
    gradients = scores @ weight
    if not head.weight.requires_grad:
        return loss, gradients
    weight_gradient, bias_gradient = scores.T @ sums, scores.sum(axis=0)
    norm = math.hypot(_norm(weight_gradient.ravel()), _norm(bias_gradient))
    step_size = head_lr(lr, norm) * decay
    weight -= np.multiply(weight_gradient, step_size, out=weight_gradient)
    bias -= step_size * bias_gradient
    return loss, gradients


def _softmax(scores: Array, labels: Array, weights: Array) -> float:
    loss = _to_log_odds(scores, labels, weights)
    np.exp(scores, out=scores)  # NumPy's exp is vectorized, and numba's is not
    return loss + _odds_to_gradients(scores, labels, weights)


def _sigmoids(scores: Array, present: Array, weights: Array) -> float:
    signs = 1 - 2 * present
    scores *= signs  # the log-odds of being wrong
    odds = np.exp(np.clip(scores, _NEGLIGIBLE, -_NEGLIGIBLE))
    losses = np.maximum(np.log1p(odds), scores).sum(axis=1)
    np.multiply(odds / (1 + odds), signs * weights[:, None], out=scores)
    return float(losses @ weights)


def _squares(scores: Array, values: Array, weights: Array) -> float:
    scores -= values
    loss = float(np.square(scores[:, 0]) @ weights) / 2
    scores *= weights[:, None]
    return loss


# Each turns the logits into their gradients in place, and returns the loss.
_TO_GRADIENTS = {Softmax: _softmax, Sigmoids: _sigmoids, Regression: _squares}


def _step_tree(
    head: HierarchicalSoftmax, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Update a hierarchical head, and return the same values as `_step_linear`."""
    nodes, (_, row_weights, turns, rows) = head.nodes.weight.detach().numpy(), targets
    used, slots = np.empty(len(turns), np.int32), np.full(len(nodes), -1, np.int32)
    gradients = np.zeros_like(sums)
    changes = np.zeros((min(len(turns), len(nodes)), nodes.shape[1]), np.float32)
    loss, count = _tree_gradients(
        nodes, sums, row_weights, turns, rows, slots, used, changes, gradients
    )
    step_size = head_lr(lr, _norm(changes[:count].ravel())) * decay
    _add_to_rows(nodes, used[:count], changes, -step_size)
    return loss, gradients


@compiled
def _to_log_odds(logits: OutMatrix, labels: Longs, weights: Floats) -> float:
    """Turn logits into log-odds against the row's top label, and return their part of the loss."""
    loss = 0.0
    for row in range(len(logits)):
        own, highest = logits[row], logits[row, 0]
        for logit in own:
            highest = max(highest, logit)
        loss += weights[row] * (highest - own[labels[row]])
        for at in range(len(own)):
            own[at] = max(own[at] - highest, _NEGLIGIBLE)
    return loss


@compiled
def _odds_to_gradients(odds: OutMatrix, labels: Longs, weights: Floats) -> float:
    """Turn odds into the gradients of the logits, and return the rest of the loss."""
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
    """Return the loss and the number of nodes in `used`. `node_gradients` has the same order."""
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
