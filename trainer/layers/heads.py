"""Output layers, which turn a row's vector into its loss and its probabilities.

Targets are tuples of tensors, built on the host. The first holds each row's label or labels. The
second holds each row's weight in the loss, which is 0 for a label that training never saw. A linear
head may get a third, with each row's share of the margin.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gramshard.runtime.ragged import Array, Ragged
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.distributed.collectives import all_gather_concat


class Head(nn.Module):
    """The output layer of a model. `Spec.head` creates the right kind."""

    class_weights: Tensor  # they bear on which label is predicted, and not on the probabilities

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.labels = labels
        self.register_buffer("class_weights", torch.ones(labels), persistent=False)

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Initialize the head before training, from each label's count of training rows."""

    def set_margin(self, margin: float, label_rows: Array) -> None:
        """Make training ask that a true label's logit lead by this much more."""
        raise NotImplementedError

    def spread(self) -> None:
        """Give each output a direction of unit length, as far from the others as possible."""
        raise NotImplementedError

    def start_step(self, seed: int, step: int) -> None:
        """Make any random choices for this training step. They are the same on every rank."""

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        """Return the targets for rows with these label ids."""
        is_known = (labels.values >= 0) & (labels.values < self.labels)
        known = np.where(is_known, labels.values, 0).astype(np.int64)
        return self.completed(torch.from_numpy(known), torch.from_numpy(is_known).float())

    def targets_of(self, batch: Batch) -> tuple[Tensor, ...]:
        """Return the targets for a batch."""
        return self.targets(batch.label_sets)

    def completed(self, labels: Tensor, *numbers: Tensor) -> tuple[Tensor, ...]:
        """Return all the targets, given the labels and those that hold a float for each row."""
        return labels, *numbers

    def gather_targets(
        self, parts: list[Tensor], targets: Sequence[Tensor], ranks: int
    ) -> tuple[list[Tensor], tuple[Tensor, ...]]:
        """Return flat `parts` and the targets, each joined over all ranks in one exchange."""
        labels, numbers = targets[0], [x for x in targets[1:] if x.is_floating_point()]
        flat = labels.flatten() if labels.is_floating_point() else labels.int()
        gathered = all_gather_concat([*parts, flat, *numbers], ranks)
        flat, *numbers = gathered[len(parts) :]
        labels = flat.to(labels.dtype).view(-1, *labels.shape[1:])
        return gathered[: len(parts)], self.completed(labels, *numbers)

    def logits(self, features: Tensor, *targets: Tensor) -> Tensor:
        """Return the logits that the loss on these targets needs."""
        raise NotImplementedError

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        """Return the loss of these logits, summed over the rows."""
        raise NotImplementedError

    def loss(self, features: Tensor, *targets: Tensor) -> Tensor:
        """Return the loss of these row vectors, summed over the rows."""
        return self.loss_of(self.logits(features, *targets), *targets)

    def shift_directions(self, label_rows: Array) -> Tensor:
        """Return the directions in which calibration may move the bias: `[directions, labels]`."""
        return torch.zeros(0, 1)

    def rescale(self, scale: float, shift: Tensor) -> None:
        """Change the weights so that the logits become `scale * logits + shift`."""
        raise NotImplementedError

    def probabilities(self, features: Tensor) -> Tensor:
        """Return each label's probability, shaped `[rows, labels]`."""
        raise NotImplementedError

    def score(self, features: Tensor, *targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each row's predicted label is correct, and the summed loss."""
        predicted = (self.probabilities(features) * self.class_weights).argmax(dim=1)
        return predicted == targets[0], self.loss(features, *targets)


class LinearHead(Head):
    """A linear layer, whose subclasses differ in their loss."""

    margins: Tensor  # in training, a true label's logit is lowered by its margin

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(labels)
        bound = 1 / math.sqrt(width)
        self.weight = nn.Parameter(torch.empty(labels, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.register_buffer("margins", torch.zeros(labels), persistent=False)

    def spread(self) -> None:
        nn.init.orthogonal_(self.weight, math.sqrt(max(1, self.labels / self.weight.shape[1])))

    def logits(self, features: Tensor, *targets: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)

    def shift_directions(self, label_rows: Array) -> Tensor:
        frequencies = torch.from_numpy(np.log1p(label_rows))
        return (frequencies - frequencies.mean())[None]

    @torch.no_grad()
    def rescale(self, scale: float, shift: Tensor) -> None:
        self.weight.mul_(scale)
        self.bias.mul_(scale).add_(shift.to(self.bias.device))


class Softmax(LinearHead):
    """A linear layer and a softmax, for rows that have exactly one label."""

    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Start the bias at the class priors.

        Otherwise common words would learn them, and a text without those would favour rare labels.
        """
        odds = np.log1p(label_rows)
        self.bias.copy_(torch.from_numpy(odds - odds.mean()))

    def set_margin(self, margin: float, label_rows: Array) -> None:
        """Give rarer labels a wider margin, since their few rows show less of where they lie."""
        self.margins.copy_(
            torch.from_numpy(margin + np.log((label_rows.max() + 1) / (label_rows + 1)))
        )

    def loss(self, features: Tensor, *targets: Tensor) -> Tensor:
        logits, labels = self.logits(features), targets[0][:, None]
        if len(targets) > 2:
            margins = self.margins[labels] * targets[2][:, None]
            logits = logits.scatter_add(1, labels, -margins.to(logits.dtype))
        return self.loss_of(logits, *targets[:2])

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        labels, weights = targets
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return (losses * weights).sum()

    def probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(dim=1)

    def score(self, features: Tensor, *targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.logits(features)
        predicted = (logits + self.class_weights.log()).argmax(dim=1)
        return predicted == targets[0], self.loss_of(logits, *targets)


class Sigmoids(LinearHead):
    """The multi-label head: a linear layer, and an independent sigmoid for each label."""

    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Start the bias at the class priors, to save learning that most labels are absent."""
        self.bias.copy_(torch.from_numpy(np.log((label_rows + 1) / (rows - label_rows + 1))))

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        is_known = labels.values < self.labels
        present = np.zeros((len(labels), self.labels), np.float32)
        present[labels.value_rows()[is_known], labels.values[is_known]] = 1
        return torch.from_numpy(present), torch.ones(len(labels))

    def set_margin(self, margin: float, label_rows: Array) -> None:
        self.margins.fill_(margin)

    def loss(self, features: Tensor, *targets: Tensor) -> Tensor:
        logits = self.logits(features)
        if len(targets) > 2:
            logits = logits - self.margins * targets[0] * targets[2][:, None]
        return self.loss_of(logits, *targets[:2])

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        present, weights = targets
        present = present.to(torch.promote_types(present.dtype, logits.dtype))
        return functional.binary_cross_entropy_with_logits(
            logits, present, weights[:, None], reduction="sum"
        )

    def shift_directions(self, label_rows: Array) -> Tensor:
        return torch.cat([super().shift_directions(label_rows), torch.ones(1, self.labels)])

    def probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).sigmoid()

    def score(self, features: Tensor, *targets: Tensor) -> tuple[Tensor, Tensor]:
        """Count a row without labels as correct if every probability is below one half."""
        logits = self.logits(features)
        highest, likeliest = logits.max(dim=1, keepdim=True)
        has_labels = targets[0].sum(dim=1, keepdim=True) > 0
        is_right = torch.where(has_labels, targets[0].gather(1, likeliest) > 0, highest < 0)
        return is_right[:, 0], self.loss_of(logits, *targets)


class Regression(LinearHead):
    """A linear layer with one output and a squared loss. It learns standardized targets."""

    moments: Tensor  # the training targets' mean and standard deviation

    def __init__(self, width: int) -> None:
        super().__init__(width, 1)
        self.register_buffer("moments", torch.tensor([0.0, 1.0]))

    def targets_of(self, batch: Batch) -> tuple[Tensor, ...]:
        mean, std = self._moments_on_host
        return ((batch.targets - mean) / std)[:, None], torch.ones(len(batch.targets))

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        values, weights = targets
        return ((logits - values)[:, 0].square() * weights).sum() / 2

    def shift_directions(self, label_rows: Array) -> Tensor:
        return torch.ones(1, 1)

    def probabilities(self, features: Tensor) -> Tensor:
        """Return the predicted values, in the targets' own units, shaped `[rows, 1]`."""
        return self.logits(features) * self.moments[1] + self.moments[0]

    def score(self, features: Tensor, *targets: Tensor) -> tuple[Tensor, Tensor]:
        return features.new_zeros(len(features), dtype=torch.bool), self.loss(features, *targets)

    @cached_property
    def _moments_on_host(self) -> list[float]:
        return self.moments.tolist()
