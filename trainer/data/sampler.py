"""The order of an epoch: a pure function of the dataset, the seed, the epoch and the batch size.

Each bucket's blocks are shuffled into one long run of rows, which is split into windows. Think of
a window as a matrix with one column for each step, and one line for each slot (position) of a
batch. It is filled slot by slot. Rows are shuffled only within a lane, which is a few neighbouring
slots. Each rank takes a range of slots, so it reads one contiguous stretch of each window, and the
global batches do not depend on the number of ranks.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gramshard.runtime.hashing import permutation, random_ints
from gramshard.runtime.ragged import Array, Ragged, offsets_of

# With 8 ranks, the lanes that each shares with its neighbours add about a tenth to what it reads.
LANES = 64
# The open windows of all buckets hold 64 MiB. This bounds memory, and how widely rows are mixed.
WINDOW_BLOCKS = 512


@dataclass(frozen=True)
class BucketBlocks:
    """A length bucket's blocks: the position of each in the split's index, and its row count."""

    positions: Array
    rows: Array
    batch_size: int
    shortest: int  # these two bound the lengths of its rows
    longest: int
    shares_blocks: bool = False  # whether its blocks also hold rows of other lengths

    @property
    def steps(self) -> int:
        return -(-int(self.rows.sum()) // self.batch_size)


@dataclass(frozen=True)
class Window:
    """A stretch of one bucket's rows that is loaded and shuffled as a unit."""

    bucket: int
    start: int  # the position of its first row in the bucket's run
    rows: int
    slots: int  # the number of rows in a full batch

    @property
    def steps(self) -> int:
        return -(-self.rows // self.slots)

    def rows_in(self, column: int) -> int:
        return min(self.slots, self.rows - column * self.slots)


@dataclass(frozen=True)
class WindowSlice:
    """The rows that one rank takes from a window."""

    blocks: Array  # positions in the split's index
    rows: Ragged  # for each step, positions among the bucket's rows in those blocks


class Sampler:
    """The order of one epoch. `step_windows` and `step_columns` locate each step's rows."""

    def __init__(self, buckets: list[BucketBlocks], seed: int, epoch: int) -> None:
        self._seed = (seed, epoch)
        orders = [permutation(len(b.rows), *self._seed, "blocks", n) for n, b in enumerate(buckets)]
        self._blocks = [b.positions[order] for b, order in zip(buckets, orders, strict=True)]
        self._starts = [offsets_of(b.rows[order]) for b, order in zip(buckets, orders, strict=True)]
        # Without a rotation, a bucket of one block would end in the same short batch each epoch.
        self._rotations = random_ints(len(buckets), *self._seed, "rotations")
        self.windows = _split_into_windows(buckets)

        # Buckets interleave at random, and each one's steps keep their order.
        steps = np.array([window.steps for window in self.windows])
        windows = np.repeat(np.arange(len(steps)), steps)
        step_buckets = np.repeat([window.bucket for window in self.windows], steps)
        step_buckets = step_buckets[permutation(len(windows), *self._seed, "steps")]
        positions = np.argsort(step_buckets, kind="stable")
        self.step_windows, self.step_columns = np.empty((2, len(windows)), np.int64)
        self.step_windows[positions] = windows
        self.step_columns[positions] = np.arange(len(windows)) - offsets_of(steps)[windows]

    def visits(self, steps: range) -> dict[int, Array]:
        """Return the columns that these steps take from each window, in the order of first use."""
        chosen = slice(steps.start, steps.stop, steps.step)
        windows, columns = self.step_windows[chosen], self.step_columns[chosen]
        order = np.argsort(windows, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(windows[order])) + 1) if steps else []
        return {int(windows[g[0]]): columns[g] for g in sorted(groups, key=lambda g: int(g[0]))}

    def select(self, number: int, columns: Array, rank: int, world_size: int) -> WindowSlice:
        """Return the rows that a rank takes from these columns of window `number`."""
        window = self.windows[number]
        shares = _shares(window, columns, rank, world_size)
        shuffled = _shuffle_lanes(window, random_ints(window.rows, *self._seed, "rows", number))
        in_run = window.start + self._rotations[window.bucket] + shuffled[shares.values]
        blocks, rows = self._locate(window.bucket, in_run)
        return WindowSlice(blocks, shares.with_values(rows))

    def _locate(self, bucket: int, in_run: Array) -> tuple[Array, Array]:
        """Return the blocks that hold these rows of a bucket's run, and the rows' positions."""
        starts, blocks = self._starts[bucket], self._blocks[bucket]
        in_run = in_run % starts[-1]
        row_blocks = np.searchsorted(starts, in_run, side="right") - 1
        needed = np.unique(row_blocks)
        # Sort into file order, so that neighbouring blocks share a read.
        needed = needed[np.argsort(blocks[needed])]
        loaded_starts = offsets_of(starts[needed + 1] - starts[needed])
        row_starts = loaded_starts[np.searchsorted(blocks[needed], blocks[row_blocks])]
        return blocks[needed], row_starts + in_run - starts[row_blocks]


def _split_into_windows(buckets: list[BucketBlocks]) -> list[Window]:
    """Return each bucket's windows in turn. Only a bucket's last may end in a short batch."""
    count = -(-sum(len(bucket.rows) for bucket in buckets) // WINDOW_BLOCKS)
    windows = []
    for number, bucket in enumerate(buckets):
        rows = int(bucket.rows.sum())
        slots = min(bucket.batch_size, rows)
        pieces = min(count, rows // slots)
        starts = [rows // slots * piece // pieces * slots for piece in range(pieces)]
        windows += [Window(number, a, b - a, slots) for a, b in pairwise([*starts, rows])]
    return windows


def _slot_starts(window: Window) -> Array:
    """Return where each slot starts. The slots with a row in a short batch are spread evenly."""
    return np.arange(window.slots + 1) * window.rows // window.slots


def _shuffle_lanes(window: Window, random_numbers: Array) -> Array:
    slot_lanes = np.arange(window.slots) * LANES // window.slots
    row_lanes = np.repeat(slot_lanes, np.diff(_slot_starts(window)))
    return np.argsort((row_lanes << 40) | random_numbers, kind="stable")


def _shares(window: Window, columns: Array, rank: int, world_size: int) -> Ragged:
    """Return, for each of these columns, the positions of this rank's rows in the window."""
    starts = _slot_starts(window)
    full = window.rows // window.slots
    in_full, in_short = (
        slots[len(slots) * rank // world_size : len(slots) * (rank + 1) // world_size]
        for slots in (starts[:-1], starts[:-1][np.diff(starts) > full] + full)
    )
    sizes = np.where(columns < full, len(in_full), len(in_short))
    positions = np.append(columns[columns < full, None] + in_full, in_short)[: sizes.sum()]
    return Ragged(positions, offsets_of(sizes))
