"""One fused `SparseSGD` step on CPUs: gather, sum, loss and update. Tests compare it to autograd.

The step has so little arithmetic that autograd spends most of its time copying between operations.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.bags import Bags, add_to_bags, sum_bags
from gramshard.runtime.ragged import Array, offsets_of
from gramshard.runtime.threads import ThreadTeam
from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.optim.head_steps import head_step

_FLOATS_PER_THREAD = 2**19  # with fewer, waking a thread costs more than it saves
_MAX_PREFETCH_THREADS = 4
_WIDE = 64  # from this `dim` on, a step takes much longer than preparing its batch


def prefetch_threads() -> int:
    """Return how many threads prepare batches, which takes about as long as the step does."""
    return min(max(torch.get_num_threads() // 2, 1), _MAX_PREFETCH_THREADS)


class FusedSGD:
    """The fused step. The table gets the same bits with any number of ranks and threads."""

    def __init__(self, table: SparseEmbedding, head: Head) -> None:
        self._table, self._ranks, self._head = table.weight.detach().numpy(), table.world_size, head
        self._damping, self._averaging = table.damping, table.averaging
        self._step_head = head_step(head)
        preparing = prefetch_threads() if self._table.shape[1] < _WIDE else 0
        self._team = ThreadTeam(max(torch.get_num_threads() - preparing, 1))

    def __call__(
        self, inputs: Sequence[Tensor], targets: Sequence[Tensor], lr: float, decay: float
    ) -> Tensor:
        """Update the model, and return the step's loss divided by the number of ranks."""
        bags = Bags(*(tensor.numpy() for tensor in inputs))
        sums = self._sum(bags)
        if self._ranks > 1:
            bags, sums, targets = self._gather_batch(inputs, sums, targets)
        arrays = [tensor.numpy() for tensor in targets]
        with np.errstate(all="ignore"):  # the monitor reports a run that diverges
            loss, gradients = self._step_head(sums, arrays, lr, decay)
            rate = np.float32(-lr * decay)
            gradients *= rate * self._damping.of_bags(bags)[:, None] if self._damping else rate
            if self._averaging:
                factors = self._averaging(torch.from_numpy(bags.ids)).numpy()
                bags = bags._replace(weights=bags.weights * factors)
            self._add(bags, gradients)
        return torch.tensor(loss / self._ranks, dtype=torch.float64)

    def _thread_count(self, bags: Bags) -> int:
        floats = len(bags.ids) * self._table.shape[1]
        return min(max(floats // _FLOATS_PER_THREAD, 1), self._team.size)

    def _sum(self, bags: Bags) -> Array:
        rows, threads = len(bags.offsets) - 1, self._thread_count(bags)
        sums = np.empty((rows, self._table.shape[1]), np.float32)

        def sum_rows(thread: int) -> None:
            start, stop = rows * thread // threads, rows * (thread + 1) // threads
            offsets = bags.offsets[start : stop + 1]
            sum_bags(self._table, bags.ids, bags.weights, offsets, sums[start:stop])

        self._team.run(sum_rows, threads)
        return sums

    def _add(self, bags: Bags, changes: Array) -> None:
        threads = self._thread_count(bags)
        scratch = np.empty((threads, len(bags.ids) + 1), np.int32)

        def add_rows(thread: int) -> None:
            add_to_bags(self._table, *bags, changes, thread, threads, scratch[thread])

        self._team.run(add_rows, threads)

    def _gather_batch(
        self, inputs: Sequence[Tensor], sums: Array, targets: Sequence[Tensor]
    ) -> tuple[Bags, Array, Sequence[Tensor]]:
        """Return the bags, sums and targets of all ranks, gathered in one exchange.

        Each rank then makes the whole update, as it must for the table anyway.
        """
        own = [*inputs[:2], inputs[2].diff(), torch.from_numpy(sums).flatten()]
        gathered, targets = self._head.gather_targets(own, targets, self._ranks)
        ids, weights, lengths, all_sums = (tensor.numpy() for tensor in gathered)
        bags = Bags(ids, weights, offsets_of(lengths).astype(np.int32))
        return bags, all_sums.reshape(len(lengths), -1), targets
