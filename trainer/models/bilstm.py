"""The bidirectional LSTM model."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gramshard.inference.bags import mean_bags
from gramshard.runtime.errors import require
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding, TensorBags
from gramshard.trainer.models.base import Model, Spec
from gramshard.trainer.models.pretrained_vectors import fill_table

_MAX_STEPS = 65_535  # the longest sequence that cuDNN takes in one call


class BiLstm(Model):
    """A bidirectional LSTM over a row's tokens, whose result never depends on the padding."""

    SCALES_OVER_GPUS = True
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "dim": 100,
        "layers": 1,
        "width": 128,
        "pooling": "mean",
        "dense": 0,
        "vectors": None,
        "freeze": False,
    }

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        require(settings.pooling != "cls", "--model bilstm takes --pooling mean or --pooling ends.")
        return super().defaults(settings, manifest)

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        dim, width, dense = spec.settings.dim, spec.settings.width, spec.settings.dense
        assert dim and width and spec.settings.layers
        self.table = SparseEmbedding(spec.vocabulary.first_bigram, dim)
        inputs = [dim] + [2 * width] * (spec.settings.layers - 1)
        self.forwards = nn.ModuleList(nn.LSTM(size, width) for size in inputs)
        self.backwards = nn.ModuleList(nn.LSTM(size, width) for size in inputs)
        pooled = 2 * width if spec.settings.pooling == "mean" else 4 * width
        self.dense = nn.Sequential(nn.Linear(pooled, dense), nn.ReLU()) if dense else nn.Identity()
        self.head = spec.head(dense or pooled)

    def initialize(self, dataset: Dataset) -> list[str]:
        return fill_table(self.table, self.spec, dataset)

    def encode(self, *inputs: Tensor) -> Tensor:
        """Return each row's pooled states.

        For the backward direction, each row is reversed within its length, so its padding still
        comes last. A packed sequence gives the same numbers, but takes four times as long on a CPU.
        """
        ids, lengths = inputs
        rows = torch.arange(len(ids), device=ids.device)
        positions = torch.arange(ids.shape[1], device=ids.device)[:, None]
        is_token = positions < lengths  # [width, rows]
        mirrored = torch.where(is_token, lengths - 1 - positions, positions)
        order = (mirrored * len(ids) + rows).flatten()

        def reverse(states: Tensor) -> Tensor:
            return states.flatten(0, 1).index_select(0, order).view_as(states)

        states = self.table(ids.T)
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            both = _run_lstm(forwards, states), reverse(_run_lstm(backwards, reverse(states)))
            states = torch.cat(both, dim=2)
        if self.spec.settings.pooling == "mean":
            pooled = (states * is_token[:, :, None]).sum(dim=0) / lengths[:, None]
        else:
            pooled = torch.cat([states[0], states[lengths - 1, rows]], dim=1)
        vectors: Tensor = self.dense(pooled)
        return vectors

    def embed_words(self, tokens: Ragged, subwords: Ragged) -> Tensor:
        return self.table.sum(TensorBags(*self.on_device(TensorBags.of(mean_bags(tokens)))))


def _run_lstm(lstm: nn.Module, inputs: Tensor) -> Tensor:
    """Return the LSTM's output at each step, splitting a sequence that is too long for cuDNN."""
    pieces, carried = [], None
    for piece in inputs.split(_MAX_STEPS):
        states, carried = lstm(piece, carried)
        pieces.append(states)
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]
