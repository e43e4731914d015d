"""A sum of embeddings whose gradient is sparse, and is averaged over ranks without all-reduce.

NCCL cannot all-reduce a sparse tensor. The gradient is fully described by a batch's bags and one
vector for each row, so the ranks gather those, as dense tensors, and each expands the whole.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import embedding_bag

from gramshard.inference.bags import Bags
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.layers.damping import Damping

_LINE = 16  # floats in a cache line

# torch 2.11 gives this warning even to a caller that says `check_invariants=False`.
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly", module=__name__)


class TensorBags(NamedTuple):
    ids: torch.Tensor  # [features]
    weights: torch.Tensor  # [features]
    offsets: torch.Tensor  # [rows + 1]

    @classmethod
    def of(cls, bags: Bags) -> "TensorBags":
        return cls(*map(torch.from_numpy, bags))


class SparseEmbedding(nn.Module):
    """Embeddings, unset at first. Each rank must call `backward`, even with no rows."""

    sparse = True  # as `nn.Embedding` says it

    def __init__(self, ids: int, dim: int) -> None:
        super().__init__()
        # NumPy asks for huge pages and torch does not. They save a seventh of the fused step.
        room = torch.from_numpy(np.empty(ids * dim + _LINE, np.float32))
        start = -room.data_ptr() // room.itemsize % _LINE
        self.weight = nn.Parameter(
            torch.from_numpy(room.numpy()[start:][: ids * dim]).view(ids, dim)
        )
        self.world_size = 1
        self.damping: Damping | None = None

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """A vector for each id, in their shape."""
        offsets = torch.arange(ids.numel() + 1, dtype=torch.int32, device=ids.device)
        alone = TensorBags(ids.flatten().int(), torch.ones(ids.numel(), device=ids.device), offsets)
        return self.sum(alone).view(*ids.shape, self.weight.shape[1])

    def sum(self, bags: TensorBags) -> torch.Tensor:
        """[rows, dim]"""
        sums: torch.Tensor = _SumEmbeddings.apply(self.weight, bags, self)  # type: ignore[no-untyped-call]
        return sums


class _SumEmbeddings(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: torch.Tensor, bags: TensorBags, layer: SparseEmbedding
    ) -> torch.Tensor:
        ctx.bags, ctx.shape = bags, table.shape
        ctx.world_size, ctx.damping = layer.world_size, layer.damping
        return embedding_bag(
            bags.ids,
            table.detach(),  # which selects the kernel that keeps nothing for a backward pass
            bags.offsets,
            mode="sum",
            per_sample_weights=bags.weights,
            include_last_offset=True,
        )

    @staticmethod
    def backward(ctx: Any, row_gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        bags = ctx.bags
        parts = [bags.ids, bags.weights, bags.offsets.diff(), row_gradients.flatten()]
        if ctx.world_size > 1:
            parts[3] = parts[3] / ctx.world_size  # a mean over ranks, as DDP takes
            parts = all_gather_concat(parts, ctx.world_size)
        ids, weights, lengths, gradients = parts
        rows = torch.repeat_interleave(lengths, output_size=len(ids))
        gradients = gradients.view(-1, ctx.shape[1])
        if ctx.damping:
            gradients = gradients * ctx.damping(ids, weights, lengths, rows)[:, None]
        values = gradients.index_select(0, rows).mul_(weights[:, None])
        gradient = torch.sparse_coo_tensor(ids[None], values, ctx.shape, check_invariants=False)
        return gradient, None, None
