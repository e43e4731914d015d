"""A sum of embeddings whose sparse gradient is averaged over ranks without an all-reduce.

NCCL cannot all-reduce a sparse tensor. But a batch's bags and one vector for each row fully
describe the gradient, so the ranks gather those as dense tensors, and each rebuilds the gradient.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import embedding_bag

from gramshard.inference.bags import Bags
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.layers.damping import Averaging, Damping

_CACHE_LINE = 16  # floats in a cache line

# torch 2.11 gives this warning even to a caller that says `check_invariants=False`.
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly", module=__name__)


class TensorBags(NamedTuple):
    """Each row's ids and their weights, in the form that `embedding_bag` takes."""

    ids: torch.Tensor  # [features]
    weights: torch.Tensor  # [features]
    offsets: torch.Tensor  # [rows + 1]

    @classmethod
    def of(cls, bags: Bags) -> "TensorBags":
        return cls(*map(torch.from_numpy, bags))


class SparseEmbedding(nn.Module):
    """An embedding table with a sparse gradient. Its weights start uninitialized.

    Every rank must call `backward`, even if it has no rows.
    """

    sparse = True  # the attribute that marks a sparse `nn.Embedding`

    def __init__(self, ids: int, dim: int) -> None:
        super().__init__()
        # NumPy asks for huge pages and torch does not. They save a seventh of the fused step.
        buffer = torch.from_numpy(np.empty(ids * dim + _CACHE_LINE, np.float32))
        start = -buffer.data_ptr() // buffer.itemsize % _CACHE_LINE
        aligned = torch.from_numpy(buffer.numpy()[start:][: ids * dim])
        self.weight = nn.Parameter(aligned.view(ids, dim))
        self.world_size = 1
        self.damping: Damping | None = None
        self.averaging: Averaging | None = None

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return each id's embedding, shaped `[*ids.shape, dim]`."""
        offsets = torch.arange(ids.numel() + 1, dtype=torch.int32, device=ids.device)
        bags = TensorBags(ids.flatten().int(), torch.ones(ids.numel(), device=ids.device), offsets)
        return self.sum(bags).view(*ids.shape, self.weight.shape[1])

    def sum(self, bags: TensorBags) -> torch.Tensor:
        """Return the weighted sum of each bag's embeddings, shaped `[rows, dim]`."""
        sums: torch.Tensor = _SumEmbeddings.apply(self.weight, bags, self)  # type: ignore[no-untyped-call]
        return sums


class _SumEmbeddings(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: torch.Tensor, bags: TensorBags, layer: SparseEmbedding
    ) -> torch.Tensor:
        ctx.bags, ctx.shape = bags, table.shape
        ctx.world_size, ctx.damping, ctx.averaging = (
            layer.world_size,
            layer.damping,
            layer.averaging,
        )
        ids, weights, offsets = bags
        table = table.detach()  # this selects the kernel that keeps nothing for a backward pass
        return embedding_bag(
            ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    @staticmethod
    def backward(ctx: Any, row_gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        bags = ctx.bags
        parts = [bags.ids, bags.weights, bags.offsets.diff(), row_gradients.flatten()]
        if ctx.world_size > 1:
            parts[3] = parts[3] / ctx.world_size  # DDP also takes the mean over ranks
            parts = all_gather_concat(parts, ctx.world_size)
        ids, weights, lengths, gradients = parts
        rows = torch.repeat_interleave(lengths, output_size=len(ids))
        gradients = gradients.view(-1, ctx.shape[1])
        if ctx.damping:
            gradients = gradients * ctx.damping(ids, weights, lengths, rows)[:, None]
        if ctx.averaging:
            weights = weights * ctx.averaging(ids)
        values = gradients.index_select(0, rows).mul_(weights[:, None])
        gradient = torch.sparse_coo_tensor(ids[None], values, ctx.shape, check_invariants=False)
        return gradient, None, None
