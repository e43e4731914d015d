"""Quantize weights to integer multiples of a step, and shrink the fastText model's table."""

import numpy as np
import safetensors.numpy

from gramshard.inference.stored_model import STEP_SUFFIX, StoredModel
from gramshard.runtime.ragged import Array
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.trainer.compression.prune import prune, with_parts

Arrays = dict[str, Array]

# These were tuned on held-out rows. Most entries round to 0, and compress to nearly nothing.
_LOGIT_STEP = 0.1
_REGRESSION_STEP = 0.02  # in standard deviations of the target
_WEIGHT_LEVELS = 63
_ROWS_AT_A_TIME = 2**14


def quantize_matrices(weights: Arrays) -> Arrays:
    """Return the weights with each matrix quantized to eight bits, with a step for each row."""
    quantized = dict(weights)
    for name, values in weights.items():
        if values.ndim > 1 and values.size and np.isfinite(values).all():  # a mask may hold -inf
            largest = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
            quantized |= _quantize(name, values, np.where(largest > 0, largest / 127, 1))
    return quantized


def shrink_fasttext(stored: StoredModel, max_ids: int) -> tuple[Vocabulary, Arrays]:
    """Return a fastText model's pruned vocabulary, and its narrowed and quantized weights."""
    weights = stored.weights(safetensors.numpy.load)
    vocabulary, table = stored.vocabulary, weights["table.weight"]
    is_weighted = stored.manifest.settings.feature_weights is not False
    head_name = "head.weight" if "head.weight" in weights else "head.nodes.weight"
    is_regression = stored.manifest.task == "regression"
    is_softmax = head_name == "head.weight" and not (stored.multi_label or is_regression)
    basis = _Basis(weights[head_name], is_softmax)
    weight_of = weights["feature_weights"] if is_weighted else np.sign(weights["feature_weights"])

    # Each id's contribution to the norms that scale the bags, summed over all training rows.
    rows = vocabulary.table["documents" if is_weighted else "count"].to_numpy()
    shares = rows * weight_of[: len(vocabulary)].astype(np.float64) ** 2
    is_kept = with_parts(vocabulary, _most_important(table, basis, shares, max_ids))
    pruned, old_ids = prune(vocabulary, is_kept)
    old_ids = np.concatenate([old_ids, np.arange(len(vocabulary), vocabulary.size)])

    # An id's logits compensate for its rounded weight, and for the dropped ids' part of the norms.
    exact = weight_of[old_ids]
    step = np.float32(exact.max() / _WEIGHT_LEVELS if is_weighted else 1)
    rounded = step * np.where(exact > 0, np.maximum(np.rint(exact / step), 1), 0)
    kept_share = shares[is_kept].sum() / shares.sum() if shares.any() else 1  # if no word is known
    kept_scale = kept_share ** (0.5 if is_weighted else 1)
    factors = (kept_scale * exact / np.maximum(rounded, step)).astype(np.float32)
    logits = basis(table[old_ids]) * factors[:, None]
    if stored.manifest.encoder:
        logits = np.concatenate([logits, basis(table[vocabulary.size :])])
    small = weights | quantize_matrices({head_name: basis.head})
    small |= _quantize("feature_weights", rounded, step)
    finest = _REGRESSION_STEP if is_regression else _LOGIT_STEP
    small |= _quantize("table.weight", logits, max(finest, np.abs(logits).max() / 32_767))
    return pruned, small


def _most_important(table: Array, basis: "_Basis", shares: Array, count: int) -> Array:
    """Return a mask of the `count` ids whose removal would change the training logits most."""
    pieces = np.split(table[: len(shares)], range(_ROWS_AT_A_TIME, len(shares), _ROWS_AT_A_TIME))
    importance = shares * np.concatenate([np.square(basis(x)).sum(axis=1) for x in pieces])
    is_chosen = np.zeros(len(shares), bool)
    is_chosen[np.argsort(-importance, kind="stable")[:count]] = True
    return is_chosen


class _Basis:
    """Converts embeddings to units of logits, so that one quantization step suits them all.

    `head` is the output layer to use with the converted embeddings.
    """

    def __init__(self, head: Array, is_softmax: bool) -> None:
        outputs, dim = head.shape
        self._centres = is_softmax and 2 < outputs <= dim
        if is_softmax:  # a softmax ignores a constant that is added to every logit
            head = head - head.mean(axis=0)
        if is_softmax and outputs == 2:
            self._into, self.head = 2 * head[1:].T, np.array([[0], [1]], np.float32)
        elif outputs <= dim:  # an n-gram affects few labels, so most of its logits are near 0
            self._into, self.head = head.T, np.eye(outputs, dtype=np.float32)
        else:
            self.head, singular_values, rotation = np.linalg.svd(head, full_matrices=False)
            self._into = rotation.T * singular_values

    def __call__(self, embeddings: Array) -> Array:
        logits: Array = embeddings @ self._into
        return logits - np.median(logits, axis=1, keepdims=True) if self._centres else logits


def _quantize(name: str, values: Array, step: Array | np.floating | float) -> Arrays:
    """Return the two arrays that store `values`: integer multiples of `step`, and `step`."""
    integers = np.rint(values / step)
    kind = np.int8 if np.abs(integers).max() <= 127 else np.int16
    return {name: integers.astype(kind), name + STEP_SUFFIX: np.array(step, np.float32, ndmin=1)}
