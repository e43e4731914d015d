"""The order of an epoch: a pure function of the dataset, the seed, the epoch and the batch size.

Each bucket's blocks are shuffled into one long run of rows, which is cut into windows. A window
is a matrix with a column for each of its steps and a row for each slot of a batch, filled slot by
slot. Rows are shuffled only within a lane, a few neighbouring slots. A rank takes a range of
slots, so it needs one stretch of each window, and no rank's view depends on how many there are.
"""

from dataclasses import dataclass

import numpy as np

from gramshard.schemas.ordering import draws, permutation
from gramshard.schemas.ragged import Array, offsets_of

# With this many, the lanes that one of 8 ranks shares with its neighbours add about a tenth.
LANES = 64
# In all buckets' windows together: 64 MiB. It bounds memory, and how widely batch mates are drawn.
WINDOW_BLOCKS = 512


@dataclass(frozen=True)
class BucketBlocks:
    positions: Array  # in the split's index
    rows: Array  # in each block


@dataclass(frozen=True)
class Window:
    bucket: int
    start: int  # in the bucket's run of rows
    steps: int
    batch_size: int


@dataclass(frozen=True)
class Selection:
    """The rows that one rank takes from a window, step after step."""

    blocks: Array  # positions in the split's index
    rows: Array  # positions among those blocks' rows, [steps, share]


def count_steps(buckets: list[BucketBlocks], batch_size: int) -> int:
    return sum(-(-int(bucket.rows.sum()) // batch_size) for bucket in buckets)


class Schedule:
    def __init__(self, buckets: list[BucketBlocks], batch_size: int, seed: int, epoch: int) -> None:
        self._seed = (seed, epoch)
        orders = [permutation(len(b.rows), *self._seed, "blocks", n) for n, b in enumerate(buckets)]
        self._blocks = [b.positions[order] for b, order in zip(buckets, orders, strict=True)]
        self._starts = [offsets_of(b.rows[order]) for b, order in zip(buckets, orders, strict=True)]
        # Without a rotation, a bucket of one block would end in the same short batch each epoch.
        self._rotations = draws(len(buckets), *self._seed, "rotations")
        self.windows = _cut_windows(buckets, batch_size)

        # Buckets interleave at random, and each one's steps keep their order.
        steps = np.array([window.steps for window in self.windows])
        windows = np.repeat(np.arange(len(steps)), steps)
        step_buckets = np.repeat([window.bucket for window in self.windows], steps)
        step_buckets = step_buckets[permutation(len(windows), *self._seed, "steps")]
        places = np.argsort(step_buckets, kind="stable")
        self.step_windows, self._step_columns = np.empty((2, len(windows)), np.int64)
        self.step_windows[places] = windows
        self._step_columns[places] = np.arange(len(windows)) - offsets_of(steps)[windows]

    def visits(self, steps: range) -> dict[int, Array]:
        """The columns that these steps take from each window, in the order of first use."""
        chosen = slice(steps.start, steps.stop, steps.step)
        windows, columns = self.step_windows[chosen], self._step_columns[chosen]
        order = np.argsort(windows, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(windows[order])) + 1) if steps else []
        return {int(windows[g[0]]): columns[g] for g in sorted(groups, key=lambda g: int(g[0]))}

    def select(self, number: int, columns: Array, rank: int, world_size: int) -> Selection:
        window = self.windows[number]
        lanes = np.repeat(np.arange(window.batch_size) * LANES // window.batch_size, window.steps)
        matrix = np.argsort(
            (lanes << 40) | draws(len(lanes), *self._seed, "rows", number), kind="stable"
        )
        first, stop = (window.batch_size * r // world_size for r in (rank, rank + 1))
        mine = matrix.reshape(window.batch_size, window.steps)[first:stop, columns].T

        starts = self._starts[window.bucket]
        in_run = (window.start + self._rotations[window.bucket] + mine) % starts[-1]
        row_blocks = np.searchsorted(starts, in_run, side="right") - 1
        blocks = self._blocks[window.bucket]
        needed = np.unique(row_blocks)
        needed = needed[
            np.argsort(blocks[needed])
        ]  # in file order, so that neighbours share a read
        loaded_starts = offsets_of(starts[needed + 1] - starts[needed])
        rows = in_run - starts[row_blocks]
        rows += loaded_starts[np.searchsorted(blocks[needed], blocks[row_blocks])]
        return Selection(blocks[needed], rows)


def _cut_windows(buckets: list[BucketBlocks], batch_size: int) -> list[Window]:
    """Each bucket's windows in turn: even ones of full batches, then one for the rows left over."""
    count = -(-sum(len(bucket.rows) for bucket in buckets) // WINDOW_BLOCKS)
    windows = []
    for number, bucket in enumerate(buckets):
        full, left_over = divmod(int(bucket.rows.sum()), batch_size)
        pieces = min(count, full)
        for piece in range(pieces):
            first, stop = full * piece // pieces, full * (piece + 1) // pieces
            windows.append(Window(number, first * batch_size, stop - first, batch_size))
        if left_over:
            windows.append(Window(number, full * batch_size, 1, left_over))
    return windows
