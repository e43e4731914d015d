"""Union-find over all the rows of a corpus, kept in a temporary file instead of in memory."""

from typing import IO

import numpy as np

from gramshard.runtime.jit import Longs, OutLongs, compiled
from gramshard.runtime.ragged import Array

SIZE_BITS = 24
LARGEST = (1 << SIZE_BITS) - 1  # a group's size stops growing here


class Forest:
    """Groups of rows, each with its first row as its root.

    A root's slot holds its group's state, `priority << SIZE_BITS | size`. A union keeps the lesser
    priority and adds the sizes. Any other row's slot holds the negative distance to its parent.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, states: Array) -> None:
        """Add rows, each as a group of its own."""
        self._file.seek(0, 2)
        self._file.write(states.astype(np.int64).data)
        self._file.flush()

    def join(self, first: Array, second: Array) -> None:
        _join(self._slots(), first, second)

    def find(self, rows: Array) -> tuple[Array, Array]:
        """Return the root of each row's group, and that group's state."""
        slots, roots = self._slots(), np.empty(len(rows), np.int64)
        _find_each(slots, rows, roots)
        return roots, slots[roots]

    def set_state(self, root: int, state: int) -> None:
        self._slots()[root] = state

    def _slots(self) -> Array:
        """Map the file for one operation, so that its pages do not pile up in this process."""
        return np.asarray(np.memmap(self._file, np.int64, "r+"))


@compiled
def _find(slots: OutLongs, row: int) -> int:
    """Return the row's root, and halve the path to it."""
    while slots[row] < 0:
        slots[row] += min(slots[row + slots[row]], 0)
        row += slots[row]
    return row


@compiled
def _find_each(slots: OutLongs, rows: Longs, roots: OutLongs) -> None:
    for at in range(len(rows)):
        roots[at] = _find(slots, rows[at])


@compiled
def _join(slots: OutLongs, first: Longs, second: Longs) -> None:
    for at in range(len(first)):
        one, other = _find(slots, first[at]), _find(slots, second[at])
        if one != other:
            root, child = min(one, other), max(one, other)
            size = min((slots[root] & LARGEST) + (slots[child] & LARGEST), LARGEST)
            slots[root] = min(slots[root], slots[child]) & ~LARGEST | size
            slots[child] = root - child
