"""fastText's SGD, with a rate for each row. It touches only the embeddings in use."""

import torch
from torch import nn

from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.optimizers import Optimizer, merged_gradient

# Every row of a batch pushes on the head, but only a few on any one embedding. Were the head's
# steps not shrunk and capped, it and the table would feed each other until the loss overflowed.
_HEAD_RATE = 0.002
_LONGEST_HEAD_STEP = 0.05


def head_rate(lr: float, gradient_norm: float) -> float:
    return _HEAD_RATE * lr / max(1, _HEAD_RATE * lr * gradient_norm / _LONGEST_HEAD_STEP)


class SparseSGD(Optimizer):
    sums_rows = True

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._head = table.weight, list(head.parameters())

    @torch.no_grad()
    def step(self, lr: float, decay: float) -> None:
        assert self._table.grad is not None
        self._table.add_(self._table.grad, alpha=-lr * decay)
        gradients = [merged_gradient(parameter) for parameter in self._head]
        norm = nn.utils.get_total_norm(gradients)
        # As `head_rate`, on the device, so that the host need not wait for the norm.
        rate = (_LONGEST_HEAD_STEP / norm).clamp(max=lr * _HEAD_RATE) * decay
        for parameter, gradient in zip(self._head, gradients, strict=True):
            gradient.mul_(rate)
            parameter.sub_(parameter.grad)  # type: ignore[arg-type]
