"""A hash table of 64-bit keys."""

import secrets

import numpy as np

from gramshard.runtime.jit import LongMatrix, Longs, OutInts, OutLongMatrix, compiled, prefetch
from gramshard.runtime.ragged import Array

ABSENT = -1
# A random multiplier does not affect the numbering, and means that no input is slow every time.
# Each table keeps its own copy, since it may be pickled to a process that has a different one.
_FACTOR = secrets.randbits(63) | 1
_AHEAD = 40  # how many keys ahead a slot is prefetched
_FEWEST_SLOTS = 1_024


class KeyTable:
    """Numbers keys from 0, in the order in which they are first added.

    Each slot holds a key and its number plus one. At most half of the slots are filled.
    """

    def __init__(self, expected: int = 0) -> None:
        self._slots = np.zeros((max(1 << (2 * expected).bit_length(), _FEWEST_SLOTS), 2), np.int64)
        self._size, self._factor = 0, _FACTOR

    def __len__(self) -> int:
        return self._size

    def add(self, keys: Array) -> Array:
        """Add the keys that are new, and return the number of each key."""
        numbers = unfilled = np.empty(len(keys), np.int32)
        while True:
            done, self._size = _add(self._slots, self._factor, self._size, keys, unfilled)
            if done == len(keys):
                return numbers
            keys, unfilled = keys[done:], unfilled[done:]
            full, self._slots = self._slots, np.zeros((2 * len(self._slots), 2), np.int64)
            _move(full, self._slots, self._factor)

    def find(self, keys: Array) -> Array:
        """Return the number of each key, or `ABSENT`. It is thread-safe while no thread adds."""
        numbers = np.empty(len(keys), np.int32)
        _find(self._slots, self._factor, keys, numbers)
        return numbers


def number_distinct(keys: Array) -> tuple[Array, Array]:
    """Return the distinct keys, and the position of each key among them."""
    table = KeyTable(len(keys) // 3)
    numbers = table.add(keys)
    distinct = np.empty(len(table), keys.dtype)
    distinct[numbers] = keys
    return distinct, numbers


@compiled
def _home(key: int, factor: int, slots: int) -> np.uint64:
    """Return a key's first slot, from the hash's high bits, so that doubling keeps slot order."""
    mixed = np.uint64(key) * np.uint64(factor)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed >> np.uint64(32)) * np.uint64(slots)) >> np.uint64(32)


@compiled
def _add(
    slots: OutLongMatrix, factor: int, size: int, keys: Longs, numbers: OutInts
) -> tuple[int, int]:
    """Add keys until the table is half full. Return how many were handled, and the new size."""
    for at in range(len(keys)):
        if 2 * size >= len(slots):
            return at, size
        if at + _AHEAD < len(keys):
            prefetch(slots, np.uint64(2) * _home(keys[at + _AHEAD], factor, len(slots)))
        slot = _home(keys[at], factor, len(slots))
        while slots[slot, 0] != keys[at] and slots[slot, 1]:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot, 1]:
            size += 1
            slots[slot, 0], slots[slot, 1] = keys[at], size
        numbers[at] = slots[slot, 1] - 1
    return len(keys), size


@compiled
def _find(slots: LongMatrix, factor: int, keys: Longs, numbers: OutInts) -> None:
    for at in range(len(keys)):
        if at + _AHEAD < len(keys):
            prefetch(slots, np.uint64(2) * _home(keys[at + _AHEAD], factor, len(slots)))
        slot = _home(keys[at], factor, len(slots))
        while slots[slot, 0] != keys[at] and slots[slot, 1]:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        numbers[at] = slots[slot, 1] - 1


@compiled
def _move(full: LongMatrix, slots: OutLongMatrix, factor: int) -> None:
    for at in range(len(full)):
        if full[at, 1]:
            slot = _home(full[at, 0], factor, len(slots))
            while slots[slot, 1]:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = full[at, 0], full[at, 1]
