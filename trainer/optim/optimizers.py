"""Optimizers, learning rate schedules and clipping, all of which handle sparse gradients."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gramshard.schemas.train_settings import TrainSettings

_WEIGHT_DECAY = 0.01  # AdamW applies it only to matrices


class Optimizer:
    """What the training loop needs from an optimizer."""

    sums_rows = False  # if true, the gradient is of the rows' summed loss and not of their mean

    def step(self, lr: float, decay: float) -> None:
        """Update the weights, at a learning rate of `lr * decay`."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """Return the tensors to save in a checkpoint."""
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load the tensors that `state` returned."""


class TorchOptimizer(Optimizer):
    """torch's SGD, Adam or AdamW. With the last two, sparse tables use `SparseAdam`."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        tables = {id(x.weight) for x in model.modules() if getattr(x, "sparse", False) is True}
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        sparse, dense = ([p for p in trained if (id(p) in tables) is x] for x in (True, False))
        self._parts: list[torch.optim.Optimizer] = []
        if settings.optimizer == "sgd":
            self._parts.append(torch.optim.SGD(trained))
            return
        if sparse:
            self._parts.append(torch.optim.SparseAdam(sparse))
        if dense:
            decay = _WEIGHT_DECAY if settings.optimizer == "adamw" else 0.0
            groups = [
                {"params": [p for p in dense if p.ndim > 1], "weight_decay": decay},
                {"params": [p for p in dense if p.ndim <= 1], "weight_decay": 0.0},
            ]
            self._parts.append(torch.optim.AdamW(groups, fused=True))

    def step(self, lr: float, decay: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = lr * decay
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{parameter}.{name}": torch.as_tensor(value)
            for number, part in enumerate(self._parts)
            for parameter, values in part.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        saved: list[dict[int, dict[str, Any]]] = [{} for _ in self._parts]
        for key, tensor in state.items():
            number, parameter, name = key.split(".")
            value = int(tensor) if tensor.dtype == torch.int64 else tensor  # SparseAdam's step
            saved[int(number)].setdefault(int(parameter), {})[name] = value
        for part, values in zip(self._parts, saved, strict=True):
            part.load_state_dict(part.state_dict() | {"state": values})


def lr_factor(schedule: str, warmup: float, done: int, total: int) -> float:
    """Return the learning rate's multiplier once `done` of `total` updates are done.

    `warmup` is a share of the updates or, from 1, their number. The schedule takes the rest.
    """
    rising = min(math.ceil(warmup * total if warmup < 1 else warmup), total)
    if done < rising:
        return (done + 1) / (rising + 1)
    progress = (done - rising) / (total - rising)
    if schedule == "linear":
        return 1 - progress
    if schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1.0


def merged_gradient(parameter: nn.Parameter) -> Tensor:
    """Return the gradient's values, to read or scale in place. A sparse one is coalesced first."""
    assert parameter.grad is not None
    if not parameter.grad.is_sparse:
        return parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.values()


def clip_gradients(parameters: Iterable[nn.Parameter], max_norm: float) -> None:
    """Clip each parameter's gradient separately, to a norm of at most `max_norm`."""
    for parameter in parameters:
        if parameter.grad is not None:
            values = merged_gradient(parameter)
            values.mul_((max_norm / values.norm()).clamp(max=1))


def clip_global_norm(parameters: Iterable[nn.Parameter], max_norm: float) -> None:
    """Scale all gradients alike, so that together they have a norm of at most `max_norm`."""
    gradients = [merged_gradient(x) for x in parameters if x.grad is not None]
    torch._foreach_mul_(gradients, (max_norm / nn.utils.get_total_norm(gradients)).clamp(max=1))
