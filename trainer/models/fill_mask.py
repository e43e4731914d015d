"""The same encoder, with a head over its vocabulary that restores masked pieces."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.hashing import random_ints, splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.heads import Head, Softmax
from gramshard.trainer.models.base import Tensors
from gramshard.trainer.models.bert import Bert

_MASKED_SHARE = 0.15


class FillMask(Bert):
    DEFAULTS: ClassVar[dict[str, Any]] = Bert.DEFAULTS | {"mask_position": None}

    def _make_head(self, width: int) -> Head:
        if self.rules.mask is None:
            raise GramshardError("This tokenizer has no mask token, so there is none to fill.")
        return Softmax(width, self.spec.vocabulary.first_bigram)

    @torch.no_grad()
    def initialize(self, dataset: Dataset) -> list[str]:
        remarks = super().initialize(dataset)
        # A piece's output starts as its embedding, so one that no row masks can still be answered.
        embeddings = self.encoder.get_input_embeddings().weight[: self.head.labels]
        assert isinstance(self.head, Softmax)
        if embeddings.shape == self.head.weight.shape:
            self.head.weight.copy_(embeddings)
        return remarks

    @property
    def is_fixed(self) -> bool:
        return super().is_fixed and self.spec.settings.mask_position is not None

    def example(self, batch: Batch, epoch: int | None) -> tuple[Tensors, Tensors]:
        return self.masked(batch.tokens, batch.rows.numpy(), epoch)

    def masked(self, tokens: Ragged, numbers: Array, epoch: int | None) -> tuple[Tensors, Tensors]:
        """The masks follow from the rows' numbers, so batches and ranks make no difference."""
        tokens = self.fitted(tokens)
        rows, places = self._choose(tokens, numbers, epoch)
        ids, lengths = self.prepare(tokens, tokens)
        pieces = ids[rows, places]
        ids[rows, places] = int(self.rules.mask or 0)
        # Each row weighs 1, however many masks it has; or 0, if it has only its markers.
        has_pieces = tokens.lengths[rows] > sum(self.rules.markers)
        weights = (has_pieces / np.bincount(rows)[rows]).astype(np.float32)
        inputs = ids, lengths, torch.from_numpy(rows), torch.from_numpy(places)
        return inputs, (pieces, torch.from_numpy(weights))

    def encode(self, *inputs: Tensor) -> Tensor:
        """[masks, width]; or, given no masks, a vector for each row."""
        ids, lengths, *masks = inputs
        return self.states(ids, lengths)[tuple(masks) or (slice(None), 0)]

    def _choose(self, tokens: Ragged, numbers: Array, epoch: int | None) -> tuple[Array, Array]:
        """At least one place in each row, and never a marker if the row has more."""
        first, ends = self.rules.markers[0], tokens.lengths - self.rules.markers[1]
        if (position := self.spec.settings.mask_position) is not None:
            return np.arange(len(tokens)), np.clip(ends - 1, 0, position)
        rows = tokens.value_rows()
        places = np.arange(len(rows)) - tokens.offsets[rows]
        seed = np.uint64(random_ints(1, self.spec.settings.seed, "masks", str(epoch))[0])
        chances = (
            splitmix64(splitmix64(numbers)[rows] + seed + places.astype(np.uint64)) >> 11
        ) / 2**53
        chances[(places < first) | (places >= ends[rows])] = 2
        is_masked = chances < _MASKED_SHARE
        is_masked[np.lexsort((chances, rows))[tokens.offsets[:-1][tokens.lengths > 0]]] = True
        return rows[is_masked], places[is_masked]
