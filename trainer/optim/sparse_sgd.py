"""fastText's SGD, whose learning rate applies to each row and not to the batch's mean."""

import torch
from torch import nn

from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.optimizers import Optimizer, merged_gradient

_HEAD_LR_SCALE = 0.002
_MAX_HEAD_STEP = 0.05


def head_lr(lr: float, gradient_norm: float) -> float:
    """Return the head's learning rate: `lr` scaled down, and capped so that no step is too long.

    Every row of a batch updates the head, but only a few update any one embedding. At the full
    learning rate, the head and the table would amplify each other until the loss overflowed.
    """
    return _HEAD_LR_SCALE * lr / max(1, _HEAD_LR_SCALE * lr * gradient_norm / _MAX_HEAD_STEP)


class SparseSGD(Optimizer):
    """Updates the head, and only those embeddings that the batch uses."""

    sums_rows = True

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._head = table.weight, [x for x in head.parameters() if x.requires_grad]

    @torch.no_grad()
    def step(self, lr: float, decay: float) -> None:
        assert self._table.grad is not None
        self._table.add_(self._table.grad, alpha=-lr * decay)
        if not self._head:
            return
        gradients = [merged_gradient(parameter) for parameter in self._head]
        norm = nn.utils.get_total_norm(gradients)
        # This is `head_lr` computed on the device, so that the host need not wait for the norm.
        step_size = (_MAX_HEAD_STEP / norm).clamp(max=lr * _HEAD_LR_SCALE) * decay
        for parameter, gradient in zip(self._head, gradients, strict=True):
            gradient.mul_(step_size)
            parameter.sub_(parameter.grad)  # type: ignore[arg-type]
