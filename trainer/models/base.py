"""What the loop, the checkpoints, `eval` and `predict` ask of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.settings import TrainSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.heads import Head, HierarchicalSoftmax, Sigmoids, Softmax
from gramshard.trainer.optim.optimizers import Optimizer, TorchOptimizer

Tensors = tuple[Tensor, ...]
FusedStep = Callable[[Tensors, Tensors, float, float], Tensor]  # inputs, targets, rate, decay: loss
_PADDED_TOKENS = 4_096  # in one call of a model that pads


@dataclass(frozen=True)
class Spec:
    """All that gives a model its shape, in training and when it is loaded."""

    settings: TrainSettings
    vocabulary: Vocabulary
    rules: TokenizerRules
    labels: int
    several_labels: bool
    config: dict[str, Any] | None = None  # what `Model.configure` returned

    def head(self, width: int) -> Head:
        """The output layer that the dataset and the settings call for."""
        if self.several_labels:
            return Sigmoids(width, self.labels)
        kind = HierarchicalSoftmax if self.settings.loss == "hierarchical" else Softmax
        return kind(width, self.labels)


class Model(nn.Module):
    """A subclass sets `head` in `__init__`, and writes `encode`. The rest has defaults."""

    # The settings beyond the common ones that it takes, and its own defaults for any.
    DEFAULTS: ClassVar[dict[str, Any]] = {}
    PADS: ClassVar[bool] = True  # so that rows of like length are best predicted together

    IS_LINEAR: ClassVar[bool] = False  # whether `encode` is a weighted sum of `table`'s rows
    EMBEDS_NGRAMS: ClassVar[bool] = False  # and not only tokens, which sets its table's size
    SCALES_OVER_GPUS: ClassVar[bool] = False  # whether it trains on all GPUs by default
    head: Head

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        common = {"epochs": 5, "batch_size": 64, "lr": 0.002, "dim": 128, "optimizer": "adam"}
        return common | cls.DEFAULTS

    @classmethod
    def gains_from_gpu(cls, settings: TrainSettings, manifest: Manifest) -> bool:
        """Whether `--device auto` should train it on one. `settings` have their defaults."""
        return True

    @classmethod
    def configure(cls, dataset: Dataset) -> dict[str, Any] | None:
        """JSON that is stored with the model, and comes back as `spec.config`."""
        return None

    def initialize(self, dataset: Dataset) -> list[str]:
        """Set the first weights, under the seed. Returns remarks for the summary."""
        return []

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        """The arguments of `encode`, made on the host: padded ids, and the true lengths.

        There is always a row, and a token in each, since few layers take empty input.
        """
        if not len(tokens):
            tokens = Ragged.empty(1, np.int32)
        ids, lengths = tokens.pad(np.arange(len(tokens)))
        return torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths).clamp(min=1)

    def encode(self, *inputs: Any) -> Tensor:
        """[rows, width]. No row's vector may depend on padding or on the other rows."""
        raise NotImplementedError

    def example(self, batch: Batch, epoch: int | None) -> tuple[Tensors, Tensors]:
        """The arguments of `encode`, and the head's targets. Outside training there is no epoch."""
        return self.prepare(batch.tokens, batch.bigrams), self.head.targets(batch.label_sets)

    @property
    def is_fixed(self) -> bool:
        """Whether `encode` gives each row one vector that training never changes."""
        return False

    def optimizer(self) -> Optimizer:
        return TorchOptimizer(self, self.spec.settings)

    def fused_step(self) -> FusedStep | None:
        """A quicker way to the same update, on CPUs, in fp32 and with no clipping."""
        return None

    def embed_words(self, tokens: Ragged, subwords: Ragged) -> Tensor:
        """A vector for each row, which is one word."""
        return self.encode(*self.on_device(self.prepare(tokens, subwords)))[: len(tokens)]

    def features(self, inputs: Tensors, targets: Tensors, encoded: bool) -> Tensor:
        return inputs[0] if encoded else self.encode(*inputs)[: len(targets[0])]

    def forward(self, inputs: Tensors, targets: Tensors, encoded: bool = False) -> Tensor:
        """The loss, summed over the rows."""
        return self.head.loss(self.features(inputs, targets, encoded), *targets)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def on_device(self, tensors: Tensors) -> Tensors:
        return tuple(tensor.to(self.device) for tensor in tensors)

    def is_finite(self) -> bool:
        return all(x.detach().sum().isfinite() for x in self.parameters() if x.requires_grad)

    def trained_state(self) -> dict[str, Tensor]:
        """Its state, less what is frozen, which a checkpoint need not hold."""
        frozen = {name for name, x in self.named_parameters() if not x.requires_grad}
        return {name: x for name, x in self.state_dict().items() if name not in frozen}


def group_by_length(lengths: Array) -> list[Array]:
    """Groups of rows, at least one, that each pad to few tokens."""
    order, starts = np.argsort(-lengths, kind="stable"), [0]
    while starts[-1] < len(order):
        starts.append(starts[-1] + max(1, _PADDED_TOKENS // max(1, lengths[order[starts[-1]]])))
    return np.split(order, starts[1:-1])
