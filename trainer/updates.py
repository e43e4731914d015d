"""Rate schedules, and gradient clipping that copes with sparse gradients as torch's does not."""

import math
from collections.abc import Iterable

import torch


def rate_decay(schedule: str, progress: float) -> float:
    """The share of the first step's rate that applies once `progress` of all steps are done."""
    if schedule == "linear":
        return 1 - progress
    if schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1.0


def clip_gradients(parameters: Iterable[torch.nn.Parameter], longest: float) -> None:
    """Shorten each parameter's gradient, by itself, to a norm of at most `longest`."""
    for parameter in parameters:
        if parameter.grad is None:
            continue
        values = parameter.grad
        if values.is_sparse:  # an id's entries must be added up before they are squared
            parameter.grad = values.coalesce()
            values = parameter.grad.values()
        values.mul_((longest / values.norm()).clamp(max=1))
