"""A hash table that numbers strings from 0.

A string of up to seven bytes is its own key. A longer one's key is a hash, so its bytes are
compared with those that hold the number, and it takes the next key if they differ.
"""

import secrets

import numpy as np

from gramshard.runtime.jit import Bytes, Ints, OutInts, OutLongs, compiled, prefetch, word_at
from gramshard.runtime.ragged import Array, GrowingArray
from gramshard.text.kernels.key_table import KeyTable
from gramshard.text.kernels.spans import Spans

_SEED = secrets.randbits(62)  # so that no input collides every time
_HASH_MASK = 2**62 - 1
_WORD_BYTES = 8
_AHEAD = 8
_USUAL_DISTINCT = 100_000  # words in a batch


class StringTable:
    def __init__(self, expected: int = 0) -> None:
        self._keys, self._seed = KeyTable(expected), _SEED
        self._data, self._offsets = GrowingArray(np.uint8), GrowingArray(np.int32, [0])

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def bytes(self) -> int:
        return len(self._data.values)

    def add(self, strings: Spans) -> Array:
        """The number of each. New strings get the next numbers."""
        return self._numbers(strings, *self._keys_of(strings), adding=True)

    def find(self, strings: Spans) -> Array:
        """The number of each, or `ABSENT`. Threads may call it while none adds."""
        return self._numbers(strings, *self._keys_of(strings), adding=False)

    def spans(self, start: int = 0, stop: int | None = None) -> Spans:
        """The strings of these numbers."""
        offsets = self._offsets.values
        return Spans(self._data.values, offsets[:-1][start:stop], offsets[1:][start:stop])

    def _keys_of(self, strings: Spans) -> tuple[Array, Array]:
        """Also the positions of the long strings."""
        keys, long = np.empty(len(strings.starts), np.int64), np.empty_like(strings.starts)
        return keys, long[: _make_keys(*strings, self._seed, _HASH_MASK, keys, long)]

    def _numbers(self, strings: Spans, keys: Array, long: Array, adding: bool) -> Array:
        known = len(self)
        numbers = self._keys.add(keys) if adding else self._keys.find(keys)
        if len(self) > known:
            self._store(strings, numbers, known)
        if not len(long):
            return numbers
        wrong = long[
            : _keep_wrong(*strings, numbers, self._data.values, self._offsets.values, long)
        ]
        if len(wrong):
            each = np.arange(len(wrong), dtype=np.int32)
            numbers[wrong] = self._numbers(strings.take(wrong), keys[wrong] + 1, each, adding)
        return numbers

    def _store(self, strings: Spans, numbers: Array, known: int) -> None:
        firsts = np.empty(len(self) - known, np.int32)
        _find_firsts(numbers, known, firsts)
        data, offsets = strings.take(firsts).packed()
        self._offsets.extend(offsets[1:] + self.bytes)
        self._data.extend(data)


def distinct_strings(strings: Spans) -> tuple[Spans, Array]:
    """The distinct strings, and the position of each string among them."""
    table = StringTable(min(len(strings.starts), _USUAL_DISTINCT))
    numbers = table.add(strings)
    return table.spans(), numbers


@compiled
def _word(data: Bytes, at: int, size: int) -> np.uint64:
    """Up to eight bytes as one number."""
    if size and at + _WORD_BYTES <= len(data):
        spare = np.uint64(64 - 8 * min(size, _WORD_BYTES))
        return word_at(data, at) << spare >> spare
    word = np.uint64(0)
    for place in range(size):
        word |= np.uint64(data[at + place]) << np.uint64(8 * place)
    return word


@compiled
def _make_keys(
    data: Bytes, starts: Ints, ends: Ints, seed: int, mask: int, keys: OutLongs, long: OutInts
) -> int:
    """A hash is below 0 and a short string is not. Returns the number of long strings."""
    count = 0
    for at in range(len(starts)):
        size = ends[at] - starts[at]
        keys[at] = _word(data, starts[at], size) | np.uint64(size) << np.uint64(56)
        long[np.uint64(count)] = at
        count += size >= _WORD_BYTES
    for at in long[:count]:
        mixed = np.uint64(seed + ends[at] - starts[at])
        for place in range(starts[at], ends[at], _WORD_BYTES):
            mixed ^= word_at(data, min(place, ends[at] - _WORD_BYTES))
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(seed | 1)
            mixed ^= mixed >> np.uint64(32)
        keys[at] = mixed & np.uint64(mask) | np.uint64(1 << 63)
    return count


@compiled
def _keep_wrong(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    numbers: Ints,
    stored: Bytes,
    offsets: Ints,
    long: OutInts,
) -> int:
    """Moves to the front of `long` those whose number is another string's, and counts them."""
    count = 0
    for place in range(len(long)):
        if place + 2 * _AHEAD < len(long):
            prefetch(offsets, numbers[long[place + 2 * _AHEAD]])
            prefetch(stored, offsets[max(numbers[long[place + _AHEAD]], 0)])
        at = long[place]
        if numbers[at] < 0:
            continue
        start, size = offsets[numbers[at]], ends[at] - starts[at]
        differs = offsets[numbers[at] + 1] - start != size
        for done in range(0, 0 if differs else size, _WORD_BYTES):
            done = min(done, size - _WORD_BYTES)
            differs |= word_at(data, starts[at] + done) != word_at(stored, start + done)
        if differs:
            long[count] = at
            count += 1
    return count


@compiled
def _find_firsts(numbers: Ints, known: int, firsts: OutInts) -> None:
    count = 0
    for at in range(len(numbers)):
        if numbers[at] == known + count:
            firsts[count] = at
            count += 1
