"""fastText's architecture, with weighted features in place of its plain mean."""

import math
import os
from dataclasses import replace
from typing import Self

import torch
from torch import nn

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.settings import TrainSettings
from gramshard.trainer.features import Bags, feature_weights, make_bags
from gramshard.trainer.sparse_table import sum_embeddings

# All chosen on validation rows: see "Defaults" in docs/training.md.
_BATCH_SIZE = 256
_EPOCHS, _SMALL_CORPUS_EPOCHS, _SMALL_CORPUS_ROWS = 5, 15, 3_000
_PATIENCE = 2
# Every row of a batch pushes on the head, but only a few on any one embedding. Were the head's
# steps not shrunk and capped, it and the table would feed each other until the loss overflowed.
_HEAD_RATE = 0.002
_LONGEST_HEAD_STEP = 0.05


def fill_defaults(settings: TrainSettings, manifest: Manifest) -> TrainSettings:
    labels = len(manifest.trained_labels)
    is_small = manifest.splits["train"].rows < _SMALL_CORPUS_ROWS
    return replace(
        settings,
        epochs=settings.epochs or (_SMALL_CORPUS_EPOCHS if is_small else _EPOCHS),
        patience=settings.patience or (None if settings.epochs else _PATIENCE),
        batch_size=settings.batch_size or _BATCH_SIZE,
        lr=settings.lr or round(min(max(math.sqrt(labels) / 4, 0.5), 4.0), 2),
        dim=settings.dim or min(max(labels, 16), 128),
    )


def check_fits_in_memory(settings: TrainSettings, manifest: Manifest, ranks: int) -> None:
    assert settings.dim
    # A table for each rank, and one more for the best epoch.
    needed = (ranks + 1) * manifest.vocab.size * settings.dim * 4
    if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise GramshardError(
            f"The embeddings would take {needed / 1e9:,.0f} GB, more than this machine has. "
            "Lower --dim or --nproc, or build with a lower --max-vocab."
        )


class FastText(nn.Module):
    # DDP leaves these alone: the table exchanges its own gradient, and the weights never change.
    OUTSIDE_DDP = ("table.weight", "feature_weights")

    def __init__(self, weights: torch.Tensor, table: torch.Tensor, labels: int) -> None:
        super().__init__()
        self.register_buffer("feature_weights", weights)
        self._host_weights = weights.numpy()
        self.table = nn.Embedding.from_pretrained(table, freeze=False)
        self.head = nn.Linear(table.shape[1], labels)
        self.world_size = 1

    @classmethod
    def untrained(cls, dataset: Dataset, dim: int, seed: int) -> Self:
        vocabulary, labels = dataset.vocabulary(), len(dataset.manifest.trained_labels)
        weights = torch.from_numpy(feature_weights(vocabulary, dataset.split("train").rows))
        model = cls(weights, torch.zeros(len(vocabulary), dim), labels)
        # Each label starts with a direction of unit length, as far from the others as can be.
        gain, generator = math.sqrt(max(1, labels / dim)), torch.Generator().manual_seed(seed)
        nn.init.orthogonal_(model.head.weight, gain, generator)
        nn.init.zeros_(model.head.bias)
        return model

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor]) -> Self:
        model = cls(tensors["feature_weights"], tensors["table.weight"], len(tensors["head.bias"]))
        model.load_state_dict(tensors, assign=True)
        return model

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Bags:
        """The model's input, made on the host."""
        return make_bags(tokens, bigrams, self._host_weights)

    def forward(self, bags: Bags) -> torch.Tensor:
        logits: torch.Tensor = self.head(sum_embeddings(self.table.weight, bags, self.world_size))
        return logits  # [rows, labels]

    @torch.no_grad()
    def descend(self, lr: float, decay: float) -> None:
        """One step of SGD, which touches only the embeddings that the batch used."""
        table = self.table.weight
        assert table.grad is not None
        table.add_(table.grad, alpha=-lr * decay)
        gradients = [(p, p.grad) for p in self.head.parameters() if p.grad is not None]
        norm = nn.utils.get_total_norm([gradient for _, gradient in gradients])
        rate = (_LONGEST_HEAD_STEP / norm).clamp(max=lr * _HEAD_RATE) * decay
        for parameter, gradient in gradients:
            parameter.sub_(gradient * rate)
