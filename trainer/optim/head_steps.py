"""The output layer's part of the fused step: its loss, its gradients and its own update."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gramshard.inference.bags import add_scaled
from gramshard.runtime.jit import Floats, Longs, Matrix, OutInts, OutMatrix, compiled
from gramshard.runtime.ragged import Array
from gramshard.trainer.layers.heads import Head, LinearHead, Regression, Sigmoids, Softmax
from gramshard.trainer.layers.hierarchical_softmax import HierarchicalSoftmax
from gramshard.trainer.layers.sampled_softmax import SampledSoftmax
from gramshard.trainer.optim.sparse_sgd import HEAD_PACE, LABEL_PACE

# Takes the rows' vectors, their targets, `lr` and `decay`, and updates the head. It returns the
# loss, and the loss's gradient with respect to the vectors.
HeadStep = Callable[[Array, list[Array], float, float], tuple[float, Array]]

# Log-odds too low to change a float32 sum. Products of lower odds would underflow, which is slow.
_NEGLIGIBLE = np.float32(-40)


def head_step(head: Head) -> HeadStep:
    """Return the step for this head, whose weights must already be set."""
    if isinstance(head, HierarchicalSoftmax):
        return partial(_step_tree, head)
    if isinstance(head, SampledSoftmax):
        return partial(_step_sampled, head)
    assert isinstance(head, LinearHead)
    weight = head.weight.detach().numpy()
    is_identity = not head.weight.requires_grad and np.array_equal(weight, np.eye(*weight.shape))
    return partial(_step_identity if is_identity else _step_linear, head)


def _step_identity(
    head: LinearHead, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Step a frozen head that passes the first dimensions through, which takes no product."""
    scores, gradients = sums[:, : head.labels] + head.bias.numpy(), np.zeros_like(sums)
    loss = _to_gradients(head, scores, *targets)
    gradients[:, : head.labels] = scores
    return loss, gradients


def _step_linear(
    head: LinearHead, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Step a linear head.

    The three matrix products go to BLAS, which beats any plain loop once there are many labels.
    NumPy's BLAS runs small products on the caller's thread, while torch's keeps a core spinning.
    """
    weight, bias = head.weight.detach().numpy(), head.bias.detach().numpy()
    scores = sums @ weight.T
    scores += bias
    loss = _to_gradients(head, scores, *targets)
    gradients = scores @ weight
    if not head.weight.requires_grad:
        return loss, gradients
    weight_gradient, bias_gradient = scores.T @ sums, scores.sum(axis=0)
    norm = math.hypot(_norm(weight_gradient.ravel()), _norm(bias_gradient))
    step_size = float(HEAD_PACE.lr(lr, norm)) * decay
    weight -= np.multiply(weight_gradient, step_size, out=weight_gradient)
    bias -= step_size * bias_gradient
    return loss, gradients


def _step_sampled(
    head: SampledSoftmax, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Step the rows' own labels, and the labels that were drawn."""
    weight, bias = head.weight.detach().numpy(), head.bias.detach().numpy()
    (labels, weights, *shares), drawn = targets, head.negatives.numpy()
    own_vectors, drawn_vectors = weight[labels], weight[drawn]
    scores = np.empty((len(labels), 1 + len(drawn)), np.float32)
    own, others = scores[:, :1], scores[:, 1:]
    own[:, 0] = np.einsum("rd,rd->r", sums, own_vectors) + bias[labels]
    if shares:
        own[:, 0] -= head.margins.numpy()[labels] * shares[0]
    np.add(sums @ drawn_vectors.T, bias[drawn] - head.log_draws.numpy()[drawn], out=others)
    np.copyto(others, -np.inf, where=labels[:, None] == drawn)
    loss = _softmax(scores, np.zeros_like(labels), weights)

    used, slots = np.unique(np.append(labels, drawn), return_inverse=True)
    changes = np.zeros((len(used), weight.shape[1]), np.float32)
    _add_to_rows(changes, slots, np.concatenate([own * sums, others.T @ sums]), 1.0)
    sizes = LABEL_PACE.lr(lr, np.sqrt(np.einsum("ld,ld->l", changes, changes))) * decay
    _add_to_rows(weight, used, changes * sizes[:, None], -1.0)
    bias[used] -= sizes * np.bincount(slots, np.append(own, others.sum(axis=0)))
    return loss, own * own_vectors + others @ drawn_vectors


def _to_gradients(
    head: LinearHead, scores: Array, labels: Array, weights: Array, shares: Array | None = None
) -> float:
    """Turn the logits into their gradients in place, and return the loss."""
    if shares is not None and labels.ndim == 1:
        scores[np.arange(len(labels)), labels] -= head.margins.numpy()[labels] * shares
    elif shares is not None:
        _subtract_margins(scores, labels, head.margins.numpy(), shares)
    return _LOSSES[type(head)](scores, labels, weights)


def _softmax(scores: Array, labels: Array, weights: Array) -> float:
    loss = _to_log_odds(scores, labels, weights)
    np.exp(scores, out=scores)  # NumPy's exp is vectorized, and numba's is not
    return loss + _odds_to_gradients(scores, labels, weights)


def _sigmoids(scores: Array, present: Array, weights: Array) -> float:
    loss = _to_log_odds_of_errors(scores, present, weights)
    np.exp(scores, out=scores)
    loss += float(np.log1p(scores).sum(axis=1) @ weights)
    _odds_of_errors_to_gradients(scores, present, weights)
    return loss


def _squares(scores: Array, values: Array, weights: Array) -> float:
    scores -= values
    loss = float(np.square(scores[:, 0]) @ weights) / 2
    scores *= weights[:, None]
    return loss


_LOSSES = {Softmax: _softmax, Sigmoids: _sigmoids, Regression: _squares}


def _step_tree(
    head: HierarchicalSoftmax, sums: Array, targets: list[Array], lr: float, decay: float
) -> tuple[float, Array]:
    """Step the nodes on the rows' paths."""
    nodes, (_, row_weights, turns, rows) = head.nodes.weight.detach().numpy(), targets
    used, slots = np.empty(len(turns), np.int32), np.full(len(nodes), -1, np.int32)
    gradients = np.zeros_like(sums)
    changes = np.zeros((min(len(turns), len(nodes)), nodes.shape[1]), np.float32)
    loss, count = _tree_gradients(
        nodes, sums, row_weights, turns, rows, slots, used, changes, gradients
    )
    step_size = HEAD_PACE.lr(lr, _norm(changes[:count].ravel())) * decay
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
def _subtract_margins(logits: OutMatrix, present: Matrix, margins: Floats, shares: Floats) -> None:
    for row in range(len(logits)):
        own, is_true, share = logits[row], present[row], shares[row]
        for at in range(len(own)):
            own[at] -= margins[at] * is_true[at] * share


@compiled
def _to_log_odds_of_errors(logits: OutMatrix, present: Matrix, weights: Floats) -> float:
    """Turn logits into clipped log-odds of being wrong, and return the loss that was clipped."""
    loss = 0.0
    for row in range(len(logits)):
        own, is_true, excess = logits[row], present[row], np.float32(0)
        for at in range(len(own)):
            wrong = -own[at] if is_true[at] else own[at]
            excess += max(wrong + _NEGLIGIBLE, np.float32(0))
            own[at] = min(max(wrong, _NEGLIGIBLE), -_NEGLIGIBLE)
        loss += weights[row] * excess
    return loss


@compiled
def _odds_of_errors_to_gradients(odds: OutMatrix, present: Matrix, weights: Floats) -> None:
    for row in range(len(odds)):
        own, is_true, weight = odds[row], present[row], weights[row]
        for at in range(len(own)):
            own[at] *= (-weight if is_true[at] else weight) / (np.float32(1) + own[at])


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
