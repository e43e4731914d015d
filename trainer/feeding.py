"""Batches prepared ahead of the step, and moved to the device while it computes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from gramshard.trainer.batch import Batch
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.features import Bags
from gramshard.trainer.read_ahead import read_ahead
from gramshard.trainer.stream import ShardStream

_BATCHES_AHEAD = 4


class Step(NamedTuple):
    batch: Batch
    inputs: Bags
    labels: torch.Tensor


def feed(stream: ShardStream, model: FastText) -> Iterator[Step]:
    device = model.table.weight.device
    steps = (Step(b, model.prepare(b.tokens, b.bigrams), b.labels) for b in stream)
    if device.type == "cuda":
        return _copy_to_gpu(read_ahead(_pin(steps, device), _BATCHES_AHEAD), device)
    return read_ahead(steps, _BATCHES_AHEAD)


def _pin(steps: Iterator[Step], device: torch.device) -> Iterator[Step]:
    torch.cuda.set_device(device)  # a new thread starts on GPU 0
    for batch, inputs, labels in steps:
        yield Step(batch, Bags(*(tensor.pin_memory() for tensor in inputs)), labels.pin_memory())


def _copy_to_gpu(steps: Iterator[Step], device: torch.device) -> Iterator[Step]:
    """The host runs ahead of the GPU, so a copy on its own stream overlaps the step before."""
    copies, compute = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    for batch, inputs, labels in steps:
        with torch.cuda.stream(copies):
            moved = [tensor.to(device, non_blocking=True) for tensor in (*inputs, labels)]
        compute.wait_stream(copies)
        for tensor in moved:
            tensor.record_stream(compute)  # or its memory could go to the next copy too soon
        yield Step(batch, Bags(*moved[:-1]), moved[-1])
