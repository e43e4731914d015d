"""Output layers: from a row's vector to its loss and its probabilities.

Targets are made on the host. The first of them has an entry for each row, and the second is its
weight in the loss, which is 0 for a label that training never saw.
"""

import heapq
import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding


class Head(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.labels = labels
        self.class_weights = np.ones(labels, np.float32)

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Called once, before training."""

    def spread(self) -> None:
        """Give each output a direction of unit length, as far from the others as can be."""
        raise NotImplementedError

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        is_known = (labels.values >= 0) & (labels.values < self.labels)
        known = np.where(is_known, labels.values, 0).astype(np.int64)
        return torch.from_numpy(known), torch.from_numpy(self.class_weights[known] * is_known)

    def logits(self, features: Tensor, *targets: Tensor) -> Tensor:
        """Those that the loss on these targets needs."""
        raise NotImplementedError

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, features: Tensor, *targets: Tensor) -> Tensor:
        return self.loss_of(self.logits(features, *targets), *targets)

    def shift_directions(self, label_rows: Array) -> Tensor:
        """[directions, labels]: the ways in which calibration may move the bias."""
        return torch.zeros(0, 1)

    def rescale(self, scale: float, shift: Tensor) -> None:
        """From now on the logits are `scale * logits + shift`."""
        raise NotImplementedError

    def probabilities(self, features: Tensor) -> Tensor:
        """[rows, labels]"""
        raise NotImplementedError

    def hits(self, features: Tensor, *targets: Tensor) -> Tensor:
        """For each row, whether the likeliest label is right."""
        return (self.probabilities(features).argmax(dim=1) == targets[0]) & (targets[1] > 0)


class _Linear(Head):
    def __init__(self, width: int, labels: int) -> None:
        super().__init__(labels)
        bound = 1 / math.sqrt(width)
        self.weight = nn.Parameter(torch.empty(labels, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(labels))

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
        self.bias.mul_(scale).add_(shift)


class Softmax(_Linear):
    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Or common words would learn it, and a text without them would favour the rare labels."""
        odds = np.log1p(label_rows) + np.log(self.class_weights)
        self.bias.copy_(torch.from_numpy(odds - odds.mean()))

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        labels, weights = targets
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return (losses * weights).sum()

    def probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(dim=1)


class Sigmoids(_Linear):
    """For several labels to a row: each is judged by itself."""

    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Or the first steps would go to learning that most labels are absent."""
        self.bias.copy_(torch.from_numpy(np.log((label_rows + 1) / (rows - label_rows + 1))))

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        known = labels.keep_values(labels.values < self.labels)
        present = np.zeros((len(labels), self.labels), np.float32)
        present[known.value_rows(), known.values] = 1
        return (
            torch.from_numpy(present),
            torch.ones(len(labels)),
            torch.from_numpy(self.class_weights),
        )

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        present, weights, class_weights = targets
        present = present.to(torch.promote_types(present.dtype, logits.dtype))
        return functional.binary_cross_entropy_with_logits(
            logits, present, weights[:, None], pos_weight=class_weights, reduction="sum"
        )

    def shift_directions(self, label_rows: Array) -> Tensor:
        return torch.cat([super().shift_directions(label_rows), torch.ones(1, self.labels)])

    def probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).sigmoid()

    def hits(self, features: Tensor, *targets: Tensor) -> Tensor:
        """A row without labels is right if none is likelier than not."""
        highest, likeliest = self.logits(features).max(dim=1, keepdim=True)
        has_labels = targets[0].sum(dim=1, keepdim=True) > 0
        is_right = torch.where(has_labels, targets[0].gather(1, likeliest) > 0, highest < 0)
        return is_right[:, 0] & (targets[1] > 0)


class HierarchicalSoftmax(Head):
    """Labels are the leaves of a Huffman tree. A row's loss takes only the turns on its path.

    Turn `2n` leaves node `n` one way and `2n + 1` the other. The last node is the root.
    """

    turns: Tensor  # the one that leads to each label, and then to each node but the root

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(labels)
        self.nodes = SparseEmbedding(labels - 1, width)
        self.register_buffer("turns", torch.zeros(2 * labels - 2, dtype=torch.int64))

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        waiting = sorted(zip(label_rows.tolist(), range(self.labels), strict=True))
        turns = [0] * len(self.turns)
        for node in range(self.labels - 1):
            (left_rows, left), (right_rows, right) = heapq.heappop(waiting), heapq.heappop(waiting)
            turns[left], turns[right] = 2 * node, 2 * node + 1
            heapq.heappush(waiting, (left_rows + right_rows, self.labels + node))
        self.turns.copy_(torch.tensor(turns))
        self.spread()

    @torch.no_grad()
    def spread(self) -> None:
        self.nodes.weight.copy_(functional.normalize(torch.randn_like(self.nodes.weight)))

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        known, weights = super().targets(labels)
        paths = self._paths.take(known.numpy())
        return (
            known,
            weights,
            torch.from_numpy(paths.values.copy()),
            torch.from_numpy(paths.value_rows()),
        )

    def logits(self, features: Tensor, *targets: Tensor) -> Tensor:
        _, _, turns, rows = targets
        logits: Tensor = (self.nodes(turns >> 1) * features.index_select(0, rows)).sum(dim=1)
        return logits

    @torch.no_grad()
    def rescale(self, scale: float, shift: Tensor) -> None:
        self.nodes.weight.mul_(scale)

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        _, weights, turns, rows = targets
        return (functional.softplus(logits * (2 * (turns & 1) - 1)) * weights[rows]).sum()

    def probabilities(self, features: Tensor) -> Tensor:
        logits = self.nodes.weight @ features.T  # [nodes, rows]
        reach = logits.new_ones(2 * self.labels - 1, len(features))  # of each label, then each node
        for level in self._levels:
            places = torch.from_numpy(level).to(logits.device)
            turns = self.turns[places]
            chances = (
                logits.index_select(0, turns >> 1).mul_(1 - 2 * (turns[:, None] & 1)).sigmoid_()
            )
            reach.index_copy_(
                0, places, chances * reach.index_select(0, self.labels + (turns >> 1))
            )
        return reach[: self.labels].T

    @cached_property
    def _levels(self) -> list[Array]:
        """The labels and nodes at each depth below the root."""
        parents = self.labels + self.turns.cpu().numpy() // 2
        levels = [np.array([len(parents)])]
        while len(levels[-1]):
            levels.append(np.flatnonzero(np.isin(parents, levels[-1])))
        return levels[1:-1]

    @cached_property
    def _paths(self) -> Ragged:
        """Each label's turns, from its leaf up."""
        turns = np.append(self.turns.cpu().numpy(), -1)  # nothing leads to the root
        steps, places = list[Array](), np.arange(self.labels)
        while (step := turns[places]).max() >= 0 and len(steps) < self.labels:
            steps.append(step)
            places = np.where(step >= 0, self.labels + step // 2, places)
        padded = np.stack(steps, axis=1)
        return Ragged(padded[padded >= 0], offsets_of((padded >= 0).sum(axis=1)))
