"""The fastText model in NumPy, for serving. Importing torch would take longer than all else."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from gramshard.inference.features import Features
from gramshard.inference.stored_model import StoredModel
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.ragged import Array, Ragged

_LARGEST_EXPONENT = 87  # beyond it, the reciprocal is not a normal float32


class LinearTerms(NamedTuple):
    """The terms of a linear model's logits for one row: `head @ vectors.sum(axis=0) + bias`."""

    ids: Array  # [features]
    vectors: Array  # [features, dim], already weighted
    head: Array  # [labels, dim]
    bias: Array  # [labels]


class LinearBackend:
    """Runs a stored fastText model with NumPy. It has the same methods as `TorchBackend`."""

    def __init__(self, stored: StoredModel) -> None:
        self.weights = weights = stored.weights(safetensors.numpy.load)
        settings = stored.manifest.settings
        ids, dim = stored.vocabulary.size, settings.dim
        self.outputs, self._is_multi_label = stored.manifest.outputs, stored.multi_label
        shapes = {
            "feature_weights": (ids,),
            "table.weight": (ids, dim),
            "head.weight": (self.outputs, dim),
            "head.bias": (self.outputs,),
        }
        if encoder := stored.manifest.encoder:
            shapes |= {
                "table.weight": (ids + encoder.width, dim),
                "vector_moments": (2, encoder.width),
            }
        if stored.manifest.task == "regression":
            shapes["head.moments"] = (2,)
        if {name: x.shape for name, x in weights.items() if x.dtype == np.float32} != shapes:
            raise DamagedFileError(f"The weights in {stored.root} do not fit its settings.")
        self.bags = Features(
            stored.vocabulary, settings, weights["feature_weights"], weights.get("vector_moments")
        ).bags

    def features(self, tokens: Ragged, extras: Ragged, *vectors: Array) -> Array:
        return self.bags(tokens, extras, *vectors).sums(self.weights["table.weight"])

    word_vectors = features

    def linear_terms(self, tokens: Ragged, extras: Ragged, *vectors: Array) -> LinearTerms:
        ids, weights, _ = self.bags(tokens, extras, *vectors)
        vectors = self.weights["table.weight"][ids] * weights[:, None]
        return LinearTerms(ids, vectors, self.weights["head.weight"], self.weights["head.bias"])

    def encode(self, tokens: Ragged, extras: Ragged, *vectors: Array) -> Array:
        """Return the rows' summed embeddings, which `probabilities` takes."""
        return self.bags(tokens, extras, *vectors).sums(self._layers[0])

    @cached_property
    def _layers(self) -> tuple[Array, Array]:
        """The table, and the head as a matrix or, if it only scales, as its diagonal.

        With few labels, they are premultiplied, so that the table fits the CPU cache.
        """
        table, head = self.weights["table.weight"], self.weights["head.weight"].T
        if 2 * self.outputs <= len(head):
            return table @ head, np.ones(self.outputs, np.float32)
        is_square = len(head) == self.outputs
        is_diagonal = is_square and np.count_nonzero(head) == np.count_nonzero(head.diagonal())
        return table, head.diagonal().copy() if is_diagonal else head

    def probabilities(self, encoded: Array) -> Array:
        head = self._layers[1]
        logits = encoded * head if head.ndim == 1 else encoded @ head
        logits += self.weights["head.bias"]
        if (moments := self.weights.get("head.moments")) is not None:  # regression
            return np.asarray(logits * moments[1] + moments[0])
        if self._is_multi_label:  # all in place, as each new array would cost its page faults
            np.minimum(np.negative(logits, out=logits), _LARGEST_EXPONENT, out=logits)
            np.exp(logits, out=logits)
            logits += 1
            return np.asarray(np.reciprocal(logits, out=logits))
        logits -= logits.max(axis=1, keepdims=True)
        odds: Array = np.exp(logits, out=logits)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds
