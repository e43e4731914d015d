"""The output layer of each of fastText's losses, from a text's mean row to probabilities."""

import numpy as np

from gramshard.runtime.jit import LongMatrix, Matrix, OutMatrix, compiled
from gramshard.runtime.ragged import Array

_SIGMOID_LIMIT, _SIGMOID_STEPS_PER_UNIT = 8, 32
_SMOOTHING = 1e-5


def output_weights(loss: str, matrix: Array) -> Array:
    """Return the fewest rows that give the same probabilities as the output matrix does.

    A softmax needs only each logit's difference from the last one, and a tree has one inner node
    fewer than it has labels. So a model of two labels needs one number for each n-gram.
    """
    if loss == "softmax":
        return np.asarray(matrix[:-1] - matrix[-1])
    return matrix[:-1] if loss == "hs" else matrix


def logits_of(vectors: Array, weights: Array) -> Array:
    """Return `vectors @ weights.T`. Unlike with BLAS, no row's rounding depends on the others."""
    logits = np.empty((len(vectors), len(weights)), np.float32)
    _multiply(vectors, weights, logits)
    return logits


def huffman_tree(counts: list[int]) -> Array:
    """Return the two children of each inner node, as fastText pairs them, as [labels - 1, 2].

    The labels come first among the nodes, the commonest first, and the root is last.
    """
    weights, children = list(counts), []
    leaf, inner = len(counts) - 1, len(counts)
    for _ in range(2 * (len(counts) - 1)):
        if leaf >= 0 and (inner == len(weights) or weights[leaf] < weights[inner]):
            children.append(leaf)
            leaf -= 1
        else:
            children.append(inner)
            inner += 1
        if len(children) % 2 == 0:
            weights.append(weights[children[-2]] + weights[children[-1]])
    return np.array(children, np.int64).reshape(-1, 2)


def probabilities_of(loss: str, logits: Array, tree: Array) -> Array:
    """Return float32 [rows, labels], from the logits of the rows that `output_weights` keeps."""
    if loss == "softmax":
        return _softmax(logits)
    if loss != "hs":
        return _stepped_sigmoid(logits)
    probabilities = np.empty((len(logits), len(tree) + 1), np.float32)
    _descend(_sigmoid(logits), tree, np.empty((1, 2 * len(tree) + 1), np.float32), probabilities)
    return probabilities


def _softmax(logits: Array) -> Array:
    scores = np.zeros((len(logits), logits.shape[1] + 1), np.float32)
    scores[:, :-1] = logits
    scores -= scores.max(axis=1, keepdims=True)
    scores /= np.exp(scores, out=scores).sum(axis=1, keepdims=True)
    return scores


def _sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def _stepped_sigmoid(logits: Array) -> Array:
    """Return what fastText's table of the sigmoid gives, which is up to 0.008 below the curve."""
    steps = np.floor((logits + _SIGMOID_LIMIT) * _SIGMOID_STEPS_PER_UNIT)
    inside = _sigmoid(steps / _SIGMOID_STEPS_PER_UNIT - _SIGMOID_LIMIT)
    return np.where(np.abs(logits) > _SIGMOID_LIMIT, logits > 0, inside)


@compiled
def _multiply(vectors: Matrix, weights: Matrix, logits: OutMatrix) -> None:
    for row in range(len(vectors)):
        for output in range(len(weights)):
            total = np.float32(0)
            for column in range(weights.shape[1]):
                total += vectors[row, column] * weights[output, column]
            logits[row, output] = total


@compiled
def _descend(rights: Matrix, tree: LongMatrix, nodes: OutMatrix, probabilities: OutMatrix) -> None:
    """Multiply the probabilities of the turns on the path from the root to each label.

    fastText adds 1e-5 at every turn. That is repeated here, since it adds up in a deep tree.
    """
    labels, reach, smoothing = len(tree) + 1, nodes[0], np.float32(_SMOOTHING)
    reach[len(reach) - 1] = 1
    for row in range(len(rights)):
        for inner in range(len(tree) - 1, -1, -1):
            here, right = reach[np.uint64(labels + inner)], rights[row, np.uint64(inner)]
            reach[np.uint64(tree[inner, 0])] = here * (np.float32(1) - right + smoothing)
            reach[np.uint64(tree[inner, 1])] = here * (right + smoothing)
        for label in range(labels):
            probabilities[row, label] = min(reach[label], np.float32(1))
