"""Calibrate a head on validation rows, so that 80% of predictions with 80% confidence are right.

The logits get one scale factor, and a shift that follows the labels' frequencies. Both are folded
into the head's weights, so serving has nothing more to do.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gramshard.runtime.ragged import Array
from gramshard.trainer.layers.heads import Head

_PRIOR_STD = 0.5  # how far a head is expected to be off, tuned on held-out rows
_MAX_STEPS, _TOLERANCE = 30, 1e-4
_LOGITS, _MIN_ROWS, _MAX_ROWS = 2**21, 256, 20_000


class Sample(NamedTuple):
    """A model's logits for rows that it did not train on, with their targets."""

    logits: Tensor
    targets: Sequence[Tensor]


class Calibration(NamedTuple):
    """The arguments of `Head.rescale`, and the mean loss that the samples have with them."""

    scale: float
    shift: Tensor
    loss: float


def sample_size(head: Head) -> int:
    """Return the most rows that a sample needs, which is fewer the more labels there are."""
    return min(max(_LOGITS // head.labels, _MIN_ROWS), _MAX_ROWS)


def fit_calibration(head: Head, samples: Sequence[Sample], label_rows: Array) -> Calibration:
    """Return the calibration that fits these rows. `label_rows` is each label's count of rows.

    A penalty on the change keeps a few rows from moving the head much, and keeps rows that are all
    predicted correctly from moving it without limit.
    """
    samples = [Sample(logits.double(), targets) for logits, targets in samples]
    directions = head.shift_directions(label_rows).to(samples[0].logits)

    def penalty(factors: Tensor) -> Tensor:
        scale, shifts = factors[0], factors[1:]
        return (scale - 1 - scale.log() + shifts.square().sum() / 2) / _PRIOR_STD**2

    def cost(factors: Tensor) -> Tensor:
        shift = factors[1:] @ directions
        losses = [head.loss_of(factors[0] * x.logits + shift, *x.targets) for x in samples]
        return torch.stack(losses).sum() + penalty(factors)

    factors, least = _minimize(cost, torch.tensor([1.0] + [0.0] * len(directions)).to(directions))
    weight = sum(float(x.targets[1].sum()) for x in samples)
    shift = (factors[1:] @ directions).float()
    return Calibration(float(factors[0]), shift, float(least - penalty(factors)) / (weight or 1))


@torch.enable_grad()
def _minimize(cost: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum of a convex cost, and the cost there.

    This is Newton's method, with each step halved until it lowers the cost.
    """
    value = cost(point.requires_grad_())
    for _ in range(_MAX_STEPS):
        (gradient,) = torch.autograd.grad(value, point, create_graph=True)
        hessian = [torch.autograd.grad(x, point, retain_graph=True)[0] for x in gradient]
        step = torch.linalg.solve_ex(torch.stack(hessian), gradient.detach()).result
        while step.abs().max() > _TOLERANCE:
            moved = (point.detach() - step).requires_grad_()
            if (lower := cost(moved)) < value:
                point, value = moved, lower
                break
            step = step.nan_to_num(0, 0, 0) / 2
        else:
            break
    return point.detach(), value.detach()
