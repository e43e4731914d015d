"""The bag-of-words model."""

from typing import Any, ClassVar

from torch import Tensor

from gramshard.inference.bags import mean_bags
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding, TensorBags
from gramshard.trainer.models.base import Model, Spec, Tensors
from gramshard.trainer.models.pretrained_vectors import fill_table


class Bag(Model):
    """The mean of a row's token embeddings, followed by a linear layer."""

    DEFAULTS: ClassVar[dict[str, Any]] = {"dim": 32, "lr": 0.01, "vectors": None, "freeze": False}
    PADS, IS_LINEAR = False, True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.settings.dim
        self.table = SparseEmbedding(spec.vocabulary.first_bigram, spec.settings.dim)
        self.head = spec.head(spec.settings.dim)

    def initialize(self, dataset: Dataset) -> list[str]:
        return fill_table(self.table, self.spec, dataset)

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        return TensorBags.of(mean_bags(tokens))

    def encode(self, *inputs: Tensor) -> Tensor:
        return self.table.sum(TensorBags(*inputs))
