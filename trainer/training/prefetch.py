"""Prepare batches ahead of the step, and copy them to the device while it computes."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch

from gramshard.runtime.ragged import Array
from gramshard.runtime.threads import map_ahead
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.data.stream import ShardStream
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model, Tensors
from gramshard.trainer.optim.fused_step import prefetch_threads

_BATCHES_AHEAD = 4


class PreparedBatch(NamedTuple):
    """A batch, with the arguments of `Model.encode` and the head's targets."""

    batch: Batch
    inputs: Tensors
    targets: Tensors

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "PreparedBatch":
        """Return a copy with `change` applied to each input and target."""
        inputs, targets = tuple(map(change, self.inputs)), tuple(map(change, self.targets))
        return PreparedBatch(self.batch, inputs, targets)


def open_stream(
    dataset: Dataset,
    split: str,
    batch_size: int | None,
    seed: int,
    group: ProcessGroup,
    max_tokens: int | None = None,
) -> ShardStream:
    """Return this rank's stream of a split. A token budget takes the place of the batch size."""
    root, cache_dir, rows = dataset.root, dataset.cache_dir, None if max_tokens else batch_size
    return ShardStream(root, split, rows, seed, group.rank, group.size, cache_dir, max_tokens)


def mean_weight(manifest: Manifest) -> float | None:
    """Return the mean weight of the training rows, or None if rows have no weights."""
    train = manifest.splits["train"]
    return train.weight_sum and train.weight_sum / train.rows


def prepare(
    batch: Batch, model: Model, epoch: int | None, encoded: Array | None, mean_weight: float | None
) -> PreparedBatch:
    """Return a batch's tensors on the host. `encoded` row vectors, if given, are the inputs.

    If the rows have weights, `mean_weight` is the one that counts as one row.
    """
    inputs, targets = model.example(batch, epoch)
    if mean_weight:
        most = math.inf if epoch is None else model.max_row_weight
        weights = (batch.weights / mean_weight).clamp(max=most)
        targets = targets[0], targets[1] * weights, *targets[2:]
    if encoded is not None:
        inputs = (torch.tensor(encoded[batch.rows.numpy()]),)
    return PreparedBatch(batch, inputs, targets)


def prefetch(
    stream: Iterable[Batch],
    model: Model,
    epoch: int | None,
    encoded: Array | None = None,
    mean_weight: float | None = None,
) -> Iterator[PreparedBatch]:
    """Yield the batches on the model's device, each as `prepare` makes it."""

    def prepare_for_device(batch: Batch) -> PreparedBatch:
        prepared = prepare(batch, model, epoch, encoded, mean_weight)
        if device.type != "cuda":
            return prepared
        torch.cuda.set_device(device)  # a new thread starts on GPU 0
        return prepared.mapped(torch.Tensor.pin_memory)

    threads, device = 1 if model.PADS else prefetch_threads(), model.device
    steps = map_ahead(prepare_for_device, stream, threads, depth=_BATCHES_AHEAD * threads)
    return _copy_to_gpu(steps, device) if device.type == "cuda" else steps


def _copy_to_gpu(steps: Iterator[PreparedBatch], device: torch.device) -> Iterator[PreparedBatch]:
    """Copy on a separate CUDA stream. The host runs ahead, so a copy overlaps the previous step."""
    copies, compute = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for step in steps:
        with torch.cuda.stream(copies):
            moved = step.mapped(lambda tensor: tensor.to(device, non_blocking=True))
        compute.wait_stream(copies)
        for tensor in (*moved.inputs, *moved.targets):
            tensor.record_stream(compute)  # or its memory could go to the next copy too soon
        yield moved
