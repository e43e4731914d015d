"""fastText's architecture, by default with weighted features in place of its plain mean."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.settings import TrainSettings
from gramshard.text.subwords import subword_ids
from gramshard.trainer.models.base import FusedStep, Model, Spec, Tensors
from gramshard.trainer.models.features import Bags, feature_weights, make_bags, mean_bags
from gramshard.trainer.models.heads import HierarchicalSoftmax, Softmax
from gramshard.trainer.models.sparse_table import SparseTable
from gramshard.trainer.updates import Optimizer, merged_gradient

# All chosen on validation rows: see docs/models.md.
_BATCH_SIZE = 256
_EPOCHS, _SMALL_CORPUS_EPOCHS, _SMALL_CORPUS_ROWS = 5, 15, 3_000
_ADAM_RATE = 0.02
# Every row of a batch pushes on the head, but only a few on any one embedding. Were the head's
# steps not shrunk and capped, it and the table would feed each other until the loss overflowed.
_HEAD_RATE = 0.002
_LONGEST_HEAD_STEP = 0.05


class FastText(Model):
    PADS = False
    feature_weights: Tensor

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        labels = len(manifest.trained_labels)
        is_small = manifest.splits["train"].rows < _SMALL_CORPUS_ROWS
        # A plain mean's gradients are too small for SGD at these rates. None stands for SGD.
        optimizer = settings.optimizer or ("adam" if settings.feature_weights is False else None)
        sgd_rate = round(min(max(math.sqrt(labels) / 4, 0.5), 4.0), 2)
        return {
            "epochs": _SMALL_CORPUS_EPOCHS if is_small else _EPOCHS,
            "batch_size": _BATCH_SIZE,
            "optimizer": optimizer,
            "lr": sgd_rate if optimizer in (None, "sgd") else _ADAM_RATE,
            "dim": min(max(labels, 16), 128),
            "feature_weights": None,
        }

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.settings.dim
        self.register_buffer("feature_weights", torch.zeros(spec.vocabulary.size))
        self.table = SparseTable(spec.vocabulary.size, spec.settings.dim)
        self.head = spec.head(spec.settings.dim)

    @torch.no_grad()
    def initialize(self, dataset: Dataset) -> list[str]:
        vocabulary, rows = self.spec.vocabulary, dataset.split("train").rows
        subwords = self._subwords if vocabulary.subwords else None
        self.feature_weights.copy_(torch.from_numpy(feature_weights(vocabulary, rows, subwords)))
        self.table.weight.zero_()
        torch.default_generator.manual_seed(self.spec.settings.seed)
        if self._is_weighted or not isinstance(self.head, Softmax):
            self.head.spread()
        else:
            nn.init.xavier_uniform_(self.head.weight)
        return []

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        features = [tokens, bigrams]
        if self.spec.vocabulary.subwords:
            features.append(self._subwords.expand(tokens))
        if self._is_weighted:
            return make_bags(features, self._host_weights)
        return mean_bags(*(ids.keep_values(self._host_weights[ids.values] > 0) for ids in features))

    def encode(self, *inputs: Tensor) -> Tensor:
        return self.table.sum(Bags(*inputs))

    def optimizer(self) -> Optimizer:
        return (
            _Descent(self) if self.spec.settings.optimizer in (None, "sgd") else super().optimizer()
        )

    def fused_step(self) -> FusedStep | None:
        is_sgd = self.spec.settings.optimizer in (None, "sgd")
        return self._tree_step if is_sgd and isinstance(self.head, HierarchicalSoftmax) else None

    def _tree_step(self, inputs: Tensors, targets: Tensors, lr: float, decay: float) -> Tensor:
        from gramshard.trainer.models import tree_step  # numba takes half a second to import

        table, nodes = (weights.detach().numpy() for weights in self.parameters())
        bags = [tensor.numpy() for tensor in inputs]
        loss, gradients = tree_step.descend_tree(
            nodes,
            tree_step.sum_bags(table, *bags),
            *(tensor.numpy() for tensor in targets[1:]),
            lr * _HEAD_RATE * decay,
            _LONGEST_HEAD_STEP * decay,
        )
        tree_step.add_to_bags(table, *bags, gradients * np.float32(-lr * decay))
        return torch.tensor(loss)

    @property
    def _is_weighted(self) -> bool:
        return self.spec.settings.feature_weights is not False

    @cached_property
    def _host_weights(self) -> Array:
        return self.feature_weights.cpu().numpy()

    @cached_property
    def _subwords(self) -> Ragged:
        """By token id. A reserved id has none."""
        vocabulary = self.spec.vocabulary
        ids = subword_ids(vocabulary.tokens, vocabulary)
        return ids.keep_values(np.arange(len(ids.values)) >= ids.offsets[vocabulary.reserved])


class _Descent(Optimizer):
    """SGD with a rate for each row, as fastText's. It touches only the embeddings in use."""

    sums_rows = True

    def __init__(self, model: FastText) -> None:
        self._table, self._head = model.table.weight, list(model.head.parameters())

    @torch.no_grad()
    def step(self, lr: float, decay: float) -> None:
        assert self._table.grad is not None
        self._table.add_(self._table.grad, alpha=-lr * decay)
        gradients = [merged_gradient(parameter) for parameter in self._head]
        norm = nn.utils.get_total_norm(gradients)
        rate = (_LONGEST_HEAD_STEP / norm).clamp(max=lr * _HEAD_RATE) * decay
        for parameter, gradient in zip(self._head, gradients, strict=True):
            gradient.mul_(rate)
            parameter.sub_(parameter.grad)  # type: ignore[arg-type]
