"""`Model` and `Spec`: what training, checkpoints, `eval` and `predict` need from a model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.train_settings import TrainSettings
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.kernels.gather import gather_padded
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.heads import Head, Regression, Sigmoids, Softmax
from gramshard.trainer.layers.hierarchical_softmax import HierarchicalSoftmax
from gramshard.trainer.optim.optimizers import Optimizer, TorchOptimizer

Tensors = tuple[Tensor, ...]
FusedStep = Callable[[Tensors, Tensors, float, float], Tensor]


@dataclass(frozen=True)
class Spec:
    """Everything that determines a model's shape. It is the argument of `Model.__init__`.

    A model receives one when training starts, and again whenever it is loaded.

    Attributes:
        settings: The training settings, such as `dim`, with their defaults filled in.
        vocabulary: The dataset's vocabulary. Token ids are below `vocabulary.first_bigram`, and
            all ids, including those of n-grams, are below `vocabulary.size`.
        rules: The tokenizer's rules, including the ids of its unknown and mask tokens.
        labels: The number of labels that the model predicts.
        several_labels: True if the dataset is multi-label.
        config: What `Model.configure` returned when the model was trained.
        task: "classification", or "regression", in which `labels` is 1.
    """

    settings: TrainSettings
    vocabulary: Vocabulary
    rules: TokenizerRules
    labels: int
    several_labels: bool
    config: dict[str, Any] | None = None
    task: str = "classification"

    def head(self, width: int) -> Head:
        """Create the output layer for vectors of `width` numbers. Assign it to `self.head`.

        It has a sigmoid for each label if the dataset is multi-label. Otherwise it is a softmax, or
        a hierarchical softmax if the `loss` setting asks for one. In regression it has one output.
        """
        if self.task == "regression":
            return Regression(width)
        if self.several_labels:
            return Sigmoids(width, self.labels)
        kind = HierarchicalSoftmax if self.settings.loss == "hierarchical" else Softmax
        return kind(width, self.labels)


class Model(nn.Module):
    """The base class of every model: a torch module that turns each row into a vector.

    A subclass must do two things: set `self.head` in `__init__`, and implement `encode`. The head
    turns the vectors into the loss and the probabilities.

        class MeanOfWords(Model):
            DEFAULTS = {"dim": 64, "lr": 0.01}

            def __init__(self, spec):
                super().__init__(spec)
                dim = spec.settings.dim
                self.embed = nn.Embedding(spec.vocabulary.first_bigram, dim, padding_idx=0)
                self.head = spec.head(dim)

            def encode(self, ids, lengths):
                return self.embed(ids).sum(dim=1) / lengths[:, None]

    If that class is in `mine.py`, train and load it like this:

        train("dataset", "model", model="mine.py:MeanOfWords")
        classifier = load_model("model", code="mine.py:MeanOfWords")

    Everything else is optional. Override:

    - `defaults` to choose default settings from the dataset, and `gains_from_gpu` for the device.
    - `configure` to store values that `__init__` needs, and `initialize` to set the first weights.
    - `prepare` to give `encode` other inputs, and `example` to change them in each epoch.
    - `optimizer` or `fused_step` to change how the weights are updated.
    - `is_fixed` to encode each row only once, when only the head is trained.
    - `embed_words` to change what `word_vectors` returns.

    Attributes:
        DEFAULTS: The model's default settings. To accept a setting that only some models take,
            such as `layers`, list it here.
        PADS: True if `prepare` pads the rows. Prediction then groups rows of similar length.
        IS_LINEAR: True if `encode` is a weighted sum of the rows of `self.table`, and `prepare`
            returns their ids, weights and offsets. Its predictions can then be explained exactly.
        EMBEDS_NGRAMS: True if n-grams have embeddings, and not only tokens. It is used to check
            that the embeddings fit in memory.
        SCALES_OVER_GPUS: True if training should use all GPUs by default, and not only one.
        head: The output layer, which `spec.head` creates.
        spec: The `Spec` that the model was built from.
    """

    DEFAULTS: ClassVar[dict[str, Any]] = {}
    PADS: ClassVar[bool] = True
    IS_LINEAR: ClassVar[bool] = False
    EMBEDS_NGRAMS: ClassVar[bool] = False
    SCALES_OVER_GPUS: ClassVar[bool] = False
    head: Head
    vector_width = 0  # of the dataset's sentence vectors, if this model reads them

    def __init__(self, spec: Spec) -> None:
        """Create the layers. This also runs on loading, so leave the dataset to `initialize`."""
        super().__init__()
        self.spec = spec

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        """Return the default settings, by name. They apply wherever the user gave no value.

        `settings` are those that the user gave, and `manifest` describes the dataset. Override this
        if a default depends on either. For constant defaults, set `DEFAULTS`.
        """
        common = {"epochs": 5, "batch_size": 64, "lr": 0.002, "dim": 128, "optimizer": "adam"}
        return common | cls.DEFAULTS

    @classmethod
    def gains_from_gpu(cls, settings: TrainSettings, manifest: Manifest) -> bool:
        """Return whether `device="auto"` should train this model on a GPU, if there is one.

        `settings` have their defaults filled in.
        """
        return True

    @classmethod
    def configure(cls, dataset: Dataset) -> dict[str, Any] | None:
        """Return any values that `__init__` needs from the dataset, as a JSON-serializable dict.

        The dict is stored with the model. It is `spec.config`, both in training and after loading.
        """
        return None

    def initialize(self, dataset: Dataset) -> list[str]:
        """Set the initial weights, and return any remarks to show in the training summary.

        This runs on every rank before training, with torch seeded. It does not run on loading.
        """
        return []

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        """Return the arguments of `encode` for these rows, as tensors on the host.

        `tokens` and `bigrams` hold each row's ids, as flat NumPy `values` with `offsets`. In
        training this runs on a background thread, and the tensors are moved to the device for you.

        By default it returns the token ids, shaped `[rows, longest]` and padded with 0, and the
        rows' lengths. Few layers accept empty input, so that result always has at least one row,
        and every length is at least 1.
        """
        if not len(tokens):
            tokens = Ragged.empty(1, np.int32)
        ids, lengths = gather_padded(tokens, np.arange(len(tokens)))
        return torch.from_numpy(ids), torch.from_numpy(lengths).clamp(min=1)

    def encode(self, *inputs: Any) -> Tensor:
        """Return one vector for each row, shaped `[rows, width]`. Every subclass implements this.

        The arguments are what `prepare` returned: `ids` and `lengths`, unless you override it.
        `width` is the number given to `spec.head`. A row's vector must not depend on the padding or
        on the other rows of the batch.
        """
        raise NotImplementedError

    def example(self, batch: Batch, epoch: int | None) -> tuple[Tensors, Tensors]:
        """Return the arguments of `encode` and the head's targets for one batch, on the host.

        `epoch` counts from 0 in training steps, and is None elsewhere, such as in validation.
        Override this to augment or mask the training rows.
        """
        return self.prepare(batch.tokens, batch.bigrams), self.head.targets_of(batch)

    @property
    def is_fixed(self) -> bool:
        """True if training never changes the vector that `encode` gives a row.

        Each row is then encoded once, and its vector is reused in every epoch.
        """
        return False

    @property
    def max_row_weight(self) -> float:
        """The most that a row weighs in a training step, as a multiple of the mean weight."""
        return math.inf

    def optimizer(self) -> Optimizer:
        """Return the optimizer. By default it is the one that the `optimizer` setting names."""
        return TorchOptimizer(self, self.spec.settings)

    def fused_step(self) -> FusedStep | None:
        """Return a faster replacement for the forward pass, backward pass and update, or None.

        It is used only on CPUs, in fp32 and without clipping. It is called as
        `step(inputs, targets, lr, decay)`, must make the same update as autograd and the optimizer
        would, and returns this rank's share of the summed loss.
        """
        return None

    def embed_words(self, tokens: Ragged, subwords: Ragged) -> Tensor:
        """Return one vector for each word. By default a word is encoded as a one-word text.

        Each row of `tokens` holds one word's ids, and `subwords` holds its character n-grams.
        """
        return self.encode(*self.on_device(self.prepare(tokens, subwords)))[: len(tokens)]

    def features(self, inputs: Tensors, targets: Tensors, encoded: bool) -> Tensor:
        """Return the head's input. If `encoded` is true, `inputs` already holds the vectors."""
        return inputs[0] if encoded else self.encode(*inputs)[: len(targets[0])]

    def forward(self, inputs: Tensors, targets: Tensors, encoded: bool = False) -> Tensor:
        """Return the loss, summed over the rows. Subclasses implement `encode` instead of this."""
        return self.head.loss(self.features(inputs, targets, encoded), *targets)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters()).device

    def on_device(self, tensors: Tensors) -> Tensors:
        """Return the tensors, moved to the model's device."""
        return tuple(tensor.to(self.device) for tensor in tensors)

    def is_finite(self) -> bool:
        """Return whether all trainable weights are finite, which fails once training diverges."""
        return all(x.detach().sum().isfinite() for x in self.parameters() if x.requires_grad)

    def trained_state(self) -> dict[str, Tensor]:
        """Return the state dict without the frozen parameters, which a checkpoint need not hold."""
        frozen = {name for name, x in self.named_parameters() if not x.requires_grad}
        return {name: x for name, x in self.state_dict().items() if name not in frozen}
