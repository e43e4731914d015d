"""Batches prepared ahead of the step, and moved to the device while it computes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from gramshard.runtime.threads import map_ahead
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.ragged import Array
from gramshard.trainer.batch import Batch
from gramshard.trainer.group import Group
from gramshard.trainer.models.base import Model, Tensors
from gramshard.trainer.models.fused_step import feeding_threads
from gramshard.trainer.stream import ShardStream

_BATCHES_AHEAD = 4


class Step(NamedTuple):
    batch: Batch
    inputs: Tensors
    targets: Tensors

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Step":
        return Step(self.batch, tuple(map(change, self.inputs)), tuple(map(change, self.targets)))


def stream_of(
    dataset: Dataset, split: str, batch_size: int, seed: int, group: Group
) -> ShardStream:
    return ShardStream(
        dataset.root, split, batch_size, seed, group.rank, group.size, dataset.cache_dir
    )


def feed(
    stream: ShardStream, model: Model, epoch: int | None, encoded: Array | None = None
) -> Iterator[Step]:
    """Given the rows' `encoded` vectors, those are the inputs."""

    def prepare(batch: Batch) -> Step:
        inputs, targets = model.example(batch, epoch)
        if encoded is not None:
            inputs = (torch.tensor(encoded[batch.rows.numpy()]),)
        if device.type != "cuda":
            return Step(batch, inputs, targets)
        torch.cuda.set_device(device)  # a new thread starts on GPU 0
        return Step(batch, inputs, targets).mapped(torch.Tensor.pin_memory)

    threads, device = 1 if model.PADS else feeding_threads(), model.device
    steps = map_ahead(prepare, stream, threads, depth=_BATCHES_AHEAD * threads)
    return _copy_to_gpu(steps, device) if device.type == "cuda" else steps


def _copy_to_gpu(steps: Iterator[Step], device: torch.device) -> Iterator[Step]:
    """The host runs ahead of the GPU, so a copy on its own stream overlaps the step before."""
    copies, compute = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for step in steps:
        with torch.cuda.stream(copies):
            moved = step.mapped(lambda tensor: tensor.to(device, non_blocking=True))
        compute.wait_stream(copies)
        for tensor in (*moved.inputs, *moved.targets):
            tensor.record_stream(compute)  # or its memory could go to the next copy too soon
        yield moved
