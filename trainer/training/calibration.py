"""Fitting a head's confidence to validation rows, so that of answers given 80%, 80% are right.

The logits get one factor, and a shift that follows the labels' frequencies. Both are folded into
the head's weights, so serving has nothing more to do.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gramshard.runtime.ragged import Array
from gramshard.trainer.layers.heads import Head

# How far a head is expected to be off. It keeps a few rows from moving it much, and rows that are
# all right from moving it without end. Chosen on held-out rows.
_SPREAD = 0.5
_MOST_STEPS, _SETTLED = 30, 1e-4


def calibrate(head: Head, features: Tensor, targets: Sequence[Tensor], label_rows: Array) -> None:
    """`label_rows` are counts of the training rows."""
    with torch.no_grad():
        logits = head.logits(features, *targets).double()
    directions = head.shift_directions(label_rows).to(logits)

    def cost(factors: Tensor) -> Tensor:
        scale, shifts = factors[0], factors[1:]
        doubt = (scale - 1 - scale.log() + shifts.square().sum() / 2) / _SPREAD**2
        return head.loss_of(scale * logits + shifts @ directions, *targets) + doubt

    start = torch.tensor([1.0] + [0.0] * len(directions)).to(logits)
    factors = _minimize(cost, start)
    head.rescale(float(factors[0]), (factors[1:] @ directions).float())


@torch.enable_grad()
def _minimize(cost: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """Newton's method, for a convex cost. A step is halved until it helps."""
    for _ in range(_MOST_STEPS):
        value = cost(point.requires_grad_())
        (slope,) = torch.autograd.grad(value, point, create_graph=True)
        curve = torch.stack([torch.autograd.grad(x, point, retain_graph=True)[0] for x in slope])
        point, step = point.detach(), torch.linalg.solve_ex(curve, slope.detach()).result
        while step.abs().max() > _SETTLED and not cost(point - step) < value:
            step = step.nan_to_num(0, 0, 0) / 2
        if not step.abs().max() > _SETTLED:
            break
        point = point - step
    return point
