"""fastText's SGD, whose learning rate applies to each row and not to the batch's mean."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sampled_softmax import SampledSoftmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.optimizers import Optimizer, merged_gradient


class Pace(NamedTuple):
    """How fast a head learns: at a share of the table's rate, and by steps of a limited length.

    Every row of a batch updates the head, but only a few update any one embedding. At the full
    learning rate, the head and the table would amplify each other until the loss overflowed.
    """

    share: float
    longest_step: float

    def lr(self, lr: float, gradient_norm: Any) -> Any:
        """Return the head's learning rate for a norm, or for each of an array of them."""
        return self.share * lr / np.maximum(1, self.share * lr * gradient_norm / self.longest_step)

    def lr_on_device(self, lr: float, gradient_norm: Tensor) -> Tensor:
        """Return the same as `lr`, without making the host wait for the norm."""
        return (self.longest_step / gradient_norm).clamp(max=self.share * lr)


HEAD_PACE = Pace(0.002, 0.05)  # for a head as a whole
LABEL_PACE = Pace(0.003, 0.1)  # for each label of a sampled softmax, which few steps reach


class SparseSGD(Optimizer):
    """Updates the head, and only those embeddings that the batch uses."""

    sums_rows = True

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._head = table.weight, [x for x in head.parameters() if x.requires_grad]
        self._is_sampled = isinstance(head, SampledSoftmax)

    @torch.no_grad()
    def step(self, lr: float, decay: float) -> None:
        assert self._table.grad is not None
        self._table.add_(self._table.grad, alpha=-lr * decay)
        if not self._head:
            return
        gradients = [merged_gradient(parameter) for parameter in self._head]
        if self._is_sampled:
            sizes = LABEL_PACE.lr_on_device(lr, gradients[0].norm(dim=1))
        else:
            sizes = HEAD_PACE.lr_on_device(lr, nn.utils.get_total_norm(gradients))
        for parameter, gradient in zip(self._head, gradients, strict=True):
            gradient.t().mul_(sizes * decay)  # the last axis is then the labels'
            parameter.sub_(parameter.grad)  # type: ignore[arg-type]
