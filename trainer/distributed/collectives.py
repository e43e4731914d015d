"""Gather tensors whose length differs from rank to rank."""

import torch
import torch.distributed as dist
from torch.nn.functional import pad


def all_gather_concat(parts: list[torch.Tensor], world_size: int) -> list[torch.Tensor]:
    """Return each part concatenated over all ranks, in order. Parts are flat, of 4-byte types."""
    if world_size == 1:
        return parts
    # Sizes travel between hosts on gloo, so that no host waits for its GPU.
    rank_sizes = [s.tolist() for s in _gather(torch.tensor(list(map(len, parts))), world_size)]
    packed = torch.cat([part.view(torch.int32) for part in parts])
    padded = pad(packed, (0, max(map(sum, rank_sizes)) - len(packed)))
    gathered = zip(_gather(padded, world_size), rank_sizes, strict=True)
    by_rank = [data[: sum(sizes)].split(sizes) for data, sizes in gathered]
    by_part = zip(*by_rank, strict=True)
    return [torch.cat(pieces).view(part.dtype) for part, pieces in zip(parts, by_part, strict=True)]


def _gather(own: torch.Tensor, world_size: int) -> list[torch.Tensor]:
    gathered = [torch.empty_like(own) for _ in range(world_size)]
    dist.all_gather(gathered, own)
    return gathered
