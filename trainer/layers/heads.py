"""Output layers, which turn a row's vector into its loss and its probabilities.

Targets are tuples of tensors, built on the host. The first holds each row's label or labels. The
second holds each row's weight in the loss, which is 0 for a label that training never saw.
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
    """The output layer of a model. `Spec.head` creates the right kind."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.labels = labels
        self.class_weights = np.ones(labels, np.float32)

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Initialize the head before training, from each label's count of training rows."""

    def spread(self) -> None:
        """Give each output a direction of unit length, as far from the others as possible."""
        raise NotImplementedError

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        """Return the targets for rows with these label ids."""
        is_known = (labels.values >= 0) & (labels.values < self.labels)
        known = np.where(is_known, labels.values, 0).astype(np.int64)
        return torch.from_numpy(known), torch.from_numpy(self.class_weights[known] * is_known)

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

    def hits(self, features: Tensor, *targets: Tensor) -> Tensor:
        """Return whether each row's most likely label is correct."""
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
    """A linear layer and a softmax, for rows that have exactly one label."""

    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Start the bias at the class priors.

        Otherwise common words would learn them, and a text without those would favour rare labels.
        """
        odds = np.log1p(label_rows) + np.log(self.class_weights)
        self.bias.copy_(torch.from_numpy(odds - odds.mean()))

    def loss_of(self, logits: Tensor, *targets: Tensor) -> Tensor:
        labels, weights = targets
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return (losses * weights).sum()

    def probabilities(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(dim=1)


class Sigmoids(_Linear):
    """The multi-label head: a linear layer, and an independent sigmoid for each label."""

    @torch.no_grad()
    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Start the bias at the class priors, to save learning that most labels are absent."""
        self.bias.copy_(torch.from_numpy(np.log((label_rows + 1) / (rows - label_rows + 1))))

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        known = labels.keep_values(labels.values < self.labels)
        present = np.zeros((len(labels), self.labels), np.float32)
        present[known.value_rows(), known.values] = 1
        class_weights = torch.from_numpy(self.class_weights)
        return torch.from_numpy(present), torch.ones(len(labels)), class_weights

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
        """Count a row without labels as correct if every probability is below one half."""
        highest, likeliest = self.logits(features).max(dim=1, keepdim=True)
        has_labels = targets[0].sum(dim=1, keepdim=True) > 0
        is_right = torch.where(has_labels, targets[0].gather(1, likeliest) > 0, highest < 0)
        return is_right[:, 0] & (targets[1] > 0)


class HierarchicalSoftmax(Head):
    """A Huffman tree whose leaves are the labels. A row's loss uses only the turns on its path.

    A turn is an edge: turns `2n` and `2n + 1` lead to the two children of node `n`. The last node
    is the root.
    """

    turns: Tensor  # the turn into each label, and then into each node except the root

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(labels)
        self.nodes = SparseEmbedding(labels - 1, width)
        self.register_buffer("turns", torch.zeros(2 * labels - 2, dtype=torch.int64))

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Build the tree from each label's count of training rows."""
        heap = sorted(zip(label_rows.tolist(), range(self.labels), strict=True))
        turns = [0] * len(self.turns)
        for node in range(self.labels - 1):
            (left_rows, left), (right_rows, right) = heapq.heappop(heap), heapq.heappop(heap)
            turns[left], turns[right] = 2 * node, 2 * node + 1
            heapq.heappush(heap, (left_rows + right_rows, self.labels + node))
        self.turns.copy_(torch.tensor(turns))
        self.spread()

    @torch.no_grad()
    def spread(self) -> None:
        self.nodes.weight.copy_(functional.normalize(torch.randn_like(self.nodes.weight)))

    def targets(self, labels: Ragged) -> tuple[Tensor, ...]:
        known, weights = super().targets(labels)
        paths = self._paths.take(known.numpy())
        turns, rows = paths.values.copy(), paths.value_rows()
        return known, weights, torch.from_numpy(turns), torch.from_numpy(rows)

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
        """Return the probability of reaching each leaf, computed level by level from the root."""
        logits = self.nodes.weight @ features.T  # [nodes, rows]
        reached = logits.new_ones(2 * self.labels - 1, len(features))  # the labels, then the nodes
        for level in self._levels:
            children = torch.from_numpy(level).to(logits.device)
            turns = self.turns[children]
            parents, signs = turns >> 1, 1 - 2 * (turns[:, None] & 1)
            taken = logits.index_select(0, parents).mul_(signs).sigmoid_()
            reached.index_copy_(0, children, taken * reached.index_select(0, self.labels + parents))
        return reached[: self.labels].T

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
        turns = np.append(self.turns.cpu().numpy(), -1)  # no turn leads to the root
        steps, children = list[Array](), np.arange(self.labels)
        while (step := turns[children]).max() >= 0 and len(steps) < self.labels:
            steps.append(step)
            children = np.where(step >= 0, self.labels + step // 2, children)
        padded = np.stack(steps, axis=1)
        return Ragged(padded[padded >= 0], offsets_of((padded >= 0).sum(axis=1)))
