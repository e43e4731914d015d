"""The output layer for very many labels."""

import heapq
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding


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

    def completed(self, labels: Tensor, *numbers: Tensor) -> tuple[Tensor, ...]:
        paths = self._paths.take(labels.numpy())
        turns, rows = paths.values.copy(), paths.value_rows()
        return labels, *numbers, torch.from_numpy(turns), torch.from_numpy(rows)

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
