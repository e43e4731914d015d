"""fastText's whole step under the hierarchical softmax, compiled. Tests hold it to autograd.

So little arithmetic is left in that step that torch's time would go to copies between operations.
"""

import math

import numpy as np
from numba import njit

from gramshard.schemas.ragged import Array

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@_compiled
def sum_bags(table: Array, ids: Array, weights: Array, offsets: Array) -> Array:
    sums = np.zeros((len(offsets) - 1, table.shape[1]), np.float32)
    for row in range(len(sums)):
        for at in range(offsets[row], offsets[row + 1]):
            _add(sums[row], table[ids[at]], weights[at])
    return sums


@_compiled
def add_to_bags(table: Array, ids: Array, weights: Array, offsets: Array, changes: Array) -> None:
    for row in range(len(changes)):
        for at in range(offsets[row], offsets[row + 1]):
            _add(table[ids[at]], changes[row], weights[at])


@_compiled
def descend_tree(
    nodes: Array,
    features: Array,
    row_weights: Array,
    turns: Array,
    rows: Array,
    rate: float,
    longest_step: float,
) -> tuple[float, Array]:
    """Moves the nodes. Returns the loss, and its gradient for the features."""
    loss, gradients = 0.0, np.zeros_like(features)
    slots, used = np.full(len(nodes), -1, np.int32), np.empty(len(turns), np.int64)
    node_gradients, count = np.empty((len(turns), nodes.shape[1]), np.float32), 0
    for at in range(len(turns)):
        node, row, sign = turns[at] >> 1, rows[at], 2 * (turns[at] & 1) - 1
        margin = sign * _dot(nodes[node], features[row])
        tail = math.exp(-abs(margin))
        loss += row_weights[row] * (max(margin, 0) + math.log1p(tail))
        slope = np.float32(sign * row_weights[row] * (1 if margin > 0 else tail) / (1 + tail))
        if slots[node] < 0:
            slots[node], used[count] = count, node
            node_gradients[count] = 0
            count += 1
        _add(gradients[row], nodes[node], slope)
        _add(node_gradients[slots[node]], features[row], slope)
    flat = node_gradients[:count].ravel()
    length = rate * math.sqrt(_dot(flat, flat))
    scale = np.float32(-rate if length <= longest_step else -rate * longest_step / length)
    for slot in range(count):
        _add(nodes[used[slot]], node_gradients[slot], scale)
    return loss, gradients


@_compiled
def _add(target: Array, source: Array, scale: np.float32) -> None:
    for at in range(len(target)):
        target[at] += scale * source[at]


@_compiled
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return total
