"""Calibrate a head on validation rows, so that 80% of predictions with 80% confidence are right.

The logits get one scale factor, and a shift that follows the labels' frequencies. Both are folded
into the head's weights, so serving has nothing more to do.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gramshard.runtime.ragged import Array
from gramshard.trainer.layers.heads import Head

_PRIOR_STD = 0.5  # how far a head is expected to be off, tuned on held-out rows
_MAX_STEPS, _TOLERANCE = 30, 1e-4
_LOGITS, _MIN_ROWS, _MAX_ROWS = 2**21, 256, 20_000
_PIECE_LOGITS = 2**19  # autograd keeps many copies of a piece, which should stay in the cache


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
    pieces = [piece for sample in samples for piece in _pieces(sample)]
    directions = head.shift_directions(label_rows).to(pieces[0].logits)

    def penalty(factors: Tensor) -> Tensor:
        scale, shifts = factors[0], factors[1:]
        return (scale - 1 - scale.log() + shifts.square().sum() / 2) / _PRIOR_STD**2

    def cost(piece: Sample, factors: Tensor) -> Tensor:
        logits = factors[0] * piece.logits + factors[1:] @ directions
        return head.loss_of(logits, *piece.targets) + penalty(factors) / len(pieces)

    start = torch.tensor([1.0] + [0.0] * len(directions)).to(directions)
    factors, least = _minimize([partial(cost, piece) for piece in pieces], start)
    weight = sum(float(x.targets[1].sum()) for x in samples)
    shift = (factors[1:] @ directions).float()
    return Calibration(float(factors[0]), shift, float(least - penalty(factors)) / (weight or 1))


def _pieces(sample: Sample) -> Iterator[Sample]:
    """Yield a few rows at a time, in double precision. A tree's flat logits are few anyway."""
    tensors = sample.logits.double(), *sample.targets
    if sample.logits.ndim == 1:
        yield Sample(tensors[0], tensors[1:])
        return
    rows = max(_PIECE_LOGITS // sample.logits.shape[1], 1)
    for logits, *targets in zip(*(x.split(rows) for x in tensors), strict=True):
        yield Sample(logits, targets)


def _minimize(costs: Sequence[Callable[[Tensor], Tensor]], point: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum of a sum of convex costs, and the sum there.

    This is Newton's method, with each step halved until it lowers the sum.
    """

    def value_and_step(point: Tensor) -> tuple[Tensor, Tensor]:
        terms = zip(*(_derivatives(cost, point) for cost in costs), strict=True)
        value, gradient, hessian = (torch.stack(x).sum(dim=0) for x in terms)
        return value, torch.linalg.solve_ex(hessian, gradient).result

    value, step = value_and_step(point)
    for _ in range(_MAX_STEPS):
        while step.abs().max() > _TOLERANCE:
            lower, next_step = value_and_step(point - step)
            if lower < value:
                point, value, step = point - step, lower, next_step
                break
            step = step.nan_to_num(0, 0, 0) / 2
    return point, value


@torch.enable_grad()
def _derivatives(cost: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cost at a point, with its gradient and its Hessian."""
    point = point.clone().requires_grad_()
    value = cost(point)
    (gradient,) = torch.autograd.grad(value, point, create_graph=True)
    hessian = [torch.autograd.grad(x, point, retain_graph=True)[0] for x in gradient]
    return value.detach(), gradient.detach(), torch.stack(hessian)
